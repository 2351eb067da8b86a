"""Which of two models agrees with more of the same answers."""

import math

import numpy as np

from shared.protocols.answers import Answers, Floats


def lead_of(first: Floats, second: Floats, answers: Answers) -> tuple[float, float]:
    """How far the first one's agreement lies above the second's, and the standard error."""
    labels = answers.labels[:, 0]
    gains = (first.argmax(axis=1) == labels).astype(np.float64) - (second.argmax(axis=1) == labels)
    return float(gains.mean()), max(float(gains.std()), 1e-9) / math.sqrt(len(gains))
