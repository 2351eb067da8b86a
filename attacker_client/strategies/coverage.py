"""First cover the pool in feature space, then spread over the copy's smallest margins."""

import heapq
import math
from typing import ClassVar, Literal

import numpy as np

from attacker_client.client.oracle import Queries
from attacker_client.strategies.base import BaseStrategy, Knowledge, Similarity
from attacker_client.strategies.relevance import relevance, two_groups, unlike_outsiders
from shared.datasets.pool import Pool
from shared.learning.ranking import highest
from shared.modalities import Inputs, Modality, TableSpec
from shared.models.runtimes.blend import logits_of
from shared.protocols.answers import Floats, Indices

COVERED_ROWS = 3000
"""A sample of this size stands for the pool, so that time does not grow with it."""
MARGIN_ROUNDS = 3
SHORTLIST_ROUNDS = 6
MAX_SCORED = 20_000


class Coverage(BaseStrategy):
    kind: Literal["coverage"] = "coverage"

    first_queries: ClassVar[int | None] = 25

    def makes_up(self, spec: Modality) -> bool:
        return isinstance(spec, TableSpec)

    def first_rows(
        self, pool: Pool, similarity: Similarity, count: int, rng: np.random.Generator
    ) -> Indices:
        rows = _sample(pool, np.arange(len(pool)), similarity, COVERED_ROWS, count, rng)
        weights = np.ones(len(rows), np.float32)
        return rows[cover(pool.inputs[rows], weights, pool.inputs[:0], similarity, count)]

    def round_size(self, wanted: int, held: int, budget: int) -> int:
        half = budget // 2
        return min(
            wanted, half - held if held < half else math.ceil((budget - half) / MARGIN_ROUNDS)
        )

    def propose(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Queries:
        pool, held = knowledge.pool, knowledge.held
        is_covering = len(held) < knowledge.budget // 2
        size = COVERED_ROWS if is_covering else MAX_SCORED
        if len(rows := _sample(pool, candidates, knowledge.similarity, size, count, rng)):
            inputs = pool.inputs[rows]
        else:
            inputs = crossed(pool.inputs, max(pool.affordable(size), 2 * count), rng)
        weights = relevance(knowledge, inputs, rng)
        parts = []
        for group, wanted in _quotas(knowledge, inputs, weights, count):
            if not is_covering:
                group = group[_hardest(knowledge, inputs[group], weights[group], wanted, rng)]
            best = cover(inputs[group], weights[group], held.inputs, knowledge.similarity, wanted)
            parts.append(group[best])
        chosen = np.concatenate(parts)
        return (
            Queries.from_pool(pool, rows[chosen]) if len(rows) else Queries.made_up(inputs[chosen])
        )


def _sample(
    pool: Pool,
    candidates: Indices,
    similarity: Similarity,
    size: int,
    count: int,
    rng: np.random.Generator,
) -> Indices:
    """Up to `size` shuffled rows to choose `count` from."""
    rows = rng.permutation(candidates)[: max(pool.affordable(MAX_SCORED), 2 * count)]
    kept = unlike_outsiders(pool, rows, similarity, count, rng)
    return kept[: max(pool.affordable(size), 2 * count)]


def _quotas(
    knowledge: Knowledge, inputs: Inputs, weights: Floats, count: int
) -> list[tuple[Indices, int]]:
    """Groups of the inputs, each with how many to choose from it."""
    if weights.min() < 1 or isinstance(knowledge.pool.task.inputs, TableSpec):
        return [(np.arange(len(inputs)), count)]
    # Either side may be the foreign one, so each gets the share that chance would give it.
    sides = two_groups(inputs, knowledge.similarity)
    share = round(count * sides.mean())
    quotas = (np.flatnonzero(sides), share), (np.flatnonzero(~sides), count - share)
    return [(group, wanted) for group, wanted in quotas if wanted]


def _hardest(
    knowledge: Knowledge, inputs: Inputs, weights: Floats, count: int, rng: np.random.Generator
) -> Indices:
    """A shuffled shortlist to choose `count` from."""
    doubt = -_margins(knowledge.copy.probabilities(inputs)) / weights
    length = min(SHORTLIST_ROUNDS * count, max(COVERED_ROWS, 2 * count))
    return rng.permutation(highest(doubt, length, rng))


def cover(
    inputs: Inputs, weights: Floats, held: Inputs, similarity: Similarity, count: int
) -> Indices:
    """Greedy facility location: each choice most raises the rows' similarity to a chosen row."""
    covered, weights = inputs[:COVERED_ROWS], weights[:COVERED_ROWS]
    near = similarity(inputs, covered)
    best = similarity(held, covered).max(axis=0) if len(held) else np.zeros(len(covered), "f")
    # A gain can only fall, so most rows need not be looked at again.
    queue = [(-gain, row) for row, gain in enumerate(np.maximum(near - best, 0) @ weights)]
    heapq.heapify(queue)
    chosen: list[int] = []
    while queue and len(chosen) < count:
        _, row = heapq.heappop(queue)
        gain = np.maximum(near[row] - best, 0) @ weights
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            chosen.append(row)
            best = np.maximum(best, near[row])
    return np.array(chosen, np.int64)


def crossed(rows: Inputs, count: int, rng: np.random.Generator) -> Inputs:
    """Table rows that each take about a third of their cells from other rows."""
    parents = rng.integers(len(rows), size=(count, 1))
    donors = rng.integers(len(rows), size=(count, rows.shape[1]))
    sources = np.where(rng.random(donors.shape) < 1 / 3, donors, parents)
    return np.asarray(rows[sources, np.arange(rows.shape[1])])


def _margins(probabilities: Floats) -> Floats:
    """With many classes, as a share of the top logit: odd inputs have small logits all round."""
    second, first = np.sort(logits_of(probabilities), axis=1)[:, -2:].T
    return np.asarray((first - second) / (first + 1e-6 if probabilities.shape[1] > 2 else 1))
