"""A frozen encoder and a linear head, each an ONNX file."""

from pathlib import Path
from typing import ClassVar, Literal

from shared.errors import InputError
from shared.modalities.task import Task
from shared.models.encoder import Encoder
from shared.models.onnx_session import open_session
from shared.models.runtimes.base import BaseRuntime, Predict

ENCODER_FOLDER = "encoder"


class EncoderHead(BaseRuntime):
    kind: Literal["head"] = "head"
    encoder_digest: str

    chunk_rows: ClassVar[int] = 1024

    def copy_extras(self, source: Path, folder: Path) -> None:
        Encoder(source / ENCODER_FOLDER).save(folder / ENCODER_FOLDER)

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        encoder = Encoder(folder / ENCODER_FOLDER, threads)
        if encoder.digest != self.encoder_digest:
            raise InputError(f"{encoder.folder} was replaced.")
        head = open_session((folder / self.file).read_bytes())
        return lambda inputs: head.run(None, {"inputs": encoder.encode(task.inputs, inputs)})[0]
