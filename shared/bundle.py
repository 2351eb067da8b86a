"""A model as a folder. Victims and stolen copies share the format, and it holds no pickle."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from shared.answers import Floats
from shared.errors import InputError
from shared.files import Record, file_digest
from shared.modalities import Inputs
from shared.onnx_session import open_session
from shared.task import Task

MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "network.safetensors"

CHUNK_ROWS = 32
"""Larger batches fall out of the processor's cache and run slower."""


class BundleRecord(Record):
    filename: ClassVar[str] = "bundle.json"
    describes: ClassVar[str] = "a model bundle"

    task: Task
    model_digest: str


class Bundle:
    """A bundle's model, checked and ready to answer."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder = folder
        self.record = BundleRecord.read(folder)
        self.task = self.record.task
        path = folder / MODEL_FILE
        if file_digest(path) != self.record.model_digest:
            raise InputError(f"{path} is damaged or was replaced: its checksum does not match.")
        try:
            self._session = open_session(path.read_bytes(), threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{path} is not a usable ONNX model: {error}") from None
        self._input_name = self._session.get_inputs()[0].name

    def seeds(self, inputs: Inputs) -> list[bytes]:
        """Bytes for each input that only someone who holds the model could work out."""
        pack = self.task.inputs.pack
        return [self._secret + pack(inputs[at : at + 1]).tobytes() for at in range(len(inputs))]

    @cached_property
    def _secret(self) -> bytes:
        # Not the record's digest, which reports show.
        with (self.folder / MODEL_FILE).open("rb") as file:
            return hashlib.file_digest(file, "blake2s").digest()

    def probabilities(self, inputs: Inputs) -> Floats:
        encode = self.task.inputs.encode
        chunks = [
            self._session.run(None, {self._input_name: encode(inputs[at : at + CHUNK_ROWS])})[0]
            for at in range(0, len(inputs), CHUNK_ROWS)
        ]
        return np.concatenate([np.empty((0, len(self.task.classes)), np.float32), *chunks])
