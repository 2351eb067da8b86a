"""The attacker's folder: unlabelled inputs under opaque ids."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from shared.errors import InputError
from shared.files import Record, read_array, write_array
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices

_SAMPLE_BYTES = 256 << 20
_OUTSIDERS_FILE = "outsiders.npy"


class PoolRecord(Record):
    filename: ClassVar[str] = "pool.json"
    describes: ClassVar[str] = "a pool folder"

    task: Task


@dataclass(frozen=True)
class Pool:
    """Code passes row numbers around; files name rows by id, which depends on content alone."""

    task: Task
    inputs: Inputs
    fingerprints: NDArray[np.uint64]
    outsiders: Inputs | None = None
    """Inputs apart from the pool that the victim presumably was not trained on."""

    def __len__(self) -> int:
        return len(self.inputs)

    @classmethod
    def of(cls, task: Task, inputs: Inputs, outsiders: Inputs | None = None) -> Self:
        return cls(task, inputs, task.inputs.fingerprints(inputs), outsiders)

    @classmethod
    def read(cls, folder: Path) -> Self:
        task, declared = PoolRecord.read(folder).task, folder / _OUTSIDERS_FILE
        outsiders = _read_inputs(declared, task) if declared.exists() else None
        return cls.of(task, _read_inputs(folder / "inputs.npy", task), outsiders)

    def write(self, folder: Path) -> None:
        write_array(folder / "inputs.npy", self.task.inputs.pack(self.inputs))
        if self.outsiders is not None:
            write_array(folder / _OUTSIDERS_FILE, self.task.inputs.pack(self.outsiders))
        PoolRecord(task=self.task).write(folder)

    @cached_property
    def digest(self) -> str:
        described = self.task.model_dump_json().encode()
        return xxhash.xxh3_128_hexdigest(described + self.fingerprints.tobytes())

    def affordable(self, rows: int) -> int:
        """That many rows, or as many as may be copied into memory at once."""
        return min(rows, max(_SAMPLE_BYTES // self.inputs[:1].nbytes, 1))

    def ids(self, rows: Indices) -> list[str]:
        # The letter keeps spreadsheets from reading an id as a number.
        return [f"r{value:016x}" for value in self.fingerprints[rows].tolist()]

    def rows(self, ids: Iterable[str]) -> Indices:
        try:
            return np.array([self._row_of[int(name[1:], 16)] for name in ids], np.int64)
        except KeyError, ValueError:
            raise InputError("Some of the given ids are not in this pool.") from None

    @cached_property
    def _row_of(self) -> dict[int, int]:
        return {value: row for row, value in enumerate(self.fingerprints.tolist())}


def _read_inputs(path: Path, task: Task) -> Inputs:
    spec, packed = task.inputs, read_array(path)
    expected = spec.pack(spec.noise(1, np.random.default_rng(0)))
    if (packed.dtype, packed.shape[1:]) != (expected.dtype, expected.shape[1:]) or not packed.size:
        raise InputError(
            f"{path} holds {packed.dtype} of shape {packed.shape}, but {PoolRecord.filename} "
            f"describes rows of {expected.dtype} of shape {expected.shape[1:]}."
        )
    return spec.unpack(np.ascontiguousarray(packed))
