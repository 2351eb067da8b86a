"""A scorer guesses from a model's outputs which inputs the victim was trained on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from attacker_client.client.oracle import Answered
from attacker_client.strategies import Knowledge
from shared.config import StrictModel
from shared.datasets.pool import Pool
from shared.learning.learner import Learner
from shared.learning.ranking import highest
from shared.protocols.answers import Answers, Floats, Indices


@dataclass(frozen=True)
class MembershipVerdicts:
    """Higher scores mean more likely a member."""

    scores: Floats
    is_member: NDArray[np.bool_]

    def members_among(self, rows: Indices, at_least: int, rng: np.random.Generator) -> Indices:
        """The inferred members among `rows`, topped up with the next best."""
        members = rows[self.is_member[rows]]
        if len(members) >= at_least:
            return members
        return rows[highest(self.scores[rows], at_least, rng)]

    def members_by_class(
        self, knowledge: Knowledge, at_least: int, rng: np.random.Generator
    ) -> Indices:
        """Unqueried members, with each predicted class topped up to its share of `at_least`."""
        rows, classes = knowledge.unqueried, len(knowledge.pool.task.classes)
        predicted = knowledge.probabilities.argmax(axis=1)[rows]
        share = -(-at_least // classes)
        return np.concatenate(
            [self.members_among(rows[predicted == label], share, rng) for label in range(classes)]
        )


@dataclass(frozen=True)
class ScorerContext:
    """What a scorer may be built from, once the first queries are answered."""

    pool: Pool
    initial: Answered
    outsider_answers: Answers
    learner: Learner
    """For a shadow."""
    seed: int
    donor: Path | None = None
    """Weights of a network trained on other data."""
    is_filter: bool = True
    """Whether the copy's verdicts steer the attack, or are only written down."""
    as_published: bool = True
    """Whether the Pre-Filter must keep to the paper's score."""


class FittedScorer(ABC):
    @abstractmethod
    def of_victim(self, answers: Answers) -> MembershipVerdicts:
        """Judge queried inputs by the victim's answers (the Post-Filter)."""

    @abstractmethod
    def of_copy(self, knowledge: Knowledge) -> MembershipVerdicts:
        """Judge the whole pool by the copy's outputs, at no cost in queries."""

    def for_shortlist(self, knowledge: Knowledge) -> MembershipVerdicts:
        """The Pre-Filter's verdicts, before its shortlist is topped up."""
        return self.of_copy(knowledge)

    @abstractmethod
    def shortlist(self, knowledge: Knowledge, step: int, rng: np.random.Generator) -> Indices:
        """Unqueried rows worth selecting from (the Pre-Filter)."""


class BaseScorer(StrictModel, ABC):
    kind: str

    @property
    def needs_network(self) -> bool:
        return False

    @property
    def needs_donor(self) -> bool:
        return False

    def paid_queries(self, budget: int) -> int:
        """How many outsiders it must ask the victim about before it can judge answers."""
        return 0

    @abstractmethod
    def build(self, context: ScorerContext) -> FittedScorer: ...
