"""Call an input a member when a model is surer of it than of nearly all outsiders."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from attacker_client.scorers.base import BaseScorer, FittedScorer, MembershipVerdicts, ScorerContext
from attacker_client.scorers.outsiders import OUTSIDERS, outsiders_of
from attacker_client.strategies import Knowledge
from shared.protocols.answers import Answers, Floats, Indices

FEWER_OUTSIDERS = 100
"""Enough where no filter depends on the threshold. An encoder is slow on new inputs."""
SHORTLIST_TOLERANCE = 0.15
SHORTLIST_SHARE = 1 / 15
"""The authors top the shortlist up to five steps, which is this share of their pool."""
SHORTLIST_STEPS = 5


class Unsupervised(BaseScorer):
    kind: Literal["unsupervised"] = "unsupervised"
    tolerance: float = Field(0.06, gt=0, lt=1)
    """The paper's t: the share of outsiders that may pass as members."""
    shortlist_tolerance: float = Field(
        SHORTLIST_TOLERANCE, gt=0, lt=1, exclude_if=lambda share: share == SHORTLIST_TOLERANCE
    )
    """The same for the Pre-Filter."""
    noise_queries: PositiveInt | None = None
    """Paid queries that set the victim's threshold. Left out: a tenth of the budget, to 100."""

    def paid_queries(self, budget: int) -> int:
        return self.noise_queries or min(100, budget // 10)

    def build(self, context: ScorerContext) -> FittedScorer:
        return _FittedThreshold(self, context)


def judge_by_threshold(
    scores: Floats, outsider_scores: Floats, tolerance: float
) -> MembershipVerdicts:
    if len(outsider_scores) == 0:
        return MembershipVerdicts(scores, np.zeros(len(scores), bool))
    threshold = np.sort(outsider_scores)[int((1 - tolerance) * len(outsider_scores))]
    return MembershipVerdicts(scores, scores >= threshold)


class _FittedThreshold(FittedScorer):
    def __init__(self, settings: Unsupervised, context: ScorerContext) -> None:
        self._settings = settings
        self._victims_scores = context.outsider_answers.scores[:, 0]
        count = OUTSIDERS if context.is_filter else FEWER_OUTSIDERS
        self._outsiders = outsiders_of(context.pool, count, context.seed)

    def of_victim(self, answers: Answers) -> MembershipVerdicts:
        tolerance = self._settings.tolerance
        return judge_by_threshold(answers.scores[:, 0], self._victims_scores, tolerance)

    def of_copy(self, knowledge: Knowledge) -> MembershipVerdicts:
        return self._judge(knowledge, self._settings.tolerance)

    def for_shortlist(self, knowledge: Knowledge) -> MembershipVerdicts:
        return self._judge(knowledge, self._settings.shortlist_tolerance)

    def shortlist(self, knowledge: Knowledge, step: int, rng: np.random.Generator) -> Indices:
        floor = np.clip(int(SHORTLIST_SHARE * len(knowledge.pool)), step, SHORTLIST_STEPS * step)
        return self.for_shortlist(knowledge).members_among(knowledge.unqueried, floor, rng)

    def _judge(self, knowledge: Knowledge, tolerance: float) -> MembershipVerdicts:
        # The copy's confidence is on another scale than the victim's, so it has its own threshold.
        outside = knowledge.copy.probabilities(self._outsiders).max(axis=1)
        return judge_by_threshold(knowledge.probabilities.max(axis=1), outside, tolerance)
