"""A detector is a fold over one key's queries. It gives evidence and enforces nothing."""

from dataclasses import dataclass
from typing import Protocol

from shared.answers import Floats
from shared.config import StrictModel
from shared.modalities import Features

TRACE_POINTS = 400
REPEAT_ALARM_AFTER = 1000
"""Queries after which a lasting alarm is raised again, so that an unblocked key is still judged."""


@dataclass(frozen=True)
class Alarm:
    """The moment at which a key turned suspicious. `query` counts the key's queries from 1."""

    query: int
    reason: str
    value: float


class Evidence(StrictModel):
    detector: str
    queries: int
    repeats: int
    stored: int
    threshold: float
    statistic: float | None
    """The latest test's result; None until there are enough queries for one."""
    alarmed: bool
    first_alarm: int | None
    trace: list[tuple[int, float]]
    histogram_edges: list[float]
    histogram_counts: list[int]


class Detector(Protocol):
    """Results depend on the order of the queries and never on how they are batched."""

    def observe(self, features: Features, raw_scores: Floats) -> list[Alarm]: ...

    def evidence(self) -> Evidence: ...

    def snapshot(self) -> bytes: ...

    @property
    def nbytes(self) -> int: ...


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
