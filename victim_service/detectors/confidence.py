"""Catches pool-based extraction, whose queries the model is less sure of than of honest ones.

An answer is *doubtful* if its confidence is below a share of honest answers with the same predicted
class: 30%, or less where some kinds of honest client would otherwise be flagged.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from scipy import stats

from shared.errors import InputError
from shared.files import Record
from shared.modalities import Features
from shared.models.bundle import BundleRecord
from shared.protocols.answers import Floats, Indices
from victim_service.detectors.base import (
    FALSE_ALARM_RATE,
    BaseDetectorSettings,
)
from victim_service.detectors.betting import SPECIALIST, Bets, BettingDetector, concentration
from victim_service.detectors.specialists import is_within

NOMINAL_SHARE = 0.3
HONEST_SHARE = 0.38
"""The gap above the nominal share covers the calibration sample's error and unusual clients."""
ATTACKER_SHARE = 0.52
MIN_PER_CLASS = 100
"""Classes with fewer calibration rows share one threshold."""
LEAST_SHARE = 0.02


def confidence_of(raw_scores: Floats) -> NDArray[np.float64]:
    """How far the top logit lies above the mean one."""
    logits = np.log(np.maximum(raw_scores.astype(np.float64), 1e-30))
    return np.asarray(logits.max(axis=1) - logits.mean(axis=1))


class ConfidenceCalibration(Record):
    filename: ClassVar[str] = "confidence.json"
    describes: ClassVar[str] = "a calibrated victim"

    by_class: list[list[float]]
    """The confidence of each honest answer, under its predicted class."""

    nominal_share: float = NOMINAL_SHARE

    @classmethod
    def of(cls, raw_scores: Floats, specialists: Sequence[Indices] = ()) -> Self:
        """`specialists` are groups of rows, each of which some honest client might keep to."""
        found, predicted = confidence_of(raw_scores), raw_scores.argmax(axis=1)
        tried = cls(by_class=[found[predicted == c].tolist() for c in range(raw_scores.shape[1])])
        shares = np.array(tried.class_shares)
        judged = [g for g in specialists if concentration(predicted[g], shares) < SPECIALIST]
        while tried.nominal_share > LEAST_SHARE:
            doubtful = found < np.array(tried.thresholds(FALSE_ALARM_RATE / 2))[predicted]
            if all(is_within(doubtful[rows], HONEST_SHARE) for rows in judged):
                break
            tried = tried.replace(nominal_share=round(tried.nominal_share - 0.02, 2))
        return tried

    @property
    def class_shares(self) -> tuple[float, ...]:
        counts = np.array([len(group) + 1 for group in self.by_class])
        return tuple((counts / counts.sum()).tolist())

    def thresholds(self, risk: float) -> tuple[float, ...]:
        """With probability 1 − `risk`, under `HONEST_SHARE` of each group's answers lie lower."""
        rare = [value for group in self.by_class if len(group) < MIN_PER_CLASS for value in group]
        groups = 1 + sum(len(group) >= MIN_PER_CLASS for group in self.by_class)

        def threshold(values: list[float]) -> float:
            safe = stats.binom.ppf(risk / groups, len(values), HONEST_SHARE)
            rank = int(min(safe, self.nominal_share * len(values)))
            return sorted(values)[rank - 1] if rank > 0 else 0

        shared = threshold(rare)
        return tuple(threshold(g) if len(g) >= MIN_PER_CLASS else shared for g in self.by_class)


class Confidence(BaseDetectorSettings):
    kind: Literal["confidence"] = "confidence"
    false_alarm_rate: float = Field(FALSE_ALARM_RATE, ge=1e-9, le=0.5)
    """Half of it allows for an unlucky calibration sample, and half for an unlucky client."""
    thresholds: tuple[float, ...] = ()
    """One for each class. Left out, they come from the victim's calibration."""
    class_shares: tuple[PositiveFloat, ...] = Field((), exclude_if=lambda shares: not shares)
    """Of honest answers, by which a specialist is known."""
    doubtful_share: float = Field(NOMINAL_SHARE, exclude_if=lambda share: share == NOMINAL_SHARE)
    """Of honest answers, for alerts to quote."""

    def calibrated(self, victim: Path) -> Self | None:
        if self.thresholds:
            if len(self.thresholds) != (classes := len(BundleRecord.read(victim).task.classes)):
                raise InputError(
                    f"The detector confidence needs {classes} thresholds, one a class."
                )
            return self
        if not ConfidenceCalibration.exists(victim):
            return None
        return self.calibrated_by(ConfidenceCalibration.read(victim))

    def calibrated_by(self, calibration: ConfidenceCalibration) -> Self:
        thresholds = calibration.thresholds(self.false_alarm_rate / 2)
        return self.replace(
            thresholds=thresholds,
            class_shares=calibration.class_shares,
            doubtful_share=calibration.nominal_share,
        )

    def start(self, skipped: int = 0) -> ConfidenceDetector:
        if not self.thresholds:
            raise InputError(
                "The detector confidence is not calibrated; name a bundle with --victim."
            )
        return ConfidenceDetector(self, Bets(queries=skipped))

    def resume(self, snapshot: bytes) -> ConfidenceDetector:
        return ConfidenceDetector(self, Bets.of(snapshot))


class ConfidenceDetector(BettingDetector):
    kind, reason = "confidence", "doubtful"
    honest_share, attacker_share = HONEST_SHARE, ATTACKER_SHARE

    def __init__(self, settings: Confidence, state: Bets) -> None:
        super().__init__(settings.false_alarm_rate, state)
        self._thresholds = np.array(settings.thresholds)
        self._class_shares = np.array(settings.class_shares)
        self._doubtful_share = settings.doubtful_share

    def explain(self, share_of_queries: str) -> str:
        return (
            f"The model was unsure of {share_of_queries}, against about {self._doubtful_share:.0%} "
            "of honest clients'. Thieves who send foreign or borderline inputs look like this."
        )

    def suspect(self, features: Features, raw_scores: Floats) -> NDArray[np.bool_]:
        return np.asarray(confidence_of(raw_scores) < self._thresholds[raw_scores.argmax(axis=1)])

    def is_excused(self) -> bool:
        """Some classes are simply hard, and a thief needs them all."""
        latest = np.array(self._state.classes, int)
        return (
            bool(len(self._class_shares))
            and concentration(latest, self._class_shares) >= SPECIALIST
        )

    def log_odds(self) -> float:
        doubtful, sure = self._state.doubtful, self._state.bets - self._state.doubtful
        odds = doubtful * math.log(self._if_suspect) + sure * math.log(self._if_not)
        return 0 if odds > 0 and self.is_excused() else odds
