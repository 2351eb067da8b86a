"""How far a suspect leans the way of a key's secret signs, as bets that cannot win by chance.

Each query's stake is fixed by the suspect's answer, the clean scores and earlier queries, never by
that query's signs. If the suspect never saw the key's answers, each sign is a fair coin to it, so
the product of exp(stake × sign) / cosh(stake) has a mean of one, whatever else the suspect was
trained on and however the key chose its queries. By Markov's inequality it reaches 1/α with
probability at most α.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp

from mexmi_lab.tracing.marked_log import Marked
from shared.protocols.answers import Floats

SIGN_STAKES = np.array([0, 0.04, 0.1, 0.25, 0.6, 1.5])
COIN_STAKES = np.array([0, 0.15, 0.4, 0.9, 2])
FAINTEST = 5e-4
"""A lower score is rounded away, in most answers."""
_FULL_WEIGHT = 0.01
_PRIOR_ROWS = 5
_LARGEST_RESIDUAL = 1.5

Wealth = NDArray[np.float64]
"""The logarithm of the winnings, for each pair of stakes."""


def wealth_of(marked: Marked, suspect: Floats) -> Wealth:
    """`suspect` has its scores for `marked.classes`, and zeros where it gave no answer."""
    sided = np.sign(suspect[:, 0] - suspect[:, 1])
    on_signs = _winnings(SIGN_STAKES, leanings_of(marked.clean, suspect), marked.signs)
    return np.add.outer(on_signs, _winnings(COIN_STAKES, sided, marked.coins)).ravel()


def _winnings(stakes: NDArray[Any], leanings: NDArray[Any], signs: NDArray[np.int8]) -> Wealth:
    bets = stakes[:, None] * leanings[signs != 0]
    return np.asarray((bets * signs[signs != 0] - np.log(np.cosh(bets))).sum(axis=1))


def leanings_of(clean: Floats, suspect: Floats) -> NDArray[np.float64]:
    """A label alone leans too: towards its class and away from the clean label, if they differ."""
    shown = (suspect > 0).astype(float)
    is_label = shown.sum(axis=1, keepdims=True) == 1
    shown[:, 0] -= 1
    return np.where(is_label, shown, _residuals(clean, suspect))


def _residuals(clean: Floats, suspect: Floats) -> NDArray[np.float64]:
    """The suspect's logits, less what the clean ones predict by the fit to earlier rows."""
    weights = np.sqrt(np.minimum(clean / _FULL_WEIGHT, 1)) * (clean > FAINTEST) * (suspect > 0)
    # One score alone has nothing to be compared with.
    weights[np.count_nonzero(weights, axis=1) < 2] = 0

    def centred(scores: Floats) -> NDArray[np.float64]:
        logits = np.log(scores.astype(float) + 1e-30)
        mean = (weights * logits).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-30)
        return np.asarray(weights * (logits - mean[:, None]))

    def before(values: NDArray[Any], prior: float) -> NDArray[np.float64]:
        return np.asarray(np.cumsum(np.r_[_PRIOR_ROWS * prior, values.sum(axis=1)])[:-1, None])

    x, y = centred(clean), centred(suspect)
    residuals = y - x * before(x * y, 1) / before(x * x, 1)
    scale = before(np.abs(residuals), 0.3) / before(weights, 1)
    return np.asarray(np.clip(residuals / scale, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL))


def log_evidence(wealth: Wealth) -> float:
    """Of the mean over the stakes, which is still a fair bet."""
    return float(logsumexp(wealth) - math.log(len(wealth)))


@dataclass(frozen=True)
class Accusations:
    """Half of the false-accusation rate is for single keys, and half for groups."""

    keys: list[int]
    group: list[int]
    group_log_chance: float


def log_chance(wealth: Wealth, among: int) -> float:
    """A bound on the chance that any of so many innocent keys would look this guilty."""
    return min(math.log(2 * among) - log_evidence(wealth), 0)


def accuse(wealths: Mapping[int, Wealth], among: int, rate: float) -> Accusations:
    named = [key for key, wealth in wealths.items() if log_chance(wealth, among) <= math.log(rate)]
    rest = [key for key in wealths if key not in named]
    if len(rest) < 2:
        return Accusations(named, [], 0)
    table = np.array([wealths[key] for key in rest])
    order, sizes = np.argsort(-table, axis=0), np.arange(2, len(rest) + 1)
    totals = np.take_along_axis(table, order, axis=0).cumsum(axis=0)[1:]
    # Over all groups and stakes, these shares of the rate sum to one half.
    groups = gammaln(among + 1) - gammaln(sizes + 1) - gammaln(among - sizes + 1)
    chances = (groups + np.log(2 * table.shape[1] * sizes * (sizes - 1)))[:, None] - totals
    size, stake = np.unravel_index(chances.argmin(), chances.shape)
    if (least := float(chances.min())) > math.log(rate):
        return Accusations(named, [], min(least, 0))
    return Accusations(named, sorted(rest[at] for at in order[: sizes[size], stake]), least)
