"""Set detectors' thresholds from a sample of honest inputs, kept in the victim's folder."""

from collections.abc import Sequence

import numpy as np

from shared.files import write_array
from shared.modalities import Features, Inputs, TableSpec
from shared.models.bundle import Bundle
from shared.models.runtimes import Upstream
from shared.progress import track
from shared.protocols.answers import Floats, Indices
from shared.randomness import stream
from victim_service.detectors.confidence import ConfidenceCalibration
from victim_service.detectors.prada import (
    CALIBRATION_STREAMS,
    MIN_DISTANCES,
    Prada,
    PradaCalibration,
)
from victim_service.detectors.specialists import specialists
from victim_service.detectors.unfamiliar import UnfamiliarCalibration
from victim_service.policy.mark import TieCalibration

HONEST_FILE = "honest.npy"

STREAM_LENGTH = 1000
"""W is least steady on small samples, so an honest client's lowest value comes early."""


def calibrate(victim: Bundle, honest: Inputs, labels: Indices, seed: int) -> None:
    spec, raw_scores, rng = victim.task.inputs, victim.probabilities(honest), stream(seed, "groups")
    write_array(victim.folder / HONEST_FILE, spec.pack(honest))
    groups, runtime = (
        specialists(spec, honest, raw_scores.argmax(axis=1), rng),
        victim.record.runtime,
    )
    if not isinstance(runtime, Upstream) or runtime.scores_given:
        ConfidenceCalibration.of(raw_scores, groups).write(victim.folder)
        TieCalibration.of(raw_scores, labels).write(victim.folder)
    if prada := calibrate_prada(spec.features(honest), raw_scores, seed, groups):
        prada.write(victim.folder)
    if isinstance(spec, TableSpec) and (odd := UnfamiliarCalibration.of(spec, honest, groups, rng)):
        odd.write(victim.folder)


def calibrate_prada(
    features: Features, raw_scores: Floats, seed: int, groups: Sequence[Indices] = ()
) -> PradaCalibration | None:
    """Every other client is a specialist. None if there are too few inputs for PRADA to test."""
    everyone, lowest = np.arange(len(features)), []
    testable = [rows for rows in groups if len(rows) > 1.2 * MIN_DISTANCES]

    def trace_of(own: Indices, rng: np.random.Generator) -> list[tuple[int, float]]:
        rows, detector = rng.permutation(own)[:STREAM_LENGTH], Prada().start()
        detector.observe(features[rows], raw_scores[rows])
        return detector.trace

    with track("Calibrating PRADA", CALIBRATION_STREAMS) as advance:
        for client in range(CALIBRATION_STREAMS):
            rng = stream(seed, "calibration", client)
            own = testable[client // 2 % len(testable)] if client % 2 and testable else everyone
            if not (trace := trace_of(own, rng) or trace_of(everyone, rng)):
                return None
            lowest.append(min(value for _, value in trace))
            advance(1)
    return PradaCalibration(stream_length=min(STREAM_LENGTH, len(features)), lowest=sorted(lowest))
