"""The baseline that every other strategy has to beat."""

from typing import Literal

import numpy as np

from attacker_client.strategies.base import Knowledge, Selector
from shared.protocols.answers import Indices


class Random(Selector):
    kind: Literal["random"] = "random"

    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        return rng.choice(candidates, count, replace=False)
