"""How well scores tell the victim's members from one kind of non-member."""

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from attacker_client.scorers import Verdicts
from mexmi_lab.results import Interval, Separation
from mexmi_lab.truth import Origin
from shared.answers import Floats, Indices

LOW_FPR = 0.01
ROC_GRID = np.geomspace(1e-3, 1, 46)


def separation(verdicts: Verdicts, origins: Indices, against: Origin) -> Separation | None:
    """None when the pool has fewer than two rows on either side."""
    members, others = origins == Origin.MEMBER, origins == against
    if min(members.sum(), others.sum()) < 2:
        return None
    truth, scores = members[members | others], verdicts.scores[members | others]
    fpr, tpr, _ = roc_curve(truth, scores, drop_intermediate=False)

    def tpr_at(rate: float) -> float:
        # No interpolation: a threshold cannot split a group of tied scores.
        return float(tpr[fpr <= rate].max())

    called = verdicts.is_member[members | others]
    return Separation(
        members=int(members.sum()),
        others=int(others.sum()),
        auc=_auc(truth, scores),
        tpr_at_1_percent=tpr_at(LOW_FPR) if others.sum() >= 1 / LOW_FPR else None,
        precision=float(truth[called].mean()) if called.any() else None,
        recall=float(called[truth].mean()),
        false_positive_rate=float(called[~truth].mean()),
        roc=[(float(rate), tpr_at(rate)) for rate in ROC_GRID if rate * others.sum() >= 1],
    )


def proportion(hits: int, trials: int) -> Interval:
    """With Wilson's 95% interval."""
    low, high = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    return Interval(value=hits / trials, low=low, high=high)


def _auc(truth: np.typing.NDArray[np.bool_], scores: Floats) -> Interval:
    """With DeLong's 95% interval, whose mid-ranks count a tie as half."""
    ranks = stats.rankdata(scores)
    variance = sum(
        np.var((ranks[side] - stats.rankdata(scores[side])) / (~side).sum(), ddof=1) / side.sum()
        for side in (truth, ~truth)
    )
    auc, margin = float(roc_auc_score(truth, scores)), stats.norm.ppf(0.975) * np.sqrt(variance)
    return Interval(value=auc, low=max(auc - margin, 0), high=min(auc + margin, 1))
