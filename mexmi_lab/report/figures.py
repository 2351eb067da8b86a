"""Numbers as text, for the page, the terminal and the CSV alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mexmi_lab.scoring.intervals import Interval

UNMEASURABLE = "too few to measure"
DETECTOR_NAMES = {"prada": "PRADA", "confidence": "the confidence detector"}


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    """A cell's second line, if it has one, is its interval or another aside."""


def percent(values: Sequence[float | None]) -> str:
    """The mean, and over several seeds their standard deviation."""
    known = [100 * value for value in values if value is not None]
    if not known:
        return "–"
    return f"{fmean(known):.1f}%" + (f" ± {stdev(known):.1f}" if len(known) > 1 else "")


def count(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def ranged(found: Interval | None, form: str = ".1%", absent: str = "–") -> str:
    if found is None:
        return absent
    value, low, high = (format(number, form) for number in (found.value, found.low, found.high))
    return value if low == high else f"{value}\n{low.rstrip('%')} to {high.rstrip('%')}"


def inline(found: Interval, form: str = ".1%") -> str:
    value, _, span = ranged(found, form).partition("\n")
    return f"{value} ({span})" if span else value
