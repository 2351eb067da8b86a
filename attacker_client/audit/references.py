"""Reference models: trained like the victim, on complementary halves of the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from attacker_client.audit.audit_set import AuditSet
from shared.files import content_key, read_array, write_array
from shared.learning.learner import Examples, Learner
from shared.learning.training_job import TrainingJob
from shared.models.bundle import Bundle
from shared.protocols.answers import Floats
from shared.randomness import stream


@dataclass(frozen=True)
class Reference:
    inside: NDArray[np.bool_]
    """Which candidates it was trained on."""
    views: list[Floats]
    """Its probabilities on each of the audit set's views."""


def halves(audit_set: AuditSet, pairs: Sequence[int]) -> list[NDArray[np.bool_]]:
    orders = (stream(pair, "halves").permutation(audit_set.candidates) % 2 for pair in pairs)
    return [order == side for order in orders for side in (0, 1)]


@dataclass(frozen=True)
class ReferenceJob:
    """One reference. Its model is kept in `models` and its outputs in `outputs`, by content."""

    audit_set: AuditSet
    inside: NDArray[np.bool_]
    learner: Learner
    models: Path
    outputs: Path

    @cached_property
    def _job(self) -> TrainingJob:
        audit_set, rows = self.audit_set, np.flatnonzero(self.inside)
        # Each model needs a seed of its own, and no two have the same half.
        seed = int(content_key(self.inside), 16) % 2**32
        examples = Examples.labelled(audit_set.task, audit_set.inputs[rows], audit_set.labels[rows])
        return TrainingJob(self.learner, examples, seed, ("reference",))

    @cached_property
    def _paths(self) -> list[Path]:
        rows = self.audit_set.rows_key
        names = (content_key(self._job.key, rows, view) for view in range(self.audit_set.views))
        return [self.outputs / f"{name}.npy" for name in names]

    @property
    def is_done(self) -> bool:
        return all(path.exists() for path in self._paths)

    def run(self) -> None:
        model = Bundle(self._job.bundle_in(self.models), torch.get_num_threads())
        for view, path in enumerate(self._paths):
            if not path.exists():
                write_array(path, model.probabilities(self.audit_set.view(view)))

    def reference(self) -> Reference:
        return Reference(self.inside, [read_array(path) for path in self._paths])
