"""A sequential test of whether too many of a key's queries are suspect.

It is a likelihood-ratio test of one share against a higher one. Under honest traffic the ratio is a
supermartingale (an e-process), so by Ville's inequality it ever reaches 1/α with probability at
most α. It is averaged over every query at which an attack could have begun, so it also catches a
key that begins honestly.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from shared.errors import MexmiError
from shared.modalities import Features
from shared.protocols.answers import Floats
from victim_service.detectors.base import Alarm, Evidence, extend_trace, standing_since

REMEMBERED = 500
"""An input among this many recent distinct ones is skipped: a repeat is no new evidence."""
SPECIALIST = 3
"""A key whose answers are as concentrated as on a third of honest ones, or fewer, is one."""

_MEDIAN_START = 200
"""The median of the prior over the query at which an attack begins."""
_CEILING = 1e12
"""The ratio is capped, so that an alarm clears some hundreds of honest queries later."""
_CLASS_MEMORY = 300
"""Older queries fade from a key's mix of classes, so that it cannot pose as a specialist once."""
_TRACE_EVERY = 10
_SNAPSHOT_FORMAT = 1


@dataclass
class Bets:
    format: int = _SNAPSHOT_FORMAT
    queries: int = 0
    bets: int = 0
    """Queries that were tested, which repeats are not."""
    doubtful: int = 0
    """Those of them that were suspect."""
    wealth: float = 0
    """The likelihood ratio."""
    alarm: int | None = None
    first_alarm: int | None = None
    recent: list[int] = field(default_factory=list)
    trace: list[tuple[int, float]] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    """The predicted class of each of the latest tested queries."""
    run: int = 0
    run_suspect: int = 0
    """The tested queries since the ratio was last at its lowest, and the suspect ones."""

    @classmethod
    def of(cls, snapshot: bytes) -> Self:
        state = cls(**orjson.loads(snapshot))
        if state.format != _SNAPSHOT_FORMAT:
            raise MexmiError("A stored detector snapshot comes from a newer version.")
        state.trace = [(query, value) for query, value in state.trace]
        return state


def concentration(predicted: NDArray[np.integer], honest_shares: NDArray[np.float64]) -> float:
    """1 for the honest mix of classes, and 1/s for classes that make up a share s of it."""
    counts = np.bincount(predicted, minlength=len(honest_shares))
    pairs = len(predicted) * (len(predicted) - 1)
    return float((counts * (counts - 1) / honest_shares).sum() / pairs) if pairs else 1


class BettingDetector(ABC):
    kind: ClassVar[str]
    reason: ClassVar[str]
    honest_share: ClassVar[float]
    attacker_share: ClassVar[float]

    def __init__(self, false_alarm_rate: float, state: Bets) -> None:
        self._alarm_level = 2 / false_alarm_rate
        self._state = state
        self._recent = set(state.recent)
        self._if_suspect = self.attacker_share / self.honest_share
        self._if_not = (1 - self.attacker_share) / (1 - self.honest_share)

    @abstractmethod
    def suspect(self, features: Features, raw_scores: Floats) -> NDArray[np.bool_]: ...

    @abstractmethod
    def explain(self, share_of_queries: str) -> str: ...

    def is_excused(self) -> bool:
        return False

    def observe(self, features: Features, raw_scores: Floats) -> list[Alarm]:
        state, alarms = self._state, []
        suspects, predicted = self.suspect(features, raw_scores), raw_scores.argmax(axis=1)
        for vector, is_suspect, label in zip(
            np.ascontiguousarray(features), suspects.tolist(), predicted.tolist(), strict=True
        ):
            state.queries += 1
            if not self._is_new(xxhash.xxh3_64_intdigest(vector.data)):
                continue
            # The prior sums to one over all queries.
            age = _MEDIAN_START + state.bets
            prior = _MEDIAN_START / (age * (age + 1))
            ratio = self._if_suspect if is_suspect else self._if_not
            if state.wealth < prior:
                state.run = state.run_suspect = 0
            state.run += 1
            state.run_suspect += is_suspect
            state.wealth = min((state.wealth + prior) * ratio, _CEILING)
            state.bets += 1
            state.doubtful += is_suspect
            state.classes.append(label)
            del state.classes[:-_CLASS_MEMORY]
            if not state.alarm and state.wealth >= self._alarm_level and self.is_excused():
                state.wealth = 1
            # The ratio can hover about that level, so an alarm stands until it falls below 1.
            suspicious = state.wealth >= (1 if state.alarm else self._alarm_level)
            state.alarm = standing_since(state.alarm, suspicious, state.queries)
            if raised := state.alarm == state.queries:
                share = state.run_suspect / state.run
                found = f"{share:.0%} of its last {state.run:,} distinct queries"
                alarms.append(
                    Alarm(state.queries, self.reason, self._statistic(), self.explain(found))
                )
                state.first_alarm = state.first_alarm or state.queries
            if raised or state.bets % _TRACE_EVERY == 0:
                extend_trace(state.trace, state.queries, self._statistic())
        return alarms

    def evidence(self) -> Evidence:
        state = self._state
        return Evidence(
            detector=self.kind,
            measure="Chance if honest (log₁₀)",
            queries=state.queries,
            threshold=-math.log10(self._alarm_level),
            statistic=self._statistic() if state.bets else None,
            alarmed=state.alarm is not None,
            first_alarm=state.first_alarm,
            trace=state.trace,
            counts={self.reason: state.doubtful, "repeats": state.queries - state.bets},
            log_odds=self.log_odds(),
        )

    def log_odds(self) -> float | None:
        return None

    def snapshot(self) -> bytes:
        return orjson.dumps(self._state)

    @property
    def nbytes(self) -> int:
        return 130 * len(self._recent) + 150 * len(self._state.trace) + 1024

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
