"""The labelled rows that an audit asks about. It is not told which of them are members."""

from dataclasses import dataclass
from functools import cached_property

from shared.files import content_key
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices
from shared.randomness import stream


@dataclass(frozen=True)
class AuditSet:
    task: Task
    inputs: Inputs
    labels: Indices
    views: int = 1
    """How many variants of each candidate are asked about, itself included."""
    noise_rows: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    def view(self, number: int) -> Inputs:
        return self.task.inputs.view(self.inputs, number)

    @property
    def noise(self) -> Inputs:
        return self.task.inputs.noise(self.noise_rows, stream(0, "audit noise"))

    @property
    def queries(self) -> int:
        return self.views * len(self) + self.noise_rows

    @cached_property
    def key(self) -> str:
        """Of the candidates and their labels."""
        return content_key(self.task, self.task.inputs.fingerprints(self.inputs), self.labels)
