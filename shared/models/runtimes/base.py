"""What every runtime provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np

from shared.config import StrictModel
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Floats

MODEL_FILE = "model.onnx"
CHUNK_ROWS = 32
"""Larger batches fall out of the processor's cache and run slower."""

Predict = Callable[[Inputs], Floats]
"""From up to `chunk_rows` inputs to their class probabilities."""


def in_chunks(predict: Predict, inputs: Inputs, size: int) -> Floats:
    return np.concatenate([predict(inputs[at : at + size]) for at in range(0, len(inputs), size)])


class BaseRuntime(StrictModel, ABC):
    kind: str

    file: ClassVar[str] = MODEL_FILE
    chunk_rows: ClassVar[int] = CHUNK_ROWS

    def copy_extras(self, source: Path, folder: Path) -> None:
        """Copy the folders that lie inside a bundle of this kind."""

    @abstractmethod
    def load(self, folder: Path, task: Task, threads: int) -> Predict: ...
