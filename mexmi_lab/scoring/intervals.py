"""Figures with 95% confidence intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from numpy.typing import NDArray
from scipy import stats

from shared.config import StrictModel

Z = 1.959964


class Interval(StrictModel):
    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float = 0) -> Interval:
        return cls(value=value, low=value - margin, high=value + margin)

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def is_chance(self) -> bool:
        """For a control's AUC, with a margin that luck exceeds once in a thousand audits."""
        return self.is_near(0.5, 1.7)

    @property
    def negated(self) -> Interval:
        return Interval(value=0 - self.value, low=0 - self.high, high=0 - self.low)

    def is_near(self, value: float, margins: float) -> bool:
        return abs(self.value - value) <= margins * self.margin

    def within(self, low: float, high: float) -> Interval:
        return Interval(value=self.value, low=max(self.low, low), high=min(self.high, high))


def proportion(hits: int, trials: int) -> Interval:
    """With Wilson's interval."""
    low, high = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    value = hits / trials
    return Interval(value=value, low=min(low, value), high=max(high, value))


def mean_of(values: NDArray[Any]) -> Interval:
    return Interval.around(float(values.mean()), Z * float(values.std()) / math.sqrt(len(values)))


def over_seeds(figures: Sequence[Interval]) -> Interval:
    """The mean. Student's interval over the seeds is widened by the figures' sampling error."""
    values, count = [figure.value for figure in figures], len(figures)
    between = stats.t.ppf(0.975, count - 1) * stdev(values) / math.sqrt(count) if count > 1 else 0
    below, above = fmean(f.value - f.low for f in figures), fmean(f.high - f.value for f in figures)
    mean = fmean(values)
    return Interval(
        value=mean, low=mean - math.hypot(between, below), high=mean + math.hypot(between, above)
    )


def total(first: Interval, second: Interval) -> Interval:
    """Of two independent figures."""
    value = first.value + second.value
    below = math.hypot(first.value - first.low, second.value - second.low)
    above = math.hypot(first.high - first.value, second.high - second.value)
    return Interval(value=value, low=value - below, high=value + above)


def difference(new: Interval | None, old: Interval | None) -> Interval | None:
    return new and old and total(new, old.negated)


def span(values: Sequence[float]) -> Interval:
    """The mean, with the range seen."""
    return Interval(value=fmean(values), low=min(values), high=max(values))
