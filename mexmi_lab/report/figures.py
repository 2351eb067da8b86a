"""Numbers as text, for the page, the terminal and the CSV alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.results import Condition

UNMEASURABLE = "too few to measure"
DETECTOR_NAMES = {
    "prada": "PRADA",
    "confidence": "the confidence detector",
    "unfamiliar": "the detector of made-up rows",
}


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
    return shown(fmean(known) / 100) + (f" ± {stdev(known):.1f}" if len(known) > 1 else "")


def count(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def shown(number: float, form: str = ".1%") -> str:
    """A share gets more digits where it would otherwise read as none or as all."""
    if form.endswith("%") and 0 < abs(number) < 1:
        for digits in range(int(form[-2]), 5):
            if 0 < round(100 * abs(number), digits) < 100:
                return format(number, f"{form[:-2]}{digits}%")
    return format(number, form)


def exact(share: float) -> str:
    """For a limit or target that the user chose."""
    return f"{100 * share:g}%"


def money(amount: float, currency: str | None) -> str:
    digits = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"{amount:,.{digits}f} {currency or 'price units'}"


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def in_seeds(count: int, seeds: int) -> str:
    """Nothing if it held in all of them."""
    return "" if count >= seeds else f" in {count} of {seeds} seeds"


def label(condition: Condition) -> str:
    return f"{condition.name} (incomplete)" if condition.missing else condition.name


def ranged(found: Interval | None, form: str = ".1%", absent: str = "–") -> str:
    if found is None:
        return absent
    value, low, high = (shown(number, form) for number in (found.value, found.low, found.high))
    return value if low == high else f"{value}\n{low.rstrip('%')} to {high.rstrip('%')}"


def inline(found: Interval, form: str = ".1%") -> str:
    value, _, span = ranged(found, form).partition("\n")
    return f"{value} ({span})" if span else value
