"""The referee's folder: what neither the attacker nor the server may see."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from mexmi_lab.scenario.setup import PoolMix, Setup
from shared.client.connection import without_query
from shared.datasets.pool import Pool
from shared.files import Record, content_key, read_array, write_array
from shared.learning.hardware import Hardware
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import Privacy
from shared.protocols.answers import Indices


class Origin(IntEnum):
    MEMBER = 0
    NON_MEMBER = 1
    FOREIGN = 2


class TruthRecord(Record):
    filename: ClassVar[str] = "truth.json"
    describes: ClassVar[str] = "a truth folder"

    setup: Setup
    data_digest: str
    """Of the files that the setup names."""
    task: Task
    model_digest: str | None
    """None for an endpoint."""
    pool_digest: str
    digest: str
    """Of everything that a score depends on."""
    trained_on: int
    on_both_sides: int
    test_rows: int
    referee_queries: int
    """What scoring cost at an endpoint."""
    train_accuracy: float | None
    test_accuracy: float
    hardware: Hardware
    privacy: Privacy | None = None
    code: str | None = None
    """The digest of the code and libraries that prepared it."""

    generation: int = 0
    """How many times the service at its URL has been found changed."""

    @property
    def key(self) -> str:
        return content_key(self.digest, self.generation) if self.generation else self.digest

    def shareable(self) -> Self:
        """For results: without the URL's query, and without values that come from the records."""
        victim = self.setup.victim
        setup = self.setup.replace(
            victim=victim.replace(url=victim.url and without_query(victim.url))
        )
        return self.replace(
            setup=setup, task=self.task.replace(inputs=self.task.inputs.anonymous())
        )


@dataclass(frozen=True)
class Truth:
    record: TruthRecord
    test_inputs: Inputs
    test_labels: Indices
    test_says: Indices
    """The undefended victim's label for each test input."""
    victim_inputs: Inputs
    victim_labels: Indices
    honest_inputs: Inputs
    honest_labels: Indices
    spare_inputs: Inputs
    """The pool's non-members and the calibration rows."""
    spare_labels: Indices
    pool_origins: Indices

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = TruthRecord.read(folder)
        arrays = {f.name: read_array(folder / f"{f.name}.npy") for f in fields(cls)[1:]}
        unpack = record.task.inputs.unpack
        return cls(
            record, **{n: unpack(a) if n.endswith("inputs") else a for n, a in arrays.items()}
        )

    def share_of(self, pool: Pool, mix: PoolMix) -> tuple[Pool, Indices]:
        """The pool cut down to the first rows of each stratum, with their origins."""
        if sum(mix.counts) == len(pool):
            return pool, self.pool_origins
        strata = [np.flatnonzero(self.pool_origins == o)[: mix.counts[o]] for o in Origin]
        rows = np.sort(np.concatenate(strata))
        share = replace(pool, inputs=pool.inputs[rows], fingerprints=pool.fingerprints[rows])
        return share, self.pool_origins[rows]

    def write(self, folder: Path) -> None:
        pack = self.record.task.inputs.pack
        for name in (field.name for field in fields(self)[1:]):
            array = getattr(self, name)
            write_array(folder / f"{name}.npy", pack(array) if name.endswith("inputs") else array)
        self.record.write(folder)
