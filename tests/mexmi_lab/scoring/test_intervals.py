import pytest

from mexmi_lab.scoring.intervals import Interval, over_seeds


def test_one_seed_keeps_its_own_interval():
    found = over_seeds([Interval(value=0.9, low=0.85, high=0.92)])
    assert (found.value, found.low, found.high) == pytest.approx((0.9, 0.85, 0.92))


def test_seeds_add_students_interval_to_the_sampling_error():
    found = over_seeds([Interval.around(value, 0.03) for value in (0.70, 0.72, 0.74)])
    between = 4.303 * 0.02 / 3**0.5
    assert found.value == pytest.approx(0.72)
    assert found.margin == pytest.approx((between**2 + 0.03**2) ** 0.5, rel=1e-3)
