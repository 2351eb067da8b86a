"""A detector is a fold over one key's queries. It gives evidence and enforces nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from shared.config import StrictModel
from shared.modalities import Features
from shared.protocols.answers import Floats

FALSE_ALARM_RATE = 0.0025
TRACE_POINTS = 400
REPEAT_ALARM_AFTER = 1000
"""Queries after which a lasting alarm is raised again, so that an unblocked key is still judged."""


@dataclass(frozen=True)
class Alarm:
    """The moment at which a key turned suspicious. `query` counts the key's queries from 1."""

    query: int
    reason: str
    value: float
    detail: str | None = None
    """What it means, for the operator, with this key's figure beside honest clients'."""


class Evidence(StrictModel):
    detector: str
    measure: str
    """What the statistic is, in a few words. It alarms below the threshold."""
    queries: int
    threshold: float
    statistic: float | None
    """The latest test's result; None until there are enough queries for one."""
    alarmed: bool
    first_alarm: int | None
    trace: list[tuple[int, float]]
    counts: dict[str, int] = {}  # noqa: RUF012
    histogram_edges: tuple[float, ...] = ()
    histogram_counts: tuple[int, ...] = ()
    log_odds: float | None = None
    """Log-likelihood ratio of attack against honest traffic, for the test across keys."""

    def suspicion_at(self, statistic: float | None) -> float:
        """0 for a statistic that could not look more honest, and 1 at the threshold."""
        ideal = 1 if self.threshold > 0 else 0
        if statistic is None or self.threshold >= ideal:
            return 0
        return max((ideal - statistic) / (ideal - self.threshold), 0)

    @property
    def suspicion(self) -> float:
        """At least 1 during an alarm, and otherwise less."""
        now = self.suspicion_at(self.statistic)
        return max(now, 1) if self.alarmed else min(now, 0.99)


class Detector(Protocol):
    """Results depend on the order of the queries and never on how they are batched."""

    def observe(self, features: Features, raw_scores: Floats) -> list[Alarm]: ...

    def evidence(self) -> Evidence: ...

    def snapshot(self) -> bytes: ...

    @property
    def nbytes(self) -> int: ...


class BaseDetectorSettings(StrictModel, ABC):
    kind: str

    def calibrated(self, victim: Path) -> Self | None:
        """Fill in what depends on the victim. None if its folder lacks what the detector needs."""
        return self

    @abstractmethod
    def start(self, skipped: int = 0) -> Detector:
        """Watch a key from after its first `skipped` queries."""

    @abstractmethod
    def resume(self, snapshot: bytes) -> Detector: ...


def standing_since(since: int | None, suspicious: bool, query: int) -> int | None:
    """When the current alarm was last raised. It is `query` if one is to be raised now."""
    if not suspicious:
        return None
    return query if since is None or query - since >= REPEAT_ALARM_AFTER else since


def extend_trace(trace: list[tuple[int, float]], query: int, value: float) -> None:
    """Add a point. A long trace keeps the lowest point of each stretch, so no dip is lost."""
    trace.append((query, value))
    if len(trace) > TRACE_POINTS:
        stretch = query // (TRACE_POINTS // 2) + 1
        highest_first = sorted(trace, key=lambda point: -point[1])
        trace[:] = sorted({point[0] // stretch: point for point in highest_first}.values())
