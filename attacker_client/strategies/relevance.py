"""Telling foreign rows from the victim's own kind. Coverage and margins would both favour them."""

import numpy as np
from numpy.typing import NDArray

from attacker_client.strategies.base import Knowledge, Similarity
from attacker_client.strategies.regression import MAX_FITTED, Regression, contrast
from shared.datasets.pool import Pool
from shared.learning.ranking import highest
from shared.modalities import Inputs, TableSpec
from shared.protocols.answers import Floats, Indices

FOREIGN_WEIGHT = 0.1
MIN_SEPARATION = 0.75
"""One bell curve gives 0.64, and two distinct groups give nearly 1."""
OUTSIDERS_COMPARED = 300
OUTSIDERS_PASSED = 0.05
LANDMARKS = 300


def rows_compared(pool: Pool) -> list[Inputs]:
    """All that an attack needs the features of: the pool, then any outsiders."""
    if pool.outsiders is None:
        return [pool.inputs]
    return [pool.inputs, pool.outsiders[:OUTSIDERS_COMPARED]]


def unlike_outsiders(
    pool: Pool, rows: Indices, similarity: Similarity, at_least: int, rng: np.random.Generator
) -> Indices:
    """Those of the shuffled `rows` that it can tell from the declared outsiders, in their order.

    If it can tell few of them, all are kept.
    """
    if pool.outsiders is None or len(rows) <= at_least:
        return rows
    scores, outside = contrast(similarity, pool.inputs[rows], pool.outsiders[:OUTSIDERS_COMPARED])
    passed = int((scores > np.quantile(outside, 1 - OUTSIDERS_PASSED)).sum())
    if passed < 2 * OUTSIDERS_PASSED * len(rows):
        return rows
    return rows[np.sort(highest(scores, max(passed, at_least), rng))]


def relevance(knowledge: Knowledge, inputs: Inputs, rng: np.random.Generator) -> Floats:
    """A weight for each input. All are 1 unless the victim's confidence splits them in two."""
    task, held = knowledge.pool.task, knowledge.held
    # With two classes, or in a table, the unsure region is the boundary and is worth asking about.
    is_boundary = len(task.classes) == 2 or isinstance(task.inputs, TableSpec)
    if is_boundary or held.answers.are_labels_only or len(inputs) < 2:
        return np.ones(len(inputs), np.float32)
    rows = rng.permutation(len(held))[:MAX_FITTED]
    known, confidence = held.inputs[rows], held.answers.scores[rows, 0]
    expected = Regression(knowledge.similarity, known, confidence).predict(inputs)
    threshold, separation = _best_split(expected)
    is_foreign = (expected <= threshold) & (separation > MIN_SEPARATION)
    return np.asarray(np.where(is_foreign, FOREIGN_WEIGHT, 1), np.float32)


def two_groups(inputs: Inputs, similarity: Similarity) -> NDArray[np.bool_]:
    """The sides of the shuffled inputs' widest split, which foreign rows tend to have one of."""
    if len(inputs) < 2:
        return np.zeros(len(inputs), bool)
    near = similarity(inputs, inputs[:LANDMARKS])
    near -= near.mean(axis=0)
    along = near @ np.linalg.eigh(near.T @ near).eigenvectors[:, -1]
    return np.asarray(along > _best_split(along)[0])


def _best_split(values: Floats) -> tuple[float, float]:
    """Otsu's threshold, and the share of the variance that lies between its two sides."""
    ordered, below = np.sort(values).astype(np.float64), np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (len(values) - below))
    return ordered[between.argmax()], between.max() / max(ordered.var(), 1e-12)
