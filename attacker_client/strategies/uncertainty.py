"""Ask about what the copy is least sure of."""

from typing import Literal

import numpy as np
from scipy.special import entr

from attacker_client.strategies.base import Knowledge, Selector
from shared.learning.ranking import highest
from shared.protocols.answers import Indices


class Entropy(Selector):
    kind: Literal["entropy"] = "entropy"

    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        entropy = entr(knowledge.probabilities[candidates]).sum(axis=1)
        return candidates[highest(entropy, count, rng)]


class Margin(Selector):
    """The smallest lead of the best class over the second."""

    kind: Literal["margin"] = "margin"

    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        best_two = np.partition(knowledge.probabilities[candidates], -2, axis=1)[:, -2:]
        return candidates[highest(best_two[:, 0] - best_two[:, 1], count, rng)]
