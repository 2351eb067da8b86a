"""A table's columns. Each cell is stored as a float: a number, a category's index, or NaN."""

import math
import re
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from shared.config import StrictModel
from shared.errors import InputError
from shared.spelling import fold

LARGEST = 1e30
_NUMERAL = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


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

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return _within(values, np.abs(values) <= LARGEST, self.name)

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

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return _within(values, np.isin(values, np.arange(len(self.values))), self.name)

    def noise(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.integers(len(self.values), size=count)

    def vectors(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values[:, None] == np.arange(len(self.values)))

    def features(self, values: NDArray[Any]) -> NDArray[Any]:
        # Two categories lie as far apart as numbers that differ by one scale.
        return np.asarray(23 * self.vectors(values))


class UnpublishedCategoryColumn(CategoryColumn):
    """Reads an unknown category as missing.

    Refusing it would tell the caller, at no charge, which values the training rows hold.
    """

    @cached_property
    def _folded_codes(self) -> dict[str, int]:
        return {fold(value): code for value, code in self._codes.items()}

    def read(self, value: Any) -> float:
        if not isinstance(value, str):
            raise InputError(f"Column {self.name!r} takes categories as text, not {value!r:.60}.")
        # Callers cannot look the spelling up, so case and spacing must not matter.
        return self._codes.get(value, self._folded_codes.get(fold(value), math.nan))

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.isin(values, np.arange(len(self.values))), values, np.nan)


def _within(values: NDArray[Any], accepted: NDArray[np.bool_], column: str) -> NDArray[Any]:
    missing = np.isnan(values)
    if len(refused := np.flatnonzero(~(missing | accepted))):
        row = refused[0]
        raise InputError(f"Row {row}: {values[row]:g} is out of range for column {column!r}.")
    # NaN has many bit patterns, and equal rows must have equal bytes.
    return np.where(missing, np.nan, values)
