"""A table's columns. Each cell is stored as a float: a number, a category's index, or NaN."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from shared.config import StrictModel, is_unset
from shared.errors import InputError
from shared.spelling import fold, label_text

LARGEST = 1e30
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.+Z-]*)?", re.ASCII)
_DAY_ZERO = datetime(2025, 1, 1, tzinfo=UTC)
"""Near the present, where float32 then tells seconds apart."""
_NUMERAL = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


def days_of(text: str) -> float | None:
    """None if it is no ISO date."""
    try:
        moment = datetime.fromisoformat(text) if ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _DAY_ZERO) / timedelta(days=1)


class NumberColumn(StrictModel):
    kind: Literal["number"] = "number"
    name: str
    centre: float
    scale: PositiveFloat
    date: Literal["day", "time"] | None = Field(None, exclude_if=is_unset)
    """Whether it counts days, and is written as a date."""

    def read(self, value: Any) -> float:
        if self.date and isinstance(value, str) and (days := days_of(value)) is not None:
            return days
        # ModelArts' own examples send numbers as strings.
        if not isinstance(value, int | float) and not _NUMERAL.fullmatch(str(value)):
            wanted = "dates such as 2024-01-31" if self.date else "numbers"
            raise InputError(f"Column {self.name!r} takes {wanted}, not {value!r:.60}.")
        return float(value)

    def show(self, value: float) -> float | str:
        if self.date:
            moment = _DAY_ZERO + timedelta(days=min(max(value, -700_000), 700_000))
            return moment.isoformat(timespec="seconds")[: 10 if self.date == "day" else 19]
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
        return float(str(np.float32(value)))  # 0.1 as it was typed, and not 0.10000000149.

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return _within(values, np.abs(values) <= LARGEST, self.name)

    def noise(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.centre + self.scale * rng.uniform(-3, 3, count)

    def vectors(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        return np.asarray(np.nan_to_num((values[:, None].astype(float) - self.centre) / self.scale))

    def features(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        return np.asarray(np.clip(np.rint(128 + 32 * self.vectors(values, width)), 0, 255))


class CategoryColumn(StrictModel):
    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...] = Field(min_length=1)
    is_exact: bool = Field(False, exclude_if=lambda exact: not exact)
    """Someone else's model tells categories apart by case, so we must too."""
    other: str | None = Field(None, exclude_if=is_unset)
    """The value that stands for any unknown one, if the model accepts those."""

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values)}

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        return {self._loose(value): code for value, code in reversed(self._codes.items())}

    def _loose(self, text: str) -> str:
        plain = label_text(text)
        return plain if self.is_exact and plain.lower() not in ("true", "false") else fold(plain)

    def code_of(self, text: str) -> int | None:
        code = self._codes.get(text)
        return self._loose_codes.get(self._loose(text)) if code is None else code

    def read(self, value: Any) -> float:
        if not isinstance(value, str | int | float):
            raise InputError(f"Column {self.name!r} takes categories as text, not {value!r:.60}.")
        if (code := self.code_of(str(value))) is not None:
            return code
        if value in ("", "?"):
            return math.nan
        return self._unknown(value) if self.other is None else self._codes[self.other]

    def _unknown(self, value: Any) -> float:
        raise InputError(f"Column {self.name!r} has no category {value!r:.60}.")

    def show(self, value: float) -> str:
        return self.values[int(value)]

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return _within(values, self._are_codes(values), self.name)

    def _are_codes(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(values == np.rint(values.clip(0, len(self.values) - 1)))

    def noise(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.integers(len(self.values), size=count)

    def vectors(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        return np.asarray(values[:, None] % width == np.arange(width))

    def features(self, values: NDArray[Any], width: int) -> NDArray[Any]:
        # Two categories lie as far apart as numbers that differ by one scale.
        return np.asarray(23 * self.vectors(values, width))


class UnpublishedCategoryColumn(CategoryColumn):
    """Reads an unknown category as missing.

    Refusing it would tell the caller, at no charge, which values the training rows hold.
    """

    def _unknown(self, value: Any) -> float:
        return math.nan

    def checked(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.where(self._are_codes(values), values, np.nan)


def _within(values: NDArray[Any], accepted: NDArray[np.bool_], column: str) -> NDArray[Any]:
    if not (fits := accepted | np.isnan(values)).all():
        row = fits.argmin()
        raise InputError(f"Row {row}: {values[row]:g} is out of range for column {column!r}.")
    return values
