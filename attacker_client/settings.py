"""One attacker, as a configuration of the one loop."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from attacker_client.scorers import Scorer, Unsupervised
from attacker_client.strategies import Entropy, Strategy
from shared.config import StrictModel, parse
from shared.errors import InputError
from shared.networks import Network
from shared.recipes import FastRecipe, Recipe

_BOTH_FILTERS = {"pre_filter": True, "post_filter": True}

PRESETS: dict[str, dict[str, Any]] = {
    "random": {"strategy": "random"},
    "baseline": {},
    "pre-filter": {"pre_filter": True},
    "post-filter": {"post_filter": True},
    "both-filters": _BOTH_FILTERS,
    "mexmi": _BOTH_FILTERS | {"boost": True},
}


class AttackSettings(StrictModel):
    budget: int = Field(ge=1, le=10**8)
    seed: NonNegativeInt = 0
    step: PositiveInt | None = None
    """Queries a round. Left out: a quarter of the budget in hundreds, from 100 to 1,000."""
    initial: PositiveInt | None = None
    """The random first queries, which the paper calls seeds. Left out: one step."""
    strategy: Strategy = Entropy()
    scorer: Scorer = Unsupervised()
    pre_filter: bool = False
    post_filter: bool = False
    member_weight: PositiveFloat = 5
    """The paper's ω."""
    boost: bool = False
    network: Network | None = None
    recipe: Recipe = FastRecipe()

    @classmethod
    def of(
        cls, preset: str, defaults: dict[str, Any], subject: str = "The attack", /, **changes: Any
    ) -> "AttackSettings":
        """A preset laid over `defaults`, with `changes` laid over both."""
        if preset not in PRESETS:
            raise InputError(f"There is no preset '{preset}'; choose from {', '.join(PRESETS)}.")
        return parse(cls, defaults | PRESETS[preset] | changes, subject)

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
