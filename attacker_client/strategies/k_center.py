"""Greedy k-center: ask where the copy's outputs are furthest from any already asked about."""

from typing import Literal

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

from attacker_client.strategies.base import Knowledge, Selector
from shared.protocols.answers import Indices


class KCenter(Selector):
    kind: Literal["k-center"] = "k-center"

    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        points, centres = (knowledge.probabilities[r] for r in (candidates, knowledge.held.rows))
        # One squared distance for each candidate, never a matrix of them.
        nearest = pairwise_distances_argmin_min(points, centres)[1] ** 2
        norms, columns = np.square(points).sum(axis=1), np.ascontiguousarray(points.T)
        chosen = np.empty(count, np.int64)
        for turn in range(count):
            furthest = chosen[turn] = nearest.argmax()
            squared = (-2 * points[furthest]) @ columns
            squared += norms
            squared += norms[furthest]
            np.minimum(nearest, squared, out=nearest)
            nearest[furthest] = -np.inf
        return candidates[chosen]
