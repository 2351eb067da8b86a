"""Call an input a member when a model is surer of it than of nearly all random noise."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from attacker_client.scorers.base import BaseScorer, FittedScorer, MembershipVerdicts, ScorerContext
from attacker_client.strategies import Knowledge
from shared.protocols.answers import Answers, Floats, Indices
from shared.randomness import stream

FREE_NOISE_INPUTS = 1000
FEWER_NOISE_INPUTS = 100
"""Enough where no filter depends on the threshold. An encoder is slow on new inputs."""
SHORTLIST_STEPS = 5


class Unsupervised(BaseScorer):
    kind: Literal["unsupervised"] = "unsupervised"
    tolerance: float = Field(0.06, gt=0, lt=1)
    """The paper's t: the share of noise that may pass as members."""
    noise_queries: PositiveInt | None = None
    """Paid queries that set the victim's threshold. Left out: a tenth of the budget, to 100."""

    def paid_queries(self, budget: int) -> int:
        return self.noise_queries or min(100, budget // 10)

    def build(self, context: ScorerContext) -> FittedScorer:
        return _FittedThreshold(self.tolerance, context)


def judge_by_threshold(
    scores: Floats, noise_scores: Floats, tolerance: float
) -> MembershipVerdicts:
    if len(noise_scores) == 0:
        return MembershipVerdicts(scores, np.zeros(len(scores), bool))
    threshold = np.sort(noise_scores)[int((1 - tolerance) * len(noise_scores))]
    return MembershipVerdicts(scores, scores >= threshold)


class _FittedThreshold(FittedScorer):
    def __init__(self, tolerance: float, context: ScorerContext) -> None:
        self._tolerance = tolerance
        self._victim_noise_scores = context.noise_answers.scores[:, 0]
        self._spec = context.pool.task.inputs
        count = FREE_NOISE_INPUTS if context.is_filter else FEWER_NOISE_INPUTS
        self._noise = self._spec.noise(count, stream(context.seed, "free noise"))

    def of_victim(self, answers: Answers) -> MembershipVerdicts:
        return judge_by_threshold(answers.scores[:, 0], self._victim_noise_scores, self._tolerance)

    def of_copy(self, knowledge: Knowledge) -> MembershipVerdicts:
        # The copy's confidence is on another scale than the victim's, so it has its own threshold.
        noise_scores = knowledge.copy.probabilities(self._noise).max(axis=1)
        return judge_by_threshold(
            knowledge.probabilities.max(axis=1), noise_scores, self._tolerance
        )

    def shortlist(self, knowledge: Knowledge, step: int, rng: np.random.Generator) -> Indices:
        return self.of_copy(knowledge).members_among(
            knowledge.unqueried, SHORTLIST_STEPS * step, rng
        )
