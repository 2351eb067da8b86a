"""Set detectors' thresholds from a sample of honest inputs, kept in the victim's folder."""

from shared.files import write_array
from shared.modalities import Features, Inputs
from shared.models.bundle import Bundle
from shared.models.runtimes import Upstream
from shared.progress import track
from shared.protocols.answers import Floats
from shared.randomness import stream
from victim_service.detectors.confidence import ConfidenceCalibration
from victim_service.detectors.prada import CALIBRATION_STREAMS, Prada, PradaCalibration
from victim_service.policy.mark import TieCalibration

HONEST_FILE = "honest.npy"

STREAM_LENGTH = 1000
"""W is least steady on small samples, so an honest client's lowest value comes early."""


def calibrate(victim: Bundle, honest: Inputs, seed: int) -> None:
    spec, raw_scores = victim.task.inputs, victim.probabilities(honest)
    write_array(victim.folder / HONEST_FILE, spec.pack(honest))
    runtime = victim.record.runtime
    if not isinstance(runtime, Upstream) or runtime.scores_given:
        ConfidenceCalibration.of(raw_scores).write(victim.folder)
        TieCalibration.of(raw_scores).write(victim.folder)
    if prada := calibrate_prada(spec.features(honest), raw_scores, seed):
        prada.write(victim.folder)


def calibrate_prada(features: Features, raw_scores: Floats, seed: int) -> PradaCalibration | None:
    """None if there are too few inputs, or too many classes, for PRADA to run a test."""
    length, lowest = min(STREAM_LENGTH, len(features)), []
    with track("Calibrating PRADA", CALIBRATION_STREAMS) as advance:
        for client in range(CALIBRATION_STREAMS):
            rows = stream(seed, "calibration", client).permutation(len(features))[:length]
            detector = Prada().start()
            detector.observe(features[rows], raw_scores[rows])
            if not (trace := detector.evidence().trace):
                return None
            lowest.append(min(value for _, value in trace))
            advance(1)
    return PradaCalibration(stream_length=length, lowest=sorted(lowest))
