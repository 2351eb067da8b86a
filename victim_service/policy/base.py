"""A perturbation is a pure function of each row's probabilities and input."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from shared.config import StrictModel

Probabilities = NDArray[np.float64]
"""`[rows, classes]`, each row summing to one."""

Seeds = Callable[[], list[bytes]]
"""Gives each row secret bytes that depend on its input alone. They are hashed only if asked for."""

_LEAD = 1e-6


class Perturbation(StrictModel, ABC):
    kind: str

    @abstractmethod
    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        """A row's result must not depend on the other rows."""


def with_label_of(original: Probabilities, changed: Probabilities) -> Probabilities:
    """Swap the highest score back to the original class, with a lead that survives float32."""
    rows, wanted, best = np.arange(len(changed)), original.argmax(axis=1), changed.argmax(axis=1)
    changed[rows, best], changed[rows, wanted] = changed[rows, wanted], changed[rows, best] + _LEAD
    normalised: Probabilities = changed / changed.sum(axis=1, keepdims=True)
    return normalised
