"""Kernel ridge regression of one number, over any similarity."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacker_client.strategies.base import Similarity
from shared.modalities import Inputs
from shared.models.runtimes.base import in_chunks
from shared.protocols.answers import Floats

MAX_FITTED = 1000
_ROWS_AT_ONCE = 10_000


class Regression:
    """Predictions leave out the mean of the values."""

    def __init__(self, similarity: Similarity, known: Inputs, values: NDArray[Any]) -> None:
        self._similarity, self._known = similarity, known
        centred = values - values.mean()
        inverse = np.linalg.inv(self._kernel(known) + np.eye(len(known)))
        self._coefficients = (inverse @ centred).astype(np.float32)
        self.held_out = (centred - self._coefficients / inverse.diagonal()).astype(np.float32)
        """Each known row, as predicted without it."""

    def predict(self, inputs: Inputs) -> Floats:
        return np.asarray(self._kernel(inputs) @ self._coefficients)

    def _kernel(self, inputs: Inputs) -> Floats:
        return np.exp(self._similarity(inputs, self._known) - 1)


def contrast(similarity: Similarity, inputs: Inputs, outsiders: Inputs) -> tuple[Floats, Floats]:
    """Scores for the shuffled inputs and for the outsiders: higher is less like the outsiders.

    No row's score comes from a fit that included it.
    """
    known = np.concatenate([inputs[:MAX_FITTED], outsiders])
    fitted = len(known) - len(outsiders)
    regression = Regression(similarity, known, np.arange(len(known)) < fitted)
    scores = in_chunks(regression.predict, inputs, _ROWS_AT_ONCE)
    scores[:fitted] = regression.held_out[:fitted]
    return scores, regression.held_out[fitted:]
