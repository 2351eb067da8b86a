"""What every runtime provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shared.config import StrictModel
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Floats
from shared.protocols.tensor_spec import TensorSpec
from shared.spelling import label_key

MODEL_FILE = "model.onnx"
CHUNK_ROWS = 32
"""Larger batches fall out of the processor's cache and run slower."""

Predict = Callable[[Inputs], Floats]
"""From up to `chunk_rows` inputs to their class probabilities."""


Cells = dict[str, NDArray[Any]]
"""A table's columns by name: numbers, or text with None where it is missing."""
PredictCells = Callable[[Cells], Floats]


def typed(values: NDArray[Any], name: str, dtype: str, missing: object = "") -> NDArray[Any]:
    """A column in the type that someone's model declares."""
    if values.dtype == object:
        if dtype == "object":
            return np.array([missing if v is None else v for v in values], object)
        values = np.array([np.nan if v is None else float(label_key(v)) for v in values])
    elif values.dtype == np.float32 and dtype == "float64":
        values = values.astype(str).astype(float)  # 0.1 as it was typed.
    return TensorSpec(name, dtype, [None]).holding(values)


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

    def on_cells(self, folder: Path, task: Task, threads: int) -> PredictCells:
        """An imported model of a table, on cells that have not passed through our inputs."""
        raise NotImplementedError
