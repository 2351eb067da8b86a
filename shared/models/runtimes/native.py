"""A network of ours, exported to read encoded inputs and give probabilities."""

from pathlib import Path
from typing import Literal

from shared.modalities.task import Task
from shared.models.onnx_session import open_session
from shared.models.runtimes.base import BaseRuntime, Predict


class Native(BaseRuntime):
    kind: Literal["native"] = "native"

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        session = open_session((folder / self.file).read_bytes(), threads)
        name, encode = session.get_inputs()[0].name, task.inputs.encode
        return lambda inputs: session.run(None, {name: encode(inputs)})[0]
