"""What membership attacks read: each model's confidence in each candidate's true class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import Reference
from attacker_client.audit.targets import TargetOutputs
from shared.learning.targets import decimals_of, imputed
from shared.protocols.answers import Answers, Floats, Indices

Scores = NDArray[Any]
Policy = Callable[[Floats, Callable[[], list[bytes]]], Answers]
"""A defence: from probabilities, and a way to get a seed for each row, to answers."""


def true_logit(probabilities: Floats, labels: Indices) -> Scores:
    """Summing the other classes keeps the precision that 1 − p would lose."""
    is_true = np.arange(probabilities.shape[1]) == labels[:, None]
    others = np.where(is_true, 0, probabilities).sum(axis=1, dtype=np.float64)
    return np.asarray(np.log((probabilities[is_true] + 1e-9) / (others + 1e-9)))


@dataclass(frozen=True)
class AttackInputs:
    """All that an attack may read."""

    audit_set: AuditSet
    target_outputs: TargetOutputs
    references: Sequence[Reference]
    policy: Policy | None = None
    """The defence under test, where it is known."""

    @property
    def labels(self) -> Indices:
        return self.audit_set.labels

    @property
    def answers(self) -> Answers:
        return self.target_outputs.views[0]

    @property
    def classes(self) -> int:
        return len(self.audit_set.task.classes)

    @cached_property
    def decimals(self) -> int:
        return decimals_of(self.answers)

    @cached_property
    def inside(self) -> NDArray[np.bool_]:
        """`[references, candidates]`."""
        return np.array([reference.inside for reference in self.references])

    def as_served(self, reference: int, view: int = 0) -> Answers:
        """Through the defence, or else cut down as the target's answers were seen to be."""
        probabilities, seen = self.references[reference].views[view], self.answers
        if self.policy is None:
            width = seen.labels.shape[1]
            return Answers.served(probabilities, width, self.decimals, seen.are_labels_only)
        rows = range(len(probabilities))
        return self.policy(
            probabilities, lambda: [f"{reference} {view} {r}".encode() for r in rows]
        )

    @cached_property
    def target(self) -> Scores:
        """`[logit and correctness, views, candidates]`."""
        return self._signals(self.target_outputs.views)

    @cached_property
    def served(self) -> Scores:
        """The same for each reference."""
        views = range(len(self.target_outputs.views))
        return np.array(
            [
                self._signals([self.as_served(reference, view) for view in views])
                for reference in range(len(self.references))
            ]
        )

    @cached_property
    def undefended(self) -> Scores:
        """`[references, candidates]`: the logit, as a mean over the views."""
        logits = [[true_logit(view, self.labels) for view in r.views] for r in self.references]
        return np.asarray(np.mean(logits, axis=1))

    def _signals(self, views: Sequence[Answers]) -> Scores:
        scores = (imputed(answers, self.classes, self.decimals) for answers in views)
        logits = [true_logit(each, self.labels) for each in scores]
        return np.array([logits, [answers.labels[:, 0] == self.labels for answers in views]])
