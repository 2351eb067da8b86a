"""One attacker, as a configuration of the one loop."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from attacker_client.scorers import Scorer, Unsupervised
from attacker_client.strategies import Entropy, Strategy
from shared.config import StrictModel, parse
from shared.errors import InputError
from shared.learning.classical import Classical
from shared.learning.distillation import Distillation, DistillationSettings, SelfTraining
from shared.learning.ensemble import Ensemble
from shared.learning.learner import Learner
from shared.learning.mixmatch import MixMatch
from shared.learning.pseudo_labelling import PseudoLabelling
from shared.learning.recipes import FastRecipe, Recipe
from shared.learning.supervised import ModelKind, NetworkLearner, learner_for
from shared.modalities import MODALITIES, InputKind, Modality

_BOTH_FILTERS = {"pre_filter": True, "post_filter": True}

PRESETS: dict[str, dict[str, Any]] = {
    "random": {"strategy": "random"},
    "baseline": {},
    "pre-filter": {"pre_filter": True},
    "post-filter": {"post_filter": True},
    "both-filters": _BOTH_FILTERS,
    "mexmi": _BOTH_FILTERS | {"boost": True},
    "mexmi-plus": {"strategy": "random", "doubling": True, "distil": {}},
    "ideal": {"ideal": True},
    "jbda": {"strategy": "jbda", "initial": 100},
    "t-rnd": {"strategy": "t-rnd", "initial": 100},
}


class AttackSettings(StrictModel):
    budget: int = Field(ge=1, le=10**8)
    seed: NonNegativeInt = 0
    step: PositiveInt | None = None
    """Queries a round. Left out: a quarter of the budget in hundreds, from 100 to 1,000."""
    initial: PositiveInt | None = None
    """The random first queries, which the paper calls seeds. Left out: one step."""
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
    distil: DistillationSettings | None = None
    effort: float = Field(1, ge=0.01, le=100)
    """Multiplies the time that distillation trains for."""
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
                "few_shot": self.scorer.needs_network,
                "effort": self.effort != 1,
            }
            if names := [name for name, needs in needs_network.items() if needs]:
                raise ValueError(f"{names[0]} needs a neural network, not {self.network.kind}")
        return self

    def supervised_learner(self, inputs: Modality) -> Learner:
        return learner_for(self.network, self.recipe, inputs)

    def copy_learner(self, inputs: Modality) -> Learner:
        learner = self.supervised_learner(inputs)
        if not isinstance(learner, NetworkLearner):
            learner = PseudoLabelling(learner) if self.boost or self.distil else learner
        elif distil := self.distil:
            learner = SelfTraining(
                Distillation(learner, distil.temperature, self.effort),
                distil.self_training,
                distil.self_training_on_labels,
            )
        elif self.boost:
            learner = MixMatch(learner)
        return Ensemble(learner, self.ensemble) if self.ensemble > 1 else learner

    def check(self, kind: InputKind) -> None:
        """Refuse what has no meaning for this kind of input."""
        if self.network:
            self.network.check(kind)
        if not (self.strategy.draws_on_pool or MODALITIES[kind].continuous):
            raise InputError(f"Strategy '{self.strategy.kind}' cannot nudge {kind} inputs.")

    @classmethod
    def of(
        cls, preset: str, defaults: dict[str, Any], subject: str = "The attack", /, **changes: Any
    ) -> "AttackSettings":
        """A preset laid over `defaults`, with `changes` laid over both."""
        if preset not in PRESETS:
            raise InputError(f"There is no preset '{preset}'; choose from {', '.join(PRESETS)}.")
        return parse(cls, defaults | PRESETS[preset] | changes, subject)

    @property
    def checks_scores(self) -> bool:
        """Whether it may discard scores that look perturbed, which the paper's attackers do not."""
        return self.distil is not None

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
        return min(self.initial or self.round_size, self.budget - self.noise_queries)
