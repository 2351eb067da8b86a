"""Tables: `float32 [rows, columns]`. A category is its index, and a missing value is NaN."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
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

MISSING = (None, "", "?")


class TableSpec(Modality):
    kind: Literal["table"] = "table"
    columns: tuple[Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")], ...] = (
        Field(min_length=1)
    )

    default_network: ClassVar[str] = "mlp"
    fast_epochs: ClassVar[int] = 15

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        widths = {column.name: column.features(np.zeros(1)).size for column in self.columns}
        if sum(widths.values()) > MAX_FEATURES:
            widest = max(widths, key=lambda name: widths[name])
            raise ValueError(
                f"numbers and categories total more than the limit of {MAX_FEATURES}; "
                f"column {widest!r} has {widths[widest]}"
            )
        return self

    def tensor_metadata(self) -> dict[str, Any]:
        return {"name": "rows", "datatype": "FP32", "shape": [-1, len(self.columns)]}

    def from_tensors(self, tensors: Tensors) -> Inputs:
        """One numeric matrix, or a tensor for each column under its name."""
        first = next(iter(tensors.values()))
        if set(tensors) == {column.name for column in self.columns}:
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
        return self._checked(first.astype(float))

    def anonymous(self) -> Self:
        columns = [
            column.replace(values=("(not shown)",))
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
        cells = {
            column.name: values
            if isinstance(column, NumberColumn)
            else np.array(["" if math.isnan(v) else column.show(v) for v in values], object)
            for column, values in zip(self.columns, inputs.T, strict=True)
        }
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

    def from_records(self, records: list[dict[str, Any]]) -> Inputs:
        names = {column.name for column in self.columns}
        for row, record in enumerate(records):
            if misfits := record.keys() ^ names:
                name = min(misfits)
                problem = "lacks the" if name in names else "has an unknown"
                raise InputError(f"Row {row} {problem} column {name!r:.60}; null means missing.")
        return self.from_columns({name: [record[name] for record in records] for name in names})

    def from_columns(self, cells: Mapping[str, list[Any] | NDArray[Any]]) -> Inputs:
        columns = [_stored(column, cells[column.name]) for column in self.columns]
        return self._checked(np.array(columns, float).T)

    def to_record(self, row: Any) -> dict[str, Any]:
        cells = zip(self.columns, row.tolist(), strict=True)
        return {column.name: None if math.isnan(v) else column.show(v) for column, v in cells}

    def unpack(self, packed: bytes | NDArray[Any]) -> Inputs:
        return np.frombuffer(packed, np.float32).reshape(-1, len(self.columns))

    def features(self, inputs: Inputs) -> Features:
        parts = [column.features(inputs[:, index]) for index, column in enumerate(self.columns)]
        return np.hstack(parts).astype(np.uint8)

    def vectors(self, inputs: Inputs) -> NDArray[np.float32]:
        parts = [column.vectors(inputs[:, index]) for index, column in enumerate(self.columns)]
        return np.hstack(parts).clip(-LARGEST, LARGEST).astype(np.float32)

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

    def _checked(self, rows: NDArray[Any]) -> Inputs:
        columns = [column.checked(rows[:, index]) for index, column in enumerate(self.columns)]
        return np.ascontiguousarray(np.column_stack(columns), np.float32)


def _stored(column: NumberColumn | CategoryColumn, cells: list[Any] | NDArray[Any]) -> Any:
    if isinstance(cells, np.ndarray):
        if isinstance(column, NumberColumn) and cells.dtype.kind in "fiu":
            return cells
        cells = cells.tolist()
    return [math.nan if _is_missing(cell) else column.read(cell) for cell in cells]


def _is_missing(cell: Any) -> bool:
    return cell in MISSING or (isinstance(cell, float) and math.isnan(cell))
