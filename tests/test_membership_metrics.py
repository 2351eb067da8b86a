import numpy as np
import pytest

from attacker_client.scorers import Verdicts
from mexmi_lab.membership_metrics import separation
from mexmi_lab.truth import Origin


def measure(member_scores, other_scores, threshold=0.5):
    scores = np.array([*member_scores, *other_scores], np.float32)
    origins = np.repeat([Origin.MEMBER, Origin.NON_MEMBER], [len(member_scores), len(other_scores)])
    return separation(Verdicts(scores, scores >= threshold), origins, Origin.NON_MEMBER)


def test_a_worked_example():
    found = measure([0.9, 0.6, 0.4], [0.6, 0.2])
    assert found.auc.value == pytest.approx(4.5 / 6)
    assert (found.precision, found.recall, found.false_positive_rate) == pytest.approx(
        (2 / 3, 2 / 3, 0.5)
    )


def test_tied_scores_find_nobody():
    found = measure([1] * 200, [1] * 200)
    assert (found.auc.value, found.tpr_at_1_percent) == (0.5, 0)


def test_a_rate_below_one_in_the_sample_is_not_measured():
    assert measure([1] * 200, [0] * 50).tpr_at_1_percent is None
    assert measure([1] * 200, [0] * 100).tpr_at_1_percent == 1
    assert measure([], [0] * 100) is None


def test_the_interval_covers_chance_nineteen_times_in_twenty():
    rng = np.random.default_rng(0)
    aucs = [measure(*rng.random((2, 150)).round(1)).auc for _ in range(200)]
    assert 180 <= sum(auc.low <= 0.5 <= auc.high for auc in aucs) <= 197
