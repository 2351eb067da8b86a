"""How well scores tell members from non-members."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from mexmi_lab.scoring.intervals import Interval, Z, proportion
from shared.config import StrictModel

Flags = NDArray[np.bool_]

ROC_GRID = np.geomspace(1e-4, 1, 61)
_DRAWS = 2000


class RocMetrics(StrictModel):
    members: int
    others: int
    auc: Interval
    tpr_at_1_percent: Interval | None
    """None when there are too few non-members to measure a rate that low."""
    tpr_at_01_percent: Interval | None
    accuracy: Interval
    precision: float | None
    recall: float
    false_positive_rate: float
    roc: list[tuple[float, float]]

    @property
    def member_share(self) -> float:
        """The accuracy and precision of always answering "member"."""
        return self.members / (self.members + self.others)


def roc_metrics(scores: NDArray[Any], called: Flags, truth: Flags) -> RocMetrics | None:
    """None with fewer than two rows on either side."""
    members, others = int(truth.sum()), int((~truth).sum())
    if min(members, others) < 2:
        return None
    fpr, tpr, _ = roc_curve(truth, scores, drop_intermediate=False)

    def tpr_at(rates: Any) -> Any:
        # An attacker splits a group of tied scores by lot, which gives the line between its ends.
        return np.interp(rates, fpr, tpr)

    def with_interval(rate: float) -> Interval | None:
        if (allowed := int(rate * others)) < 1:
            return None
        # A bootstrap of both the threshold and the members above it, drawn in closed form.
        rng = np.random.default_rng(0)
        found = members * tpr_at(rng.beta(allowed + 0.5, others - allowed + 0.5, _DRAWS))
        low, high = np.quantile(rng.beta(found + 0.5, members - found + 0.5), [0.025, 0.975])
        value = float(tpr_at(rate))
        return Interval(value=value, low=min(low, value), high=max(high, value))

    return RocMetrics(
        members=members,
        others=others,
        auc=auc(scores, truth),
        tpr_at_1_percent=with_interval(0.01),
        tpr_at_01_percent=with_interval(0.001),
        accuracy=proportion(int((called == truth).sum()), len(truth)),
        precision=float(truth[called].mean()) if called.any() else None,
        recall=float(called[truth].mean()),
        false_positive_rate=float(called[~truth].mean()),
        roc=[(float(rate), float(tpr_at(rate))) for rate in ROC_GRID if rate * others >= 1],
    )


def auc(scores: NDArray[Any], truth: Flags) -> Interval:
    """With DeLong's interval, whose mid-ranks count a tie as half."""
    ranks = stats.rankdata(scores)
    variance = sum(
        np.var((ranks[side] - stats.rankdata(scores[side])) / (~side).sum(), ddof=1) / side.sum()
        for side in (truth, ~truth)
    )
    return Interval.around(float(roc_auc_score(truth, scores)), Z * np.sqrt(variance)).within(0, 1)


def best_threshold(scores: NDArray[Any], truth: Flags) -> float:
    """The score from which calling "member" is most often right."""
    fpr, tpr, thresholds = roc_curve(truth, scores)
    return float(thresholds[(tpr * truth.sum() - fpr * (~truth).sum()).argmax()])
