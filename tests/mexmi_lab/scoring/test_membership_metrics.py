import numpy as np
import pytest

from mexmi_lab.scoring.membership_metrics import roc_metrics


def measure(member_scores, other_scores, threshold=0.5):
    scores = np.array([*member_scores, *other_scores], np.float32)
    return roc_metrics(scores, scores >= threshold, np.arange(len(scores)) < len(member_scores))


def test_a_worked_example():
    found = measure([0.9, 0.6, 0.4], [0.6, 0.2])
    assert (found.auc.value, found.accuracy.value, found.member_share) == pytest.approx(
        (4.5 / 6, 0.6, 0.6)
    )
    assert (found.precision, found.recall, found.false_positive_rate) == pytest.approx(
        (2 / 3, 2 / 3, 0.5)
    )


def test_tied_scores_find_as_many_as_guessing_does():
    found = measure([1] * 200, [1] * 200)
    assert (found.auc.value, found.tpr_at_1_percent.value) == (0.5, 0.01)
    assert all(tpr == pytest.approx(fpr) for fpr, tpr in found.roc)


def test_members_tied_with_a_few_others_are_not_reported_as_safe():
    found = measure([1] * 200, [1] * 4 + [0] * 196)
    assert found.tpr_at_1_percent.value == pytest.approx(0.5)


def test_a_rate_below_one_in_the_sample_is_not_measured():
    assert measure([1] * 200, [0] * 50).tpr_at_1_percent is None
    found = measure([1] * 200, [0] * 100)
    assert (found.tpr_at_1_percent.value, found.tpr_at_01_percent) == (1, None)
    assert measure([], [0] * 100) is None


def test_the_intervals_cover_chance_nineteen_times_in_twenty():
    rng = np.random.default_rng(0)
    rounded = [measure(*rng.random((2, 150)).round(1)).auc for _ in range(200)]
    assert 180 <= sum(auc.low <= 0.5 <= auc.high for auc in rounded) <= 197
    rates = [measure(*rng.random((2, 1000))).tpr_at_1_percent for _ in range(200)]
    assert 180 <= sum(rate.low <= 0.01 <= rate.high for rate in rates) <= 198
