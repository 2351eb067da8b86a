from typing import Literal

from attacker_client.strategies import Selector


class LeastSure(Selector):
    """Asks about the rows whose top probability is lowest."""

    kind: Literal["least-sure"] = "least-sure"

    def select(self, knowledge, candidates, count, rng):
        return candidates[knowledge.probabilities[candidates].max(axis=1).argsort()[:count]]
