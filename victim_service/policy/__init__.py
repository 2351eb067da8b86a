"""How much of the model's output a caller gets to see: perturbations, then top-k and rounding."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt, SerializeAsAny

from shared.choices import one_of
from shared.config import StrictModel
from shared.protocols.answers import Answers, Floats
from victim_service.policy.base import Perturbation, Seeds
from victim_service.policy.mark import Mark
from victim_service.policy.model_guard import ModelGuard
from victim_service.policy.noise import Noise
from victim_service.policy.reverse_sigmoid import ReverseSigmoid

__all__ = ["AnswerPolicy", "Perturbation", "Seeds"]

AnyPerturbation = Annotated[
    SerializeAsAny[Perturbation],
    one_of(Perturbation, "mexmi_lab.perturbations", Noise, ReverseSigmoid, ModelGuard, Mark),
]


class AnswerPolicy(StrictModel):
    perturb: tuple[AnyPerturbation, ...] = ()
    top_k: PositiveInt = 5
    decimals: int = Field(3, ge=0, le=9)
    label_only: bool = False

    def calibrated(self, victim: Path) -> Self:
        return self.replace(perturb=[s.calibrated(victim, self.label_only) for s in self.perturb])

    def apply(
        self, probabilities: Floats, seeds: Seeds = list, seeds_by_key: Seeds | None = None
    ) -> Answers:
        if self.perturb:
            changed = probabilities.astype(np.float64)
            for step in self.perturb:
                changed = step.apply(changed, (step.differs_by_key and seeds_by_key) or seeds)
            probabilities = changed.astype(np.float32)
        return Answers.served(probabilities, self.top_k, self.decimals, self.label_only)

    def describe(self) -> str:
        scores = f"the top {self.top_k} classes, rounded to {self.decimals} decimals"
        shown = "label only" if self.label_only else scores
        return ", then ".join([*(step.kind for step in self.perturb), shown])
