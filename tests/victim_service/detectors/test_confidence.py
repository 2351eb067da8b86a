"""The confidence detector and the view across keys."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mexmi_lab.preparation.truth import Origin
from shared.errors import InputError
from tests.support.detectors import feed
from tests.support.processes import Server, wait_until
from victim_service.detectors import Confidence
from victim_service.detectors.confidence import HONEST_SHARE, ConfidenceCalibration, confidence_of
from victim_service.detectors.pooled import suspects

SURE, DOUBTFUL = [0.99, 0.01], [0.6, 0.4]
SETTINGS = Confidence(thresholds=(1, 1))


def traffic(rng, *stretches):
    """Distinct inputs, from `(queries, share of doubtful answers)` pairs."""
    doubtful = np.concatenate([rng.random(count) < share for count, share in stretches])
    scores = np.where(doubtful[:, None], DOUBTFUL, SURE).astype(np.float32)
    return rng.integers(0, 256, (len(scores), 8), np.uint8), scores


def test_the_bound_holds_for_the_worst_honest_clients():
    rng, lenient = np.random.default_rng(0), SETTINGS.replace(false_alarm_rate=0.2)
    flagged = [
        bool(lenient.start().observe(*traffic(rng, (2000, HONEST_SHARE)))) for _ in range(200)
    ]
    assert 0 < sum(flagged) <= 20


def test_a_key_that_turns_late_is_caught_and_one_that_stops_clears():
    detector = SETTINGS.start()
    alarms = detector.observe(
        *traffic(np.random.default_rng(0), (5000, 0.3), (500, 0.6), (900, 0.3))
    )
    assert 5000 < alarms[0].query < 5300
    assert not detector.evidence().alarmed


def test_repeating_a_hard_input_is_no_evidence():
    features, scores = traffic(np.random.default_rng(0), (1, 1))
    assert not SETTINGS.start().observe(features[[0] * 300], scores[[0] * 300])


@settings(max_examples=25)
@given(seed=st.integers(0, 999), size=st.integers(1, 700), cut=st.integers(0, 900))
def test_batches_and_snapshots_change_nothing(seed, size, cut):
    features, scores = traffic(np.random.default_rng(seed), (900, 0.55))
    features[700:800] = features[150:250]
    whole, first = SETTINGS.start(), SETTINGS.start()
    expected = whole.observe(features, scores)
    alarms = feed(first, features[:cut], scores[:cut], size)
    second = SETTINGS.resume(first.snapshot())
    assert alarms + feed(second, features[cut:], scores[cut:], size) == expected
    assert second.evidence() == whole.evidence()


@pytest.mark.parametrize("rows", [5, 60, 3000])
def test_thresholds_allow_for_a_small_sample(rows):
    rng = np.random.default_rng(0)
    honest = rng.dirichlet([2, 1, 0.2], 20_000).astype(np.float32)
    for _ in range(20):
        thresholds = np.array(ConfidenceCalibration.of(rng.choice(honest, rows)).thresholds(0.001))
        assert (confidence_of(honest) < thresholds[honest.argmax(axis=1)]).mean() < HONEST_SHARE


def test_the_view_across_keys_needs_a_group():
    rng = np.random.default_rng(0)

    def keys(start, count, queries, share):
        detectors = {start + key: SETTINGS.start() for key in range(count)}
        for detector in detectors.values():
            detector.observe(*traffic(rng, (queries, share)))
        return {key: detector.evidence().log_odds for key, detector in detectors.items()}

    honest = keys(0, 100, 200, 0.3)
    assert suspects(honest | keys(100, 1, 2000, 0.6)) == []
    found = suspects(honest | keys(100, 100, 20, 0.6))
    assert len(found) > 40
    assert min(found) >= 100


def test_a_server_blocks_a_foreign_stream_and_only_alerts_on_a_group(
    victim, digits, pool, truth, tmp_path
):
    foreign = pool.inputs[truth.pool_origins == Origin.FOREIGN]
    with Server(victim.folder, tmp_path, "--enforcement", "block") as server:
        assert [server.infer(digits[at : at + 500]).status_code for at in (0, 500)] == [200, 200]
        key = server.new_key()["secret"]
        assert (server.infer(foreign[:99], key).status_code, server.used(key)) == (403, 0)
        group = [server.new_key() for _ in range(8)]
        for index, account in enumerate(group):
            server.infer(foreign[100 + 12 * index :][:12], account["secret"])
        ids = {account["id"] for account in group}
        alerts = wait_until(
            lambda: [a for a in server.admin("GET", "/alerts") if a["key_id"] in ids]
        )
        assert {alert["reason"] for alert in alerts} == {"group"}
        assert {server.infer(digits[:1], account["secret"]).status_code for account in group} == {
            200
        }


def test_stated_thresholds_must_cover_the_classes(victim):
    with pytest.raises(InputError, match="needs 10 thresholds"):
        Confidence(thresholds=(1, 2)).calibrated(victim.folder)
