"""An input tensor as someone else's model or service declares it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared.errors import InputError


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: list[int | None]
    """None where any size will do."""

    @classmethod
    def of(cls, name: str, dtype: str, sizes: Sequence[object]) -> TensorSpec:
        return cls(
            name, dtype, [s if isinstance(s, int) and s > 0 else None for s in sizes] or [None]
        )

    def holding(self, values: NDArray[Any]) -> NDArray[Any]:
        """`values` in the declared type and rank, since strict servers convert nothing."""
        if values.ndim == 1 and len(self.shape) == 2:
            values = values[:, None]
        if self.dtype == "object":
            return np.asarray(np.frompyfunc(_as_text, 1, 1)(values), object)
        values, dtype = as_numbers(values, self.name), np.dtype(self.dtype)
        if dtype.kind != "f":
            if np.isnan(values).any():
                raise InputError(f"'{self.name}' takes whole numbers, so it cannot be missing.")
            # Made-up inputs can be fractions or out of range, and must not wrap around.
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = np.rint(values.astype(float)).clip(max(low, -(2**53)), min(high, 2**53))
        return np.ascontiguousarray(values, dtype)


def _as_text(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if np.isnan(value) else np.format_float_positional(np.float32(value), trim="-")


def as_numbers(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Categories that are codes, such as "3", as those numbers. An empty one is missing."""
    if values.dtype != object:
        return values
    try:
        return np.where(values == "", "nan", values).astype(float)
    except ValueError:
        raise InputError(f"'{name}' holds text, where the service reads numbers.") from None


def only_tensor_spec(tensor_specs: Sequence[TensorSpec]) -> TensorSpec:
    if tensor_specs[1:]:
        names = ", ".join(tensor_spec.name for tensor_spec in tensor_specs[:20])
        raise InputError(f"The service reads the inputs {names}, which are not the data's.")
    return tensor_specs[0]
