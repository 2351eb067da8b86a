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
    """The shuffled candidates, then the population: rows known not to be members."""
    labels: Indices
    candidates: int
    views: int
    """How many variants of each candidate are asked about, itself included."""
    noise_rows: int

    def view(self, number: int) -> Inputs:
        """Only the first view has the population."""
        return self.task.inputs.view(self.inputs[: self.candidates if number else None], number)

    @property
    def noise(self) -> Inputs:
        return self.task.inputs.noise(self.noise_rows, stream(0, "audit noise"))

    @property
    def queries(self) -> int:
        return len(self.inputs) + (self.views - 1) * self.candidates + self.noise_rows

    @cached_property
    def rows_key(self) -> str:
        return content_key(self.task, self.task.inputs.fingerprints(self.inputs), self.candidates)

    @property
    def key(self) -> str:
        return content_key(self.rows_key, self.views, self.noise_rows)
