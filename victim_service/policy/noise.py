"""Gaussian noise on the logits. An input always gets the same noise, so repeats reveal nothing."""

import hashlib
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from victim_service.policy.base import Perturbation, Probabilities, Seeds, with_label_of


class Noise(Perturbation):
    kind: Literal["noise"] = "noise"
    scale: float = Field(2.0, gt=0, le=50)
    """The standard deviation, in logits."""

    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        size = 4 * probabilities.shape[1]
        bits = b"".join(hashlib.shake_128(seed).digest(size) for seed in seeds())
        uniform = (np.frombuffer(bits, "<u4").reshape(probabilities.shape) + 0.5) / 2**32
        noisy = probabilities * np.exp(self.scale * ndtri(uniform))
        return with_label_of(probabilities, noisy / noisy.sum(axis=1, keepdims=True))
