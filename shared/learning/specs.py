"""How a victim, or a model that imitates one, is trained on true labels."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from shared.config import StrictModel, expand_kind, is_unset
from shared.errors import InputError
from shared.learning.classical import AnyClassical, Classical
from shared.learning.encoder_cache import EncoderCache
from shared.learning.heads import Head, HeadLearner
from shared.learning.learner import Learner
from shared.learning.networks import AnyArchitecture, default_network
from shared.learning.private import PrivateLearner
from shared.learning.recipes import FastRecipe, Recipe
from shared.learning.supervised import NetworkLearner
from shared.modalities import Modality

VictimKind = Annotated[
    AnyArchitecture | AnyClassical | Head,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]


class LearnerSpec(StrictModel):
    network: VictimKind | None = None
    """Left out: the default network for the input."""
    recipe: Recipe = FastRecipe()
    epsilon: float | None = Field(None, ge=0.05, le=100, exclude_if=is_unset)
    """Train with differential privacy."""
    delta: float | None = Field(None, gt=0, lt=1, exclude_if=is_unset)

    def check(self, kind: str) -> None:
        if self.network:
            self.network.check(kind)
        if self.delta and not self.epsilon:
            raise InputError("delta is for private training; set epsilon too.")
        if self.epsilon and isinstance(self.network, Classical):
            raise InputError(
                f"{self.network.kind} cannot be trained privately; beside epsilon, "
                "name a neural network or a head."
            )

    def learner(self, inputs: Modality, encoders: EncoderCache) -> Learner:
        kind = self.network or default_network(inputs)
        if isinstance(kind, Classical):
            return kind
        ordinary = (
            HeadLearner(kind, kind.encoder_for(inputs.kind), encoders)
            if isinstance(kind, Head)
            else NetworkLearner(kind, self.recipe)
        )
        return PrivateLearner(ordinary, self.epsilon, self.delta) if self.epsilon else ordinary

    def describe(self, inputs: Modality) -> str:
        kind = self.network or default_network(inputs)
        if isinstance(kind, Head):
            kind = kind.replace(encoder=kind.encoder_for(inputs.kind))
        settings = kind.model_dump(exclude={"kind"}, exclude_none=True)
        if not isinstance(kind, Classical | Head):
            settings |= self.recipe.model_dump(exclude_defaults=True)
        if self.epsilon:
            settings = {name: v for name, v in settings.items() if name not in ("c", "scaling")}
            settings["epsilon"] = self.epsilon
        shown = (
            f"{name} = {Path(value).name if isinstance(value, str) else format(value, 'g')}"
            for name, value in settings.items()
        )
        return f"{kind.kind} ({', '.join(shown)})"
