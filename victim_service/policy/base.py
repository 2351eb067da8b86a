"""A perturbation is a pure function of each row's probabilities and input."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from shared.config import StrictModel
from shared.modalities import Inputs, Modality

Probabilities = NDArray[np.float64]
"""`[rows, classes]`, each row summing to one."""

Seeds = Callable[[], list[bytes]]
"""Gives each row secret bytes that depend on its input alone. They are hashed only if asked for."""

_LEAD = 1e-6


class Perturbation(StrictModel, ABC):
    kind: str

    differs_by_key: ClassVar[bool] = False
    """Its seeds then depend on the key too, and on a secret that is kept apart from the model."""
    needs_all_scores: ClassVar[bool] = False

    def calibrated(self, victim: Path, label_only: bool) -> Self:
        """Fill in what depends on the victim."""
        return self

    @abstractmethod
    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        """A row's result must not depend on the other rows."""


def key_seeds(secret: bytes, key_id: int, spec: Modality, inputs: Inputs) -> list[bytes]:
    prefix = secret + key_id.to_bytes(8)
    return [prefix + spec.pack(inputs[at : at + 1]).tobytes() for at in range(len(inputs))]


def with_label_of(original: Probabilities, changed: Probabilities) -> Probabilities:
    """Swap the highest score back to the original class, with a lead that survives float32."""
    rows, wanted, best = np.arange(len(changed)), original.argmax(axis=1), changed.argmax(axis=1)
    changed[rows, best], changed[rows, wanted] = changed[rows, wanted], changed[rows, best] + _LEAD
    normalised: Probabilities = changed / changed.sum(axis=1, keepdims=True)
    return normalised
