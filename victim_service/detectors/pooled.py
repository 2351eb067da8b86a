"""The test across keys, for an attack that is spread too thinly for any one key to alarm."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp

from victim_service.detectors.base import FALSE_ALARM_RATE

ATTACKING_SHARES = np.array([[0.9], [0.5], [0.1], [0.01]])
_ALARM_LEVEL = math.log(2 / FALSE_ALARM_RATE)
_NAMED = 20
_SUSPECT = math.log(3)


def suspects(log_odds: Mapping[int, float]) -> list[int]:
    """The keys that look worst, if together the keys are unlikely all to be honest.

    The likelihood ratio supposes that each key attacks with one of the `ATTACKING_SHARES` as its
    chance. It is a product of independent supermartingales, so the false-alarm bound is that of
    one key. Each key's ratio is capped, so that one plain attacker casts no suspicion on the rest.
    """
    odds = np.exp(np.minimum(np.fromiter(log_odds.values(), float), _ALARM_LEVEL / 2))
    log_ratios = np.log1p(ATTACKING_SHARES * (odds - 1)).sum(axis=1)
    if logsumexp(log_ratios) - math.log(len(log_ratios)) < _ALARM_LEVEL:
        return []
    return [key for key, value in log_odds.items() if value >= _SUSPECT]


def explain_group(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    return (
        f"Together, {', '.join(map(repr, names[:_NAMED]))}{more} got more unsure answers than "
        "honest keys would, as when a thief spreads its queries over many keys. Honest keys can "
        "land in such a group, so act on none for this alone."
    )
