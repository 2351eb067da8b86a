"""Set detectors' thresholds from a sample of honest inputs, kept in the victim's folder."""

from shared.bundle import Bundle
from shared.errors import InputError
from shared.files import write_array
from shared.modalities import Inputs
from shared.progress import track
from shared.randomness import stream
from victim_service.detectors.prada import CALIBRATION_STREAMS, Prada, PradaCalibration

HONEST_FILE = "honest.npy"

STREAM_LENGTH = 1000
"""W is least steady on small samples, so an honest client's lowest value comes early."""


def calibrate(victim: Bundle, honest: Inputs, seed: int) -> None:
    spec = victim.task.inputs
    features, raw_scores = spec.features(honest), victim.probabilities(honest)
    length = min(STREAM_LENGTH, len(honest))
    lowest = []
    with track("Calibrating PRADA", CALIBRATION_STREAMS) as advance:
        for client in range(CALIBRATION_STREAMS):
            rows = stream(seed, "calibration", client).permutation(len(honest))[:length]
            detector = Prada().start()
            detector.observe(features[rows], raw_scores[rows])
            trace = detector.evidence().trace
            if not trace:
                raise InputError(
                    f"{len(honest)} calibration inputs are too few for PRADA to run a test; "
                    "raise splits.calibration, or set it to 0."
                )
            lowest.append(min(value for _, value in trace))
            advance(1)
    write_array(victim.folder / HONEST_FILE, spec.pack(honest))
    PradaCalibration(stream_length=length, lowest=sorted(lowest)).write(victim.folder)
