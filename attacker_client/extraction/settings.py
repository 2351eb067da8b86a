"""One attacker, as a configuration of the one loop."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from attacker_client.scorers import Scorer, Unsupervised
from attacker_client.strategies import Entropy, Strategy
from shared.config import StrictModel, is_unset, parse
from shared.errors import InputError
from shared.learning.classical import Classical
from shared.learning.distillation import DistillationSettings
from shared.learning.encoder_cache import DEFAULT_ENCODERS
from shared.learning.hardware import device
from shared.learning.learner import Learner
from shared.learning.recipes import FastRecipe, Recipe
from shared.learning.supervised import ModelKind, learner_for
from shared.modalities import MODALITIES, InputKind, Modality

LearnerName = Literal["encoders", "kernels", "trees", "network", "fine-tuning"]
FINE_TUNING_EFFORT = 2

_BOTH_FILTERS = {"pre_filter": True, "post_filter": True}

PRESETS: dict[str, dict[str, Any]] = {
    "random": {"strategy": "random"},
    "baseline": {},
    "pre-filter": {"pre_filter": True},
    "post-filter": {"post_filter": True},
    "both-filters": _BOTH_FILTERS,
    "mexmi": _BOTH_FILTERS | {"boost": True},
    "mexmi-paper": _BOTH_FILTERS | {"boost": True, "as_published": True},
    "mexmi-plus": {"strategy": "coverage", "doubling": True, "distil": {}},
    "ideal": {"ideal": True},
    "jbda": {"strategy": "jbda", "initial": 100},
    "t-rnd": {"strategy": "t-rnd", "initial": 100},
}

# Entropy favours the foreign rows that slip through the Pre-Filter, and margins less so.
PREFERENCES: dict[str, dict[str, Any]] = {"mexmi": {"strategy": "margin"}}
"""What a preset takes where a scenario's `[attack]` is silent."""


