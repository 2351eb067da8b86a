"""Data on its way from files to inputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from shared.config import StrictModel, is_unset
from shared.errors import InputError
from shared.modalities import InputKind, Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices
from shared.spelling import fold


class ReadOptions(StrictModel):
    """What a data set's files do not say for themselves."""

    kind: InputKind = "image"
    label: str = "label"
    text: str = "text"
    columns: tuple[str, ...] = ()
    """The columns' names, for a file without a header."""
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    """Columns that are categories although they hold numbers."""
    decimal: Literal[".", ","] | None = None
    size: tuple[int, int] | None = None
    """The height and width that images are stretched to."""
    encoding: str | None = Field(None, exclude_if=is_unset)
    """Of text files. Left out: UTF-8."""
    exact: bool = Field(False, exclude_if=lambda exact: not exact)
    """Keep categories as they are written, with NA and ? among them, for someone's own service."""


@dataclass(frozen=True)
class Rows:
    """One split as its file holds it."""

    name: str
    table: pa.Table
    pixels: NDArray[Any] | None = None
    """Images that came as an array."""
    files: NDArray[Any] | None = None
    """The paths of images that lie in a folder."""
    left_out: tuple[str, ...] = ()
    """Other splits of the source, and why they are not used."""
    parsed: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What has been made of its columns so far."""

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Indices) -> Self:
        pixels, files = (None if a is None else a[rows] for a in (self.pixels, self.files))
        return replace(self, table=self.table.take(rows), pixels=pixels, files=files)

    def find(self, wanted: str) -> str | None:
        """A column's name as the file spells it."""
        names: list[str] = self.table.column_names
        return (
            wanted if wanted in names else next((n for n in names if fold(n) == fold(wanted)), None)
        )

    def column(self, wanted: str, advice: str = "is data.kind right?") -> Any:
        if (name := self.find(wanted)) is None:
            known = ", ".join(self.table.column_names[:20])
            raise InputError(f"{self.name} has no column '{wanted}', only {known}; {advice}")
        return self.table[name]


@dataclass(frozen=True)
class Dataset:
    task: Task
    inputs: Inputs
    labels: Indices
    is_test: NDArray[np.bool_]
    """Rows of the data set's own test split, if it has one."""
    sources: tuple[Rows, ...]
    """The files' own rows, which are these end to end."""
    names: list[str] | None = None
    """File names, from which rows that belong together can be told."""
    trained_on: NDArray[np.bool_] | None = None
    """For a model that we did not train: the rows that its owner says it was trained on."""

    @cached_property
    def fingerprints(self) -> NDArray[np.uint64]:
        return self.task.inputs.fingerprints(self.inputs)
