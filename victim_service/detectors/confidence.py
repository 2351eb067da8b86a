"""Catches pool-based extraction, whose queries the model is less sure of than of honest ones.

An answer is *doubtful* if its confidence is below about 30% of honest answers with the same
predicted class. A sequential likelihood-ratio test asks whether more than `HONEST_SHARE` of a key's
answers are. Under honest traffic the ratio is a supermartingale (an e-process), so by Ville's
inequality it ever reaches 1/α with probability at most α. The test is averaged over every query at
which an attack could have begun, so it also catches a key that begins honestly.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray
from pydantic import Field
from scipy import stats

from shared.errors import InputError, MexmiError
from shared.files import Record
from shared.modalities import Features
from shared.models.bundle import BundleRecord
from shared.protocols.answers import Floats
from victim_service.detectors.base import (
    FALSE_ALARM_RATE,
    Alarm,
    BaseDetectorSettings,
    Evidence,
    extend_trace,
    standing_since,
)

NOMINAL_SHARE = 0.3
HONEST_SHARE = 0.38
"""The gap above the nominal share covers the calibration sample's error and unusual clients."""
ATTACKER_SHARE = 0.52
MIN_PER_CLASS = 100
"""Classes with fewer calibration rows share one threshold."""
REMEMBERED = 500
"""An input among this many recent distinct ones is skipped: a repeat is no new evidence."""

_RATIO_IF_DOUBTFUL = ATTACKER_SHARE / HONEST_SHARE
_RATIO_IF_SURE = (1 - ATTACKER_SHARE) / (1 - HONEST_SHARE)
_MEDIAN_START = 200
"""The median of the prior over the query at which an attack begins."""
_CEILING = 1e12
"""The ratio is capped, so that an alarm clears some hundreds of honest queries later."""
_TRACE_EVERY = 10
_SNAPSHOT_FORMAT = 1


def confidence_of(raw_scores: Floats) -> NDArray[np.float64]:
    """How far the top logit lies above the mean one."""
    logits = np.log(np.maximum(raw_scores.astype(np.float64), 1e-30))
    return np.asarray(logits.max(axis=1) - logits.mean(axis=1))


class ConfidenceCalibration(Record):
    filename: ClassVar[str] = "confidence.json"
    describes: ClassVar[str] = "a calibrated victim"

    by_class: list[list[float]]
    """The confidence of each honest answer, under its predicted class."""

    @classmethod
    def of(cls, raw_scores: Floats) -> Self:
        found, predicted = confidence_of(raw_scores), raw_scores.argmax(axis=1)
        return cls(by_class=[found[predicted == c].tolist() for c in range(raw_scores.shape[1])])

    def thresholds(self, risk: float) -> tuple[float, ...]:
        """With probability 1 − `risk`, under `HONEST_SHARE` of each group's answers lie lower."""
        rare = [value for group in self.by_class if len(group) < MIN_PER_CLASS for value in group]
        groups = 1 + sum(len(group) >= MIN_PER_CLASS for group in self.by_class)

        def threshold(values: list[float]) -> float:
            safe = stats.binom.ppf(risk / groups, len(values), HONEST_SHARE)
            rank = int(min(safe, NOMINAL_SHARE * len(values)))
            return sorted(values)[rank - 1] if rank > 0 else 0

        shared = threshold(rare)
        return tuple(threshold(g) if len(g) >= MIN_PER_CLASS else shared for g in self.by_class)


