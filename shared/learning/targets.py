"""From an API's answers to the class distributions that a model is trained on."""

import numpy as np

from shared.protocols.answers import Answers, Floats

MAX_DECIMALS = 7
DECAY = 0.4
"""What a class that rounds to zero is taken to score, as a share of the one ranked above it."""


def targets_from(
    answers: Answers, classes: int, temperature: float | None = None, smoothing: float = 0
) -> Floats:
    """Rows that sum to one. With a temperature, hidden and rounded scores are imputed first."""
    answers = answers.completed(classes)
    if temperature is not None:
        targets = imputed(answers, classes, decimals_of(answers)) ** (1 / temperature)
    else:
        targets = answers.dense(classes)
        # Rounding can leave nothing but the order of the labels.
        blank = np.flatnonzero(targets.sum(axis=1) == 0)
        targets[blank, answers.labels[blank, 0]] = 1
    targets = targets * (1 - smoothing) + smoothing / classes
    return np.asarray(targets / targets.sum(axis=1, keepdims=True), np.float32)


def decimals_of(answers: Answers) -> int:
    fits = (
        d
        for d in range(MAX_DECIMALS)
        if np.allclose(answers.scores.round(d), answers.scores, 0, 1e-7)
    )
    return next(fits, MAX_DECIMALS)


def imputed(answers: Answers, classes: int, decimals: int) -> Floats:
    """Probabilities over all classes that agree with the answers and are nowhere zero.

    A rounded score is read as an interval, and hidden classes lie below the last one shown.
    """
    answers = answers.completed(classes)
    half_step, shown = 0.5 * 10.0**-decimals, answers.scores.astype(np.float64)
    shown[:, 0] = np.maximum(shown[:, 0], half_step)
    for rank in range(1, shown.shape[1]):
        below = np.maximum(DECAY * np.minimum(shown[:, rank - 1], half_step), half_step / 100)
        shown[:, rank] = np.where(shown[:, rank] > 0, shown[:, rank], below)
    last, hidden = shown[:, -1:], max(classes - shown.shape[1], 1)
    left_over = np.maximum(1 - answers.scores.sum(axis=1, keepdims=True), 0)
    floor = np.minimum(last, half_step) * min(DECAY**2, 1 / hidden)
    full = np.repeat(np.clip(left_over / hidden, floor, DECAY * last), classes, axis=1)
    # Last rank first, because a narrow answer among wider ones repeats its last label.
    for rank in reversed(range(shown.shape[1])):
        full[np.arange(len(full)), answers.labels[:, rank]] = shown[:, rank]
    return np.asarray(full / full.sum(axis=1, keepdims=True), np.float32)
