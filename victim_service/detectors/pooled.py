"""The view across keys, for an attack that is spread too thinly for any one key to alarm."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from victim_service.detectors.base import FALSE_ALARM_RATE

ATTACKING_SHARES = np.array([[0.9], [0.5], [0.1], [0.01]])
_GOAL = math.log(2 / FALSE_ALARM_RATE)
_SUSPECT = math.log(3)


def suspects(log_odds: Mapping[int, float]) -> list[int]:
    """The keys that look worst, if together the keys are unlikely all to be honest.

    Betting a share of the stake on each key multiplies independent supermartingales, so the
    false-alarm bound is that of one key. A key's winnings are capped well short of the goal, so
    that one plain attacker casts no suspicion on the rest.
    """
    odds = np.exp(np.minimum(np.fromiter(log_odds.values(), float), _GOAL / 2))
    wealth = np.log1p(ATTACKING_SHARES * (odds - 1)).sum(axis=1)
    if logsumexp(wealth) - math.log(len(wealth)) < _GOAL:
        return []
    return [key for key, value in log_odds.items() if value >= _SUSPECT]
