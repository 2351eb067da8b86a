"""Detectors. A new one is a file here and a name in `DetectorSettings`."""

from victim_service.detectors.base import Alarm, Detector, Evidence
from victim_service.detectors.prada import Prada

DetectorSettings = Prada

__all__ = ["Alarm", "Detector", "DetectorSettings", "Evidence", "Prada"]
