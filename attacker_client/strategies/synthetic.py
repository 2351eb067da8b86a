"""Attacks that make their own queries by nudging held ones: those that PRADA was built to catch.

Each round derives one new input from every held one, so the rounds double in size.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from attacker_client.client.oracle import Queries
from attacker_client.strategies.base import BaseStrategy, Knowledge
from shared.learning.gradients import step_away
from shared.learning.network_model import network_of
from shared.protocols.answers import Indices


class _Nudging(BaseStrategy):
    size: float

    draws_on_pool: ClassVar[bool] = False
    needs_gradients: ClassVar[bool] = True

    def _towards(self, knowledge: Knowledge, labels: Indices) -> Queries:
        spec = knowledge.pool.task.inputs
        return Queries.made_up(
            step_away(network_of(knowledge.copy), spec, knowledge.held.inputs, labels, -self.size)
        )


class JbDA(_Nudging):
    """Jacobian-based data augmentation (Papernot et al. 2017): towards the victim's label."""

    kind: Literal["jbda"] = "jbda"
    size: float = Field(0.1, gt=0, le=1)

    def propose(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Queries:
        return self._towards(knowledge, knowledge.held.answers.labels[:, 0].astype(np.int64))


class TRnd(_Nudging):
    """T-RND (Juuti et al. 2019): towards a random other class."""

    kind: Literal["t-rnd"] = "t-rnd"
    size: float = Field(0.25, gt=0, le=1)

    def propose(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Queries:
        labels, classes = knowledge.held.answers.labels[:, 0], len(knowledge.pool.task.classes)
        return self._towards(knowledge, (labels + rng.integers(1, classes, len(labels))) % classes)
