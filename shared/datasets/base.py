"""Labelled data in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared.answers import Indices
from shared.modalities import Inputs
from shared.task import Task


@dataclass(frozen=True)
class Dataset:
    task: Task
    inputs: Inputs
    labels: Indices
    is_test: NDArray[np.bool_]
    """Rows of the data set's own test split, if it has one."""
    names: list[str] | None = None
    """File names, from which rows that belong together can be told."""
