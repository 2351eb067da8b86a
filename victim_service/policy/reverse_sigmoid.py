"""Reverse sigmoid (Lee et al. 2019): many true scores map to each served one."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from victim_service.policy.base import Perturbation, Probabilities, Seeds, with_label_of

_EDGE = 1e-12


class ReverseSigmoid(Perturbation):
    kind: Literal["reverse-sigmoid"] = "reverse-sigmoid"
    beta: float = Field(0.21, gt=0, le=1)
    gamma: float = Field(0.2, gt=0, le=1)

    needs_all_scores: ClassVar[bool] = True

    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        logits = logit(probabilities.clip(_EDGE, 1 - _EDGE))
        changed = probabilities - self.beta * (expit(self.gamma * logits) - 0.5)
        return with_label_of(probabilities, np.maximum(changed, 0))
