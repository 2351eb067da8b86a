"""Tables: `float32 [rows, columns]`. A category is its index, and a missing value is NaN."""

import math
import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from shared.config import StrictModel
from shared.errors import InputError
from shared.modalities.base import MAX_FEATURES, Augmentation, Features, Inputs, Modality, blank_out
from shared.protocols.io_spec import IoSpec
from shared.protocols.tensor_spec import TensorSpec, as_numbers
from shared.protocols.tensors import Tensors

if TYPE_CHECKING:
    import torch

MISSING = (None, "", "?")
_LARGEST = 1e30
_NUMERAL = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_BLANKED = {"none": 0, "light": 0, "standard": 0, "rich": 0.1}


class NumberColumn(StrictModel):
    kind: Literal["number"] = "number"
    name: str
    centre: float
    scale: PositiveFloat

    def read(self, value: Any) -> float:
        # ModelArts' own examples send numbers as strings.
        if type(value) not in (int, float) and not _NUMERAL.fullmatch(str(value)):
            raise InputError(f"Column {self.name!r} takes numbers, not {value!r:.60}.")
        return float(value)

    def show(self, value: float) -> float:
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def accepts(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.abs(values) <= _LARGEST)

    def noise(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.centre + self.scale * rng.uniform(-3, 3, count)

    def vectors(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.nan_to_num((values[:, None].astype(float) - self.centre) / self.scale))

    def features(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.clip(np.rint(128 + 32 * self.vectors(values)), 0, 255))


class CategoryColumn(StrictModel):
    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...] = Field(min_length=1)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values)}

    def read(self, value: Any) -> float:
        if not isinstance(value, str) or value not in self._codes:
            raise InputError(f"Column {self.name!r} has no category {value!r:.60}.")
        return self._codes[value]

    def show(self, value: float) -> str:
        return self.values[int(value)]

    def accepts(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.isin(values, np.arange(len(self.values)))

    def noise(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.integers(len(self.values), size=count)

    def vectors(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values[:, None] == np.arange(len(self.values)))

    def features(self, values: NDArray[Any]) -> NDArray[Any]:
        # Two categories lie as far apart as numbers that differ by one scale.
        return np.asarray(23 * self.vectors(values))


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
            return self.from_columns({name: t.ravel().tolist() for name, t in tensors.items()})
        if len(tensors) > 1 or first.dtype == object or first.shape[1:] != (len(self.columns),):
            names = ", ".join(column.name for column in self.columns)
            raise InputError(
                f"Send a numeric tensor of shape [n, {len(self.columns)}], or one each for {names}."
            )
        return self._checked(first.astype(float))

    def anonymous(self) -> Self:
        columns = [
            c.replace(values=(f"({len(c.values)} categories)",))
            if isinstance(c, CategoryColumn)
            else c
            for c in self.columns
        ]
        return self.replace(columns=columns)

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
            for name in sorted(record.keys() ^ names):
                problem = "lacks the" if name in names else "has an unknown"
                raise InputError(f"Row {row} {problem} column {name!r:.60}; null means missing.")
        return self.from_columns({name: [record[name] for record in records] for name in names})

    def from_columns(self, cells: dict[str, list[Any]]) -> Inputs:
        def is_missing(cell: Any) -> bool:
            return cell in MISSING or (isinstance(cell, float) and math.isnan(cell))

        columns = [
            [math.nan if is_missing(cell) else column.read(cell) for cell in cells[column.name]]
            for column in self.columns
        ]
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
        return np.hstack(parts).clip(-_LARGEST, _LARGEST).astype(np.float32)

    def noise(self, count: int, rng: np.random.Generator) -> Inputs:
        return np.column_stack([c.noise(count, rng) for c in self.columns]).astype(np.float32)

    def augment(
        self, encoded: "torch.Tensor", strength: Augmentation, rng: np.random.Generator
    ) -> "torch.Tensor":
        return blank_out(encoded, _BLANKED[strength], math.nan, rng)

    def _checked(self, rows: NDArray[Any]) -> Inputs:
        missing = np.isnan(rows)
        for index, column in enumerate(self.columns):
            for row in np.flatnonzero(~(missing[:, index] | column.accepts(rows[:, index]))):
                value = rows[row, index]
                raise InputError(
                    f"Row {row}: {value:g} is out of range for column {column.name!r}."
                )
        # NaN has many bit patterns, and equal rows must have equal bytes.
        return np.ascontiguousarray(np.where(missing, np.nan, rows), np.float32)
