"""Telling foreign rows from the victim's own kind, by where in the pool it is unsure."""

import numpy as np

from attacker_client.strategies.base import Knowledge
from shared.modalities import Inputs, TableSpec
from shared.protocols.answers import Floats

FOREIGN_WEIGHT = 0.1
MIN_SEPARATION = 0.75
"""One bell curve gives 0.64, and two distinct groups give nearly 1."""
MAX_ANSWERS = 1000


def relevance(knowledge: Knowledge, inputs: Inputs, rng: np.random.Generator) -> Floats:
    """A weight for each input. All are 1 unless the victim's confidence splits them in two."""
    task, held = knowledge.pool.task, knowledge.held
    # With two classes, or in a table, the unsure region is the boundary and is worth asking about.
    is_boundary = len(task.classes) == 2 or isinstance(task.inputs, TableSpec)
    if is_boundary or held.answers.are_labels_only or len(inputs) < 2:
        return np.ones(len(inputs), np.float32)
    rows = rng.permutation(len(held))[:MAX_ANSWERS]
    known, confidence = held.inputs[rows], held.answers.scores[rows, 0]
    gram = np.exp(knowledge.similarity(known, known) - 1) + np.eye(len(rows))
    coefficients = np.linalg.solve(gram, confidence - confidence.mean())
    expected = np.exp(knowledge.similarity(inputs, known) - 1) @ coefficients.astype(np.float32)
    threshold, separation = _best_split(expected)
    is_foreign = (expected <= threshold) & (separation > MIN_SEPARATION)
    return np.asarray(np.where(is_foreign, FOREIGN_WEIGHT, 1), np.float32)


def _best_split(values: Floats) -> tuple[float, float]:
    """Otsu's threshold, and the share of the variance that lies between its two sides."""
    ordered, below = np.sort(values).astype(np.float64), np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (len(values) - below))
    return ordered[between.argmax()], between.max() / max(ordered.var(), 1e-12)
