"""From someone else's outputs to class probabilities."""

import numpy as np
from scipy.special import expit, softmax

from shared.protocols.answers import Floats
from shared.protocols.io_spec import Outputs


def as_probabilities(values: Floats, given: Outputs | None) -> Floats:
    if values.shape[1] == 1:  # One score stands for the second of two classes.
        second = expit(values) if given == "logits" else values
        return np.hstack([1 - second, second])
    return softmax(values, axis=1) if given == "logits" else values
