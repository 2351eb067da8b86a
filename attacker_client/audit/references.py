"""Reference models: trained like the victim, on complementary halves of the candidates."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from attacker_client.audit.audit_set import AuditSet
from shared.files import content_key, read_array, write_array, write_bytes
from shared.learning.learner import Examples, Learner
from shared.protocols.answers import Floats
from shared.provenance import code_digest
from shared.randomness import stream


@dataclass(frozen=True)
class Reference:
    inside: NDArray[np.bool_]
    """Which candidates it was trained on."""
    views: list[Floats]
    """Its probabilities on each of the audit set's views."""


@dataclass(frozen=True)
class ReferenceBench:
    """What all of an audit's references have in common. Their outputs are kept in `folder`."""

    audit_set: AuditSet
    background: AuditSet
    """The victim's other training rows, which bring each reference up to the victim's size."""
    seed: int
    folder: Path

    def job(self, learner: Learner, number: int) -> ReferenceJob:
        """An even number and the next have complementary halves. Other halves are independent."""
        order = stream(self.seed, "halves", number // 2).permutation(len(self.audit_set))
        return ReferenceJob(self, learner, order % 2 == number % 2)


@dataclass(frozen=True)
class ReferenceJob:
    bench: ReferenceBench
    learner: Learner
    inside: NDArray[np.bool_]

    @cached_property
    def _folder(self) -> Path:
        bench = self.bench
        rows = bench.audit_set.key, bench.audit_set.views, bench.background.key, self.inside
        return bench.folder / content_key(code_digest(), repr(self.learner), *rows)

    @property
    def is_done(self) -> bool:
        return (self._folder / "seconds").exists()

    @property
    def seconds(self) -> float:
        """What it took when it was first run."""
        return float((self._folder / "seconds").read_bytes())

    def run(self) -> None:
        if self.is_done:
            return
        audit_set, background = self.bench.audit_set, self.bench.background
        views = [audit_set.view(number) for number in range(audit_set.views)]
        self.learner.expect(audit_set.task.inputs, *views, *filter(len, [background.inputs]))
        examples = Examples.labelled(
            audit_set.task,
            np.concatenate([audit_set.inputs[self.inside], background.inputs]),
            np.concatenate([audit_set.labels[self.inside], background.labels]),
        )
        started = time.monotonic()
        # Each model needs a seed of its own, and no two have the same half.
        model = self.learner.fit(examples, stream(0, "reference", content_key(self.inside)))
        write_array(self._folder / "outputs.npy", np.array([*map(model.probabilities, views)]))
        write_bytes(self._folder / "seconds", repr(time.monotonic() - started).encode())

    def reference(self) -> Reference:
        self.run()
        return Reference(self.inside, list(read_array(self._folder / "outputs.npy")))