class Confidence(BaseDetectorSettings):
    kind: Literal["confidence"] = "confidence"
    false_alarm_rate: float = Field(FALSE_ALARM_RATE, ge=1e-9, le=0.5)
    """Half of it allows for an unlucky calibration sample, and half for an unlucky client."""
    thresholds: tuple[float, ...] = ()
    """One for each class. Left out, they come from the victim's calibration."""

    def calibrated(self, victim: Path) -> Self | None:
        if self.thresholds:
            if len(self.thresholds) != (classes := len(BundleRecord.read(victim).task.classes)):
                raise InputError(
                    f"The detector confidence needs {classes} thresholds, one a class."
                )
            return self
        if not ConfidenceCalibration.exists(victim):
            return None
        calibration = ConfidenceCalibration.read(victim)
        return self.replace(thresholds=calibration.thresholds(self.false_alarm_rate / 2))

    def start(self, skipped: int = 0) -> "ConfidenceDetector":
        if not self.thresholds:
            raise InputError(
                "The detector confidence is not calibrated; name a bundle with --victim."
            )
        return ConfidenceDetector(self, _State(queries=skipped))

    def resume(self, snapshot: bytes) -> "ConfidenceDetector":
        state = _State(**orjson.loads(snapshot))
        if state.format != _SNAPSHOT_FORMAT:
            raise MexmiError("A stored detector snapshot comes from a newer version.")
        state.trace = [(query, value) for query, value in state.trace]
        return ConfidenceDetector(self, state)


@dataclass
class _State:
    format: int = _SNAPSHOT_FORMAT
    queries: int = 0
    bets: int = 0
    """Queries that were tested, which repeats are not."""
    doubtful: int = 0
    wealth: float = 0
    """The likelihood ratio."""
    alarm: int | None = None
    first_alarm: int | None = None
    recent: list[int] = field(default_factory=list)
    trace: list[tuple[int, float]] = field(default_factory=list)


class ConfidenceDetector:
    def __init__(self, settings: Confidence, state: _State) -> None:
        self._thresholds = np.array(settings.thresholds)
        self._alarm_level = 2 / settings.false_alarm_rate
        self._state = state
        self._recent = set(state.recent)

    def observe(self, features: Features, raw_scores: Floats) -> list[Alarm]:
        doubtful = confidence_of(raw_scores) < self._thresholds[raw_scores.argmax(axis=1)]
        state, alarms = self._state, []
        for vector, is_doubtful in zip(
            np.ascontiguousarray(features), doubtful.tolist(), strict=True
        ):
            state.queries += 1
            if not self._is_new(xxhash.xxh3_64_intdigest(vector.data)):
                continue
            # The prior sums to one over all queries.
            age = _MEDIAN_START + state.bets
            prior = _MEDIAN_START / (age * (age + 1))
            ratio = _RATIO_IF_DOUBTFUL if is_doubtful else _RATIO_IF_SURE
            state.wealth = min((state.wealth + prior) * ratio, _CEILING)
            state.bets += 1
            state.doubtful += is_doubtful
            # The ratio can hover about that level, so an alarm stands until it falls below 1.
            suspicious = state.wealth >= (1 if state.alarm else self._alarm_level)
            state.alarm = standing_since(state.alarm, suspicious, state.queries)
            if raised := state.alarm == state.queries:
                alarms.append(Alarm(state.queries, "doubtful", self._statistic()))
                state.first_alarm = state.first_alarm or state.queries
            if raised or state.bets % _TRACE_EVERY == 0:
                extend_trace(state.trace, state.queries, self._statistic())
        return alarms

    def evidence(self) -> Evidence:
        state = self._state
        sure = state.bets - state.doubtful
        return Evidence(
            detector="confidence",
            measure="Chance if honest (log₁₀)",
            queries=state.queries,
            threshold=-math.log10(self._alarm_level),
            statistic=self._statistic() if state.bets else None,
            alarmed=state.alarm is not None,
            first_alarm=state.first_alarm,
            trace=state.trace,
            counts={"doubtful": state.doubtful, "repeats": state.queries - state.bets},
            log_odds=state.doubtful * math.log(_RATIO_IF_DOUBTFUL)
            + sure * math.log(_RATIO_IF_SURE),
        )

    def snapshot(self) -> bytes:
        return orjson.dumps(self._state)

    @property
    def nbytes(self) -> int:
        return 120 * len(self._recent) + 150 * len(self._state.trace) + 1024

    def _statistic(self) -> float:
        return -math.log10(self._state.wealth) if self._state.wealth > 1 else 0

    def _is_new(self, fingerprint: int) -> bool:
        if fingerprint in self._recent:
            return False
        self._recent.add(fingerprint)
        self._state.recent.append(fingerprint)
        if len(self._recent) > REMEMBERED:
            self._recent.remove(self._state.recent.pop(0))
        return True
