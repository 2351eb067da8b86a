"""A strategy proposes the next queries. It sees the copy and the pool, never the connection."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from attacker_client.client.oracle import Answered, Queries
from shared.config import StrictModel
from shared.datasets.pool import Pool
from shared.learning.learner import Model
from shared.modalities import Inputs, Modality
from shared.protocols.answers import Floats, Indices

Similarity = Callable[[Inputs, Inputs], Floats]
"""The cosine of each pair of inputs, in the attacker's feature space."""


@dataclass(frozen=True)
class Knowledge:
    """What the attacker holds at the end of a round."""

    pool: Pool
    held: Answered
    copy: Model
    similarity: Similarity
    budget: int

    @cached_property
    def probabilities(self) -> Floats:
        """The copy's outputs on the whole pool."""
        return self.copy.probabilities(self.pool.inputs)

    @cached_property
    def unqueried(self) -> Indices:
        free = np.ones(len(self.pool), bool)
        free[self.held.rows] = False
        return np.flatnonzero(free)


class BaseStrategy(StrictModel, ABC):
    kind: str

    draws_on_pool: ClassVar[bool] = True
    needs_gradients: ClassVar[bool] = False
    first_queries: ClassVar[int | None] = None

    def makes_up(self, spec: Modality) -> bool:
        """Whether it can go on when the pool has run out."""
        return not self.draws_on_pool

    def first_rows(
        self, pool: Pool, similarity: Similarity, count: int, rng: np.random.Generator
    ) -> Indices:
        return rng.permutation(len(pool))[:count]

    def round_size(self, wanted: int, held: int, budget: int) -> int:
        return wanted

    @abstractmethod
    def propose(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Queries: ...


class Selector(BaseStrategy):
    """A strategy that sends pool rows unchanged."""

    @abstractmethod
    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        """Choose `count` distinct pool rows among `candidates`, which has at least that many."""

    def propose(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Queries:
        rows = self.select(knowledge, candidates, min(count, len(candidates)), rng)
        return Queries.from_pool(knowledge.pool, rows)
