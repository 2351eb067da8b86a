"""Picking the highest scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared.errors import MexmiError
from shared.protocols.answers import Indices


def highest(scores: NDArray[Any], count: int, rng: np.random.Generator) -> Indices:
    """Positions of the `count` highest scores, best first, in time linear in the scores.

    Rounded and saturated scores tie often; chance decides those, not the order of the rows.
    """
    if np.isnan(scores).any():
        raise MexmiError("The copy gave scores that are not numbers.")
    order = rng.permutation(len(scores))
    if count < len(order):
        order = order[np.argpartition(-scores[order], count)[:count]]
    return order[np.argsort(-scores[order], kind="stable")]
