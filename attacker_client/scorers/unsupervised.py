"""Call an input a member when a model is surer of it than of nearly all outsiders."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt
from scipy import stats

from attacker_client.scorers.base import BaseScorer, FittedScorer, MembershipVerdicts, ScorerContext
from attacker_client.scorers.outsiders import OUTSIDERS, outsiders_of
from attacker_client.strategies import Knowledge
from attacker_client.strategies.regression import contrast
from shared.datasets.pool import Pool
from shared.learning.network_model import NetworkModel
from shared.models.feature_maps import similarities
from shared.protocols.answers import Answers, Floats, Indices
from shared.randomness import stream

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
        # Features would tell any pool from stand-ins, and so pass all of it.
        self._reads_features = not context.as_published and context.pool.outsiders is not None
        self._seed = context.seed
        self._by_features: tuple[Knowledge, MembershipVerdicts] | None = None

    def of_victim(self, answers: Answers) -> MembershipVerdicts:
        tolerance = self._settings.tolerance
        return judge_by_threshold(answers.scores[:, 0], self._victims_scores, tolerance)

    def of_copy(self, knowledge: Knowledge) -> MembershipVerdicts:
        return self._judge(knowledge, self._settings.tolerance)

    def for_shortlist(self, knowledge: Knowledge) -> MembershipVerdicts:
        if not (self._reads_features and isinstance(knowledge.copy, NetworkModel)):
            return self._judge(knowledge, self._settings.shortlist_tolerance)
        if self._by_features is None or self._by_features[0] is not knowledge:
            self._by_features = knowledge, self._judge_features(knowledge.copy, knowledge.pool)
        return self._by_features[1]

    def shortlist(self, knowledge: Knowledge, step: int, rng: np.random.Generator) -> Indices:
        floor = np.clip(int(SHORTLIST_SHARE * len(knowledge.pool)), step, SHORTLIST_STEPS * step)
        return self.for_shortlist(knowledge).members_among(knowledge.unqueried, floor, rng)

    def _judge(self, knowledge: Knowledge, tolerance: float) -> MembershipVerdicts:
        # The copy's confidence is on another scale than the victim's, so it has its own threshold.
        outside = knowledge.copy.probabilities(self._outsiders).max(axis=1)
        return judge_by_threshold(knowledge.probabilities.max(axis=1), outside, tolerance)

    def _judge_features(self, copy: NetworkModel, pool: Pool) -> MembershipVerdicts:
        """Confidence passes only easy rows, which teach little. Features pass hard ones too."""
        from sklearn.preprocessing import normalize

        order = stream(self._seed, "features").permutation(len(pool))
        inside, outside = copy.features(pool.inputs)[order], copy.features(self._outsiders)
        centre = inside.mean(axis=0)
        inside, outside = (normalize(each - centre, copy=False) for each in (inside, outside))
        shuffled, outsider_scores = contrast(similarities, inside, outside)
        # Past the cut that best parts the two, a wider one would admit mostly foreign rows.
        gap = stats.ks_2samp(shuffled, outsider_scores, alternative="less", method="asymp")
        best = float((outsider_scores >= gap.statistic_location).mean())
        tolerance = min(max(best, 1 / len(outside)), self._settings.shortlist_tolerance)
        return judge_by_threshold(shuffled[np.argsort(order)], outsider_scores, tolerance)
