import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain_prada import PlainPrada
from shared.datasets import load_dataset
from tests.support.detectors import feed
from victim_service.detectors import Prada
from victim_service.detectors.prada import PERIOD, PradaCalibration

# After this many queries: inputs stored and W, as the PRADA authors' code gives them.
AUTHORS = {
    201: (193, 0.990261),
    501: (453, 0.991080),
    1001: (820, 0.992385),
    2001: (1408, 0.991806),
}


@pytest.fixture(scope="module")
def mnist():
    dataset = load_dataset("mnist-5k", None)
    rows = np.arange(5000) * 1237 % 5000
    return dataset.inputs[rows].reshape(5000, -1), np.eye(10, dtype=np.float32)[
        dataset.labels[rows]
    ]


def random_stream(seed, count, width=12):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (count, width), np.uint8), rng.random((count, 3), np.float32)


@pytest.mark.parametrize("size", [1, 7, 256, 2001])
def test_it_gives_the_authors_figures_in_any_batches(mnist, size):
    (features, scores), detector, done = mnist, Prada().start(), 0
    for count, (stored, statistic) in AUTHORS.items():
        feed(detector, features[done:count], scores[done:count], size)
        evidence, done = detector.evidence(), count
        assert evidence.counts["stored"] == stored
        assert evidence.statistic == pytest.approx(statistic, abs=1e-6)
    assert evidence.trace[0][0] == 141


def test_it_agrees_with_a_plain_version_past_its_window():
    features, scores = random_stream(0, 5600)
    plain, fast = PlainPrada(), Prada().start()
    for vector, label in zip(features, scores.argmax(axis=1), strict=True):
        plain.observe(vector, label)
    fast.observe(features, scores)
    assert fast.evidence().statistic == pytest.approx(plain.statistics[-1], abs=1e-9)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), size=st.integers(1, 700), cut=st.integers(0, 700))
def test_batches_and_snapshots_change_nothing(seed, size, cut):
    features, scores = random_stream(seed, 700)
    features[450:600] = features[:150]
    config = Prada(delta=0.99)
    whole, first = config.start(), config.start()
    expected = whole.observe(features, scores)
    alarms = feed(first, features[:cut], scores[:cut], size)
    second = config.resume(first.snapshot())
    alarms += feed(second, features[cut:], scores[cut:], size)
    assert alarms == expected
    assert second.evidence() == whole.evidence()


def test_memory_is_bounded_and_the_bound_ignores_batching():
    features, scores = random_stream(1, PERIOD + 600)
    small, large = Prada().start(), Prada().start()
    feed(small, features, scores, 333)
    feed(large, features, scores, 9000)
    assert small.evidence() == large.evidence()
    assert 0 < small.evidence().counts["stored"] <= 600
    assert len(small.evidence().trace) <= 400


def test_nudged_copies_raise_an_alarm(mnist):
    features, scores = mnist
    nudged = np.abs(features[:150].astype(int) - 25).astype(np.uint8)
    detector = Prada().start()
    assert not detector.observe(features[:150], scores[:150])
    assert [alarm.reason for alarm in detector.observe(nudged, scores[:150])] == ["distances"]


def test_equal_distances_are_an_alarm():
    detector = Prada().start()
    alarms = detector.observe(np.eye(200, dtype=np.uint8), np.ones((200, 2), np.float32))
    assert [(alarm.query, alarm.value) for alarm in alarms] == [(111, 0.0)]


def test_a_few_repeats_are_skipped(mnist):
    features, scores = mnist
    rows = np.insert(np.arange(1001), np.arange(20, 1000, 20), np.arange(49))
    detector = Prada().start()
    assert not detector.observe(features[rows], scores[rows])
    assert detector.evidence().counts["repeats"] == 49
    assert detector.evidence().statistic == pytest.approx(AUTHORS[1001][1], abs=1e-6)


def test_many_repeats_are_no_alarm(mnist):
    features, scores = mnist
    rows = np.concatenate([np.arange(300), np.arange(150)])
    assert not Prada().start().observe(features[rows], scores[rows])


def test_delta_keeps_its_false_alarm_rate_on_held_out_traffic(victim, digits):
    lowest = PradaCalibration.read(victim.folder).lowest
    assert Prada().calibrated(victim.folder).delta < lowest[0]
    config = Prada(false_alarm_rate=0.04).calibrated(victim.folder)
    assert lowest[0] < config.delta < lowest[7]
    features, scores = victim.task.inputs.features(digits), victim.probabilities(digits)
    clients = [np.random.default_rng(seed).permutation(len(digits))[:400] for seed in range(200)]
    flagged = sum(bool(config.start().observe(features[rows], scores[rows])) for rows in clients)
    assert flagged <= 16


def test_delta_keeps_its_rate_for_specialists_when_only_they_come_near_it(tmp_path):
    rng, rates = np.random.default_rng(0), []
    for _ in range(200):
        lowest = np.r_[np.full(200, 0.99), 0.98 - rng.exponential(0.015, 199)]
        PradaCalibration(stream_length=1000, lowest=sorted(lowest)).write(tmp_path)
        delta = Prada(false_alarm_rate=0.01).calibrated(tmp_path).delta
        rates.append(np.exp((delta - 0.98) / 0.015))
    assert np.quantile(rates, 0.9) <= 0.01


def test_a_lasting_alarm_is_raised_again():
    steps = np.zeros((2200, 2200), np.uint8)
    np.fill_diagonal(steps, 9)  # Each lies equally far from all the others.
    first, *later = (
        a.query for a in Prada().start().observe(steps, np.ones((2200, 2), np.float32))
    )
    assert later == [first + 1000, first + 2000]
