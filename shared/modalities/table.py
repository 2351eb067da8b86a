"""Tables: `float32 [rows, columns]`. A category is its index, and a missing value is NaN."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import Field, model_validator

from shared.errors import InputError
from shared.modalities.base import MAX_FEATURES, Features, Inputs, Modality
from shared.modalities.columns import (
    LARGEST,
    CategoryColumn,
    NumberColumn,
    UnpublishedCategoryColumn,
)
from shared.protocols.io_spec import IoSpec
from shared.protocols.tensor_spec import TensorSpec, as_numbers
from shared.protocols.tensors import Tensors

SHARED_WIDTH = 128
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


class TableSpec(Modality):
    kind: Literal["table"] = "table"
    columns: tuple[Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")], ...] = (
        Field(min_length=1)
    )

    default_network: ClassVar[str] = "mlp"
    fast_epochs: ClassVar[int] = 15

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if sum(self.widths) > MAX_FEATURES:
            raise ValueError(
                f"numbers and categories total more than the limit of {MAX_FEATURES}, with each "
                f"column counted as at most {SHARED_WIDTH}"
            )
        return self

    @property
    def widths(self) -> list[int]:
        """Of each column's vector. Where there are too many, categories share its places."""
        widths = [len(c.values) if isinstance(c, CategoryColumn) else 1 for c in self.columns]
        return widths if sum(widths) <= MAX_FEATURES else [min(w, SHARED_WIDTH) for w in widths]

    @property
    def coded_columns(self) -> list[str]:
        """Categories that are all whole numbers, and that other services expect as numbers."""
        categories = (column for column in self.columns if isinstance(column, CategoryColumn))
        return [c.name for c in categories if all(map(_WHOLE.fullmatch, c.values))]

    def tensor_metadata(self) -> dict[str, Any]:
        return {"name": "rows", "datatype": "FP32", "shape": [-1, len(self.columns)]}

    def from_tensors(self, tensors: Tensors) -> Inputs:
        """One numeric matrix, or a tensor for each column under its name."""
        first = next(iter(tensors.values()))
        if set(tensors) >= {column.name for column in self.columns}:
            if any(
                values.shape not in ((len(first),), (len(first), 1)) for values in tensors.values()
            ):
                raise InputError("Each column's tensor must have the same shape, [n] or [n, 1].")
            return self.from_columns({name: values.ravel() for name, values in tensors.items()})
        if len(tensors) > 1 or first.dtype == object or first.shape[1:] != (len(self.columns),):
            names = ", ".join(column.name for column in self.columns)
            raise InputError(
                f"Send a numeric tensor of shape [n, {len(self.columns)}], or one each for {names}."
            )
        return self.stacked(first.astype(float).T)

    def anonymous(self) -> Self:
        columns = [
            CategoryColumn(name=column.name, values=("(not shown)",))
            if isinstance(column, CategoryColumn)
            else column.replace(centre=0, scale=1)
            for column in self.columns
        ]
        return self.replace(columns=columns)

    def metadata(self, published: Collection[str]) -> dict[str, Any]:
        columns = [
            column.model_dump(include=None if column.name in published else {"kind", "name"})
            for column in self.columns
        ]
        return {"kind": self.kind, "columns": columns}

    def as_served(self, published: Collection[str]) -> Self:
        names = [column.name for column in self.columns]
        if unknown := [name for name in published if name not in names]:
            raise InputError(
                f"--publish names '{unknown[0]}', but the columns are {', '.join(names[:50])}."
            )
        columns = tuple(
            UnpublishedCategoryColumn(**dict(column))
            if isinstance(column, CategoryColumn) and column.name not in published
            else column
            for column in self.columns
        )
        return self.model_copy(update={"columns": columns})

    def to_tensors(self, inputs: Inputs, tensor_specs: list[TensorSpec], stated: IoSpec) -> Tensors:
        """A category goes by its name, since its index means nothing to another service."""
        read_as_numbers = {each.name for each in tensor_specs if each.dtype != "object"}
        cells = {
            name: np.where(np.equal(values, None), "", values) if values.dtype == object else values
            for name, values in self.cells(inputs).items()
        }
        for column, days in zip(self.columns, inputs.T, strict=True):
            if isinstance(column, NumberColumn) and column.name in read_as_numbers:
                cells[column.name] = days
        if {tensor_spec.name for tensor_spec in tensor_specs} == set(cells):
            return {
                tensor_spec.name: tensor_spec.holding(cells[tensor_spec.name])
                for tensor_spec in tensor_specs
            }
        if not tensor_specs and any(values.dtype == object for values in cells.values()):
            return cells
        if not tensor_specs or tensor_specs[0].dtype != "object":
            cells = {name: as_numbers(values, name) for name, values in cells.items()}
        return super().to_tensors(np.column_stack(list(cells.values())), tensor_specs, stated)

    def cells(self, inputs: Inputs) -> dict[str, NDArray[Any]]:
        """Each column as its users know it: numbers, or text with None where it is missing."""
        return {
            column.name: values
            if isinstance(column, NumberColumn) and not column.date
            else np.array(
                [None if math.isnan(v) else column.show(v) for v in values.tolist()], object
            )
            for column, values in zip(self.columns, inputs.T, strict=True)
        }

    def from_records(self, records: list[dict[str, Any]]) -> Inputs:
        names = {column.name for column in self.columns}
        for row, record in enumerate(records):
            if absent := names - record.keys():
                raise InputError(
                    f"Row {row} lacks the column {min(absent)!r:.60}; null means missing."
                )
        return self.from_columns({name: [record[name] for record in records] for name in names})

    def from_columns(self, cells: Mapping[str, list[Any] | NDArray[Any]]) -> Inputs:
        columns = [_stored(column, cells[column.name]) for column in self.columns]
        return self.stacked(columns)

    def to_record(self, row: Any) -> dict[str, Any]:
        cells = zip(self.columns, row.tolist(), strict=True)
        return {column.name: None if math.isnan(v) else column.show(v) for column, v in cells}

    def blank_record(self) -> dict[str, Any]:
        return {column.name: 0 if column.kind == "number" else None for column in self.columns}

    def unpack(self, packed: bytes | NDArray[Any]) -> Inputs:
        return np.frombuffer(packed, np.float32).reshape(-1, len(self.columns))

    def features(self, inputs: Inputs) -> Features:
        parts = zip(self.columns, inputs.T, self.widths, strict=True)
        return np.hstack([c.features(values, width) for c, values, width in parts]).astype(np.uint8)

    def vectors(self, inputs: Inputs) -> NDArray[np.float32]:
        parts = zip(self.columns, inputs.T, self.widths, strict=True)
        joined = np.hstack([column.vectors(values, width) for column, values, width in parts])
        return joined.clip(-LARGEST, LARGEST).astype(np.float32)

    def fingerprints(self, inputs: Inputs) -> NDArray[np.uint64]:
        rows = self.pack(inputs).view(f"V{inputs.itemsize * len(self.columns)}").ravel()
        return np.fromiter(map(xxhash.xxh3_64_intdigest, rows.tolist()), np.uint64, len(inputs))

    def noise(self, count: int, rng: np.random.Generator) -> Inputs:
        return np.column_stack([c.noise(count, rng) for c in self.columns]).astype(np.float32)

    def extremes(self) -> Inputs:
        ends = [
            column.centre + column.scale * np.array([-1e4, 1e4])
            if isinstance(column, NumberColumn)
            else np.array([0, len(column.values) - 1])
            for column in self.columns
        ]
        return np.column_stack(ends).astype(np.float32)

    def stacked(self, columns: Sequence[NDArray[Any]] | NDArray[Any]) -> Inputs:
        """From numbers and categories' indices."""
        matrix = np.array(columns, float)
        # Number columns are looked at one by one only to name the one that is out of range.
        has_misfit = bool((np.abs(matrix) > LARGEST).any())
        for at, column in enumerate(self.columns):
            if has_misfit or column.kind == "category":
                matrix[at] = column.checked(matrix[at])
        # NaN has many bit patterns, and equal rows must have equal bytes.
        matrix[np.isnan(matrix)] = np.nan
        return np.ascontiguousarray(matrix.T, np.float32)


def _stored(column: NumberColumn | CategoryColumn, cells: list[Any] | NDArray[Any]) -> Any:
    if isinstance(cells, np.ndarray):
        if isinstance(column, NumberColumn) and cells.dtype.kind in "fiu":
            return cells
        cells = cells.tolist()
    gaps = (None, "", "?") if isinstance(column, NumberColumn) else (None,)
    return [math.nan if cell in gaps or cell != cell else column.read(cell) for cell in cells]
