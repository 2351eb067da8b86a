"""Detectors. A new one is a file here and a name in `DetectorSettings`."""

from typing import Annotated

from pydantic import SerializeAsAny

from shared.choices import one_of
from victim_service.detectors.base import Alarm, BaseDetectorSettings, Detector, Evidence
from victim_service.detectors.confidence import Confidence
from victim_service.detectors.prada import Prada
from victim_service.detectors.unfamiliar import Unfamiliar

DetectorSettings = Annotated[
    SerializeAsAny[BaseDetectorSettings],
    one_of(BaseDetectorSettings, "mexmi_lab.detectors", Prada, Confidence, Unfamiliar),
]

__all__ = [
    "Alarm",
    "BaseDetectorSettings",
    "Confidence",
    "Detector",
    "DetectorSettings",
    "Evidence",
    "Prada",
    "Unfamiliar",
]