class AttackSettings(StrictModel):
    budget: int = Field(ge=1, le=10**8)
    seed: NonNegativeInt = 0
    step: PositiveInt | None = None
    """Queries a round. Left out: a quarter of the budget in hundreds, from 100 to 1,000."""
    initial: PositiveInt | None = None
    """The first queries, which the paper calls seeds. Left out: one step, or 25 for coverage."""
    doubling: bool = False
    """Each round doubles the queries, in place of adding one step."""
    strategy: Strategy = Entropy()
    scorer: Scorer = Unsupervised()
    pre_filter: bool = False
    post_filter: bool = False
    member_weight: PositiveFloat = 5
    """The paper's ω."""
    mean_one_weights: bool = False
    """Rescale the weights, so that ω does not also raise the learning rate."""
    boost: bool = False
    as_published: bool = Field(False, exclude_if=lambda chosen: not chosen)
    """Keep all three stages, even those that do not help."""
    distil: DistillationSettings | None = None
    """Makes the copy a portfolio, whose network is distilled in this way."""
    effort: float = Field(1, ge=0.01, le=100)
    """Multiplies the time that a portfolio's networks train for."""
    learners: tuple[LearnerName, ...] | None = Field(None, min_length=1, exclude_if=is_unset)
    """A portfolio's members. Left out: all that suit the input."""
    encoders: tuple[str, ...] | None = Field(None, exclude_if=is_unset)
    """A portfolio's public encoders, by name or folder. Left out: two for images or text."""
    batch_rows: int | None = Field(None, ge=1, le=4096, exclude_if=is_unset)
    """The most in a request. Left out: 256."""
    spare_keys: bool = Field(False, exclude_if=lambda chosen: not chosen)
    """Use a key until it is refused, in place of spreading the queries over all keys."""
    ensemble: int = Field(1, ge=1, le=32)
    """How many models make up the final copy."""
    labels_only: bool = False
    """Discard the scores, as if the API gave none."""
    ideal: bool = False
    """Select among the true members, which only a referee can supply."""
    network: ModelKind | None = None
    recipe: Recipe = FastRecipe()

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.post_filter and self.labels_only:
            raise ValueError("post_filter reads scores, which labels_only discards")
        if self.distil and (self.boost or self.post_filter or self.recipe.kind != "fast"):
            raise ValueError("distil needs the fast recipe, and replaces boost and post_filter")
        if self.effort != 1 and not self.distil:
            raise ValueError("effort is for mexmi-plus; other attackers take recipe.epochs")
        if self.pre_filter and self.ideal:
            raise ValueError("ideal replaces pre_filter, so set only one")
        if (self.pre_filter or self.ideal) and not self.strategy.draws_on_pool:
            raise ValueError(
                f"{self.strategy.kind} selects nothing from the pool, so nothing can filter it"
            )
        if isinstance(self.network, Classical):
            needs_network = {
                f"the strategy {self.strategy.kind}": self.strategy.needs_gradients,
                "a shadow's few_shot or epochs": self.scorer.needs_network,
            }
            if names := [name for name, needs in needs_network.items() if needs]:
                raise ValueError(f"{names[0]} needs a neural network, not {self.network.kind}")
        return self

    def supervised_learner(self, inputs: Modality) -> Learner:
        return learner_for(self.network, self.recipe, inputs)

    def learners_for(self, kind: InputKind) -> set[LearnerName]:
        if not self.distil:
            return set()
        if self.strategy.needs_gradients:
            return {"network"}
        chosen = set(self.learners or ("encoders", "kernels", "trees", "network"))
        if not self.learners and (self.effort >= FINE_TUNING_EFFORT or device().type == "cuda"):
            chosen.add("fine-tuning")
        if not self._encoder_names(kind):
            chosen -= {"encoders", "fine-tuning"}
        return chosen if kind == "table" else chosen - {"trees"}

    def encoders_for(self, kind: InputKind) -> tuple[str, ...]:
        return self._encoder_names(kind) if "encoders" in self.learners_for(kind) else ()

    def _encoder_names(self, kind: InputKind) -> tuple[str, ...]:
        return DEFAULT_ENCODERS[kind] if self.encoders is None else self.encoders

    def check(self, kind: InputKind) -> None:
        """Refuse what has no meaning for this kind of input."""
        if self.network:
            self.network.check(kind)
        if self.encoders and kind == "table":
            raise InputError("encoders read images or text, not tables.")
        chosen = self.learners_for(kind)
        if self.distil and (unusable := set(self.learners or ()) - chosen):
            raise InputError(f"The learner '{min(unusable)}' cannot be used in this {kind} attack.")
        for learner, needed in (("trees", "kernels"), ("fine-tuning", "encoders")):
            if learner in chosen and needed not in chosen:
                raise InputError(f"The learner '{learner}' needs '{needed}' beside it.")
        if not (self.strategy.draws_on_pool or MODALITIES[kind].continuous):
            raise InputError(f"Strategy '{self.strategy.kind}' cannot nudge {kind} inputs.")

    @classmethod
    def of(
        cls, preset: str, defaults: dict[str, Any], subject: str = "The attack", /, **changes: Any
    ) -> AttackSettings:
        """A preset laid over `defaults`, with `changes` laid over both."""
        if preset not in PRESETS:
            raise InputError(f"There is no preset '{preset}'; choose from {', '.join(PRESETS)}.")
        preferred = PREFERENCES.get(preset, {})
        return parse(cls, preferred | defaults | PRESETS[preset] | changes, subject)

    @property
    def stages_on_trial(self) -> bool:
        """With fewer than all three, an attacker is there to show what those stages do."""
        return self.pre_filter and self.post_filter and self.boost and not self.as_published

    @property
    def reads_outsiders(self) -> bool:
        is_steered = self.pre_filter or self.post_filter or self.boost
        return is_steered and isinstance(self.scorer, Unsupervised)

    @property
    def round_size(self) -> int:
        return self.step or min(max(self.budget // 400 * 100, 100), 1000)

    @property
    def noise_queries(self) -> int:
        return (
            min(self.scorer.paid_queries(self.budget), self.budget - 1) if self.post_filter else 0
        )

    @property
    def initial_queries(self) -> int:
        wanted = self.initial or self.strategy.first_queries or self.round_size
        return min(wanted, self.budget - self.noise_queries)
