"""How a network is optimised."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from shared.config import StrictModel, expand_kind
from shared.learning.augmentation import Augmentation
from shared.learning.muon import Muon
from shared.modalities import Modality

MUON_RATE_FACTOR = 7.5
SMALLEST_BATCH = 16
STEPS_A_ROW = 3
FEWEST_STEPS = 30


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int


class FastRecipe(StrictModel):
    """Muon for convolutions and AdamW for the rest, with a short warm-up and linear decay."""

    kind: Literal["fast"] = "fast"
    epochs: PositiveInt | None = None
    """Left out, it depends on the kind of input."""
    min_steps: PositiveInt = 300
    """Keeps a small training set from ending after a handful of updates."""
    batch_size: int = Field(64, ge=2)
    learning_rate: PositiveFloat = 0.004
    weight_decay: NonNegativeFloat = 0.1
    augmentation: Augmentation = "standard"

    def schedule(self, rows: int, inputs: Modality, floor_factor: int = 1) -> Schedule:
        """The epochs asked for, in at least `floor_factor` times `min_steps` steps.

        Where the steps are dear, that floor is met with smaller batches in place of more epochs.
        A handful of rows gets fewer steps too.
        """
        seen = (self.epochs or inputs.fast_epochs) * rows
        floor = min(
            floor_factor * self.min_steps, max(floor_factor * STEPS_A_ROW * rows, FEWEST_STEPS)
        )
        steps, batch = max(math.ceil(seen / self.batch_size), floor), self.batch_size
        if inputs.is_costly:
            batch = max(8 * math.ceil(floor_factor * seen / steps / 8), SMALLEST_BATCH)
        return Schedule(steps, min(batch, self.batch_size))

    def boost_schedule(self, rows: int, inputs: Modality) -> Schedule:
        """As long as plain training, so that boosting is not credited with more of that."""
        return self.schedule(rows, inputs)

    def optimisers(self, network: nn.Module, inputs: Modality) -> list[torch.optim.Optimizer]:
        # Muon suits kernels whose scale a normalisation removes, and which read many channels.
        normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        kernels = [p for p in network.parameters() if normalised and p.ndim == 4 and p.shape[1] > 3]
        others = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
        rate, decay = self.learning_rate, self.weight_decay
        adam = torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=decay, fused=True)
        return [adam, Muon(kernels, MUON_RATE_FACTOR * rate, decay)] if kernels else [adam]

    def rate_factor(self, done: float) -> float:
        return min(0.05 + done / 0.15, (1 - done) / 0.85, 1)


class PaperRecipe(StrictModel):
    """The MExMI paper's: Nesterov SGD, with the rate cut to a tenth after two thirds."""

    kind: Literal["paper"] = "paper"
    epochs: PositiveInt = 150
    batch_size: int = Field(32, ge=2)
    learning_rate: PositiveFloat | None = None
    """Left out: 0.03, or 0.01 for text."""
    weight_decay: NonNegativeFloat = 1e-4
    augmentation: Augmentation = "standard"

    def schedule(self, rows: int, inputs: Modality) -> Schedule:
        return Schedule(self.epochs * math.ceil(rows / self.batch_size), self.batch_size)

    def boost_schedule(self, rows: int, inputs: Modality) -> Schedule:
        """The paper's epoch of boosting is three passes over the labelled rows."""
        return Schedule(3 * self.schedule(rows, inputs).steps, self.batch_size)

    def optimisers(self, network: nn.Module, inputs: Modality) -> list[torch.optim.Optimizer]:
        descent = torch.optim.SGD(
            network.parameters(),
            lr=self.learning_rate or inputs.paper_learning_rate,
            momentum=0.5,
            nesterov=True,
            weight_decay=self.weight_decay,
            foreach=True,
        )
        return [descent]

    def rate_factor(self, done: float) -> float:
        return 1 if done < 2 / 3 else 0.1


def _fast_unless_named(given: object) -> object:
    return {"kind": "fast"} | given if isinstance(given, dict) else given


Recipe = Annotated[
    FastRecipe | PaperRecipe,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
    BeforeValidator(_fast_unless_named),
]
