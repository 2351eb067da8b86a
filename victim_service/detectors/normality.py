"""The Shapiro-Wilk statistic, with Royston's (1992) coefficients.

SciPy's works them out anew at each call, which took longer than all the rest of PRADA.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

_LARGEST = (-2.706056, 4.434685, -2.071190, -0.147981, 0.221157, 0)
_SECOND = (-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0)


def shapiro_wilk(values: NDArray[np.float64]) -> float:
    """For at least six values, not all equal."""
    ordered = np.sort(values)
    ordered -= ordered.mean()
    weights = _coefficients(len(ordered))
    spans = ordered[: -len(weights) - 1 : -1] - ordered[: len(weights)]
    return float((weights * spans).sum() ** 2 / np.square(ordered).sum())


@lru_cache(2048)
def _coefficients(count: int) -> NDArray[np.float64]:
    """Of the upper half, from the largest value down."""
    scores = -ndtri((np.arange(1, count // 2 + 1) - 0.375) / (count + 0.25))
    total = 2 * np.square(scores).sum()
    ends = scores[:2] / total**0.5 + [np.polyval(each, count**-0.5) for each in (_LARGEST, _SECOND)]
    rest = (total - 2 * np.square(scores[:2]).sum()) / (1 - 2 * np.square(ends).sum())
    return np.concatenate([ends, scores[2:] / rest**0.5])
