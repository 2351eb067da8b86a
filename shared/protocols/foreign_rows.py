"""Inputs as the clients of someone else's service write them."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared.errors import InputError
from shared.modalities import ImageSpec, Inputs, InputSpec, TableSpec
from shared.modalities.base import only_tensor
from shared.protocols.io_spec import PixelForm, Wire
from shared.protocols.tensors import Tensors


def from_json_rows(rows: Any, spec: InputSpec, wire: Wire, columns: Sequence[str] = ()) -> Inputs:
    if not (isinstance(rows, list) and rows):
        raise InputError("The request holds no list of inputs.")
    if isinstance(spec, TableSpec):
        names = [column.name for column in spec.columns]
        records = [
            row if isinstance(row, dict) else dict(zip(columns or names, row, strict=True))
            for row in rows
        ]
        # A service may have defaults for what a record leaves out.
        return spec.from_columns({name: [each.get(name) for each in records] for name in names})
    rows = [_unwrapped(row) for row in rows]
    if not isinstance(spec, ImageSpec):
        return spec.from_records([{"text": row} for row in rows])
    if all(isinstance(row, str) for row in rows):
        files = (base64.b64decode(row.rpartition(",")[2]) for row in rows)
        return np.concatenate([spec.from_upload(file) for file in files])
    return _pixels(np.array(rows, np.float32), spec, wire)


def from_foreign_tensors(tensors: Tensors, spec: InputSpec, wire: Wire) -> Inputs:
    if isinstance(spec, ImageSpec):
        values = only_tensor(tensors)
        if values.dtype == object:
            return from_json_rows(values.ravel().tolist(), spec, wire)
        return _pixels(values, spec, wire)
    if not isinstance(spec, TableSpec) or all(c.name in tensors for c in spec.columns):
        return spec.from_tensors(tensors)
    # Unlike in our own matrices, a category is here by its value.
    matrix = only_tensor(tensors).reshape(-1, len(spec.columns))
    if matrix.dtype != object and all(column.kind == "number" for column in spec.columns):
        return spec.stacked(matrix.T)
    return spec.from_columns(dict(zip((c.name for c in spec.columns), matrix.T, strict=True)))


def _unwrapped(row: Any) -> Any:
    """From forms such as `{"b64": ...}`, `{"text": ...}` and `["a text"]`."""
    if isinstance(row, dict):
        (value,) = [row["text"]] if "text" in row else row.values()
        return _unwrapped(value)
    return row[0] if isinstance(row, list) and len(row) == 1 and isinstance(row[0], str) else row


def _pixels(values: NDArray[Any], spec: ImageSpec, wire: Wire) -> Inputs:
    height, width, channels = spec.shape
    if wire.layout != "channels-last" and values.shape[1:] == (channels, height, width):
        values = values.transpose(0, 2, 3, 1)
    if values.shape[1:3] != (height, width) or values[0].size != height * width * channels:
        raise InputError(f"Images must be {height} high and {width} wide, in {channels} channels.")
    steps = wire.model_dump(include={"scale", "mean", "std"}, exclude_none=True)
    factor, offset = PixelForm(dtype="float32", layout="channels-last", **steps).affine()
    ordered = values.reshape(-1, *spec.shape)[..., :: -1 if wire.bgr else 1]
    pixels = np.nan_to_num((ordered + offset) / factor)
    return np.asarray(np.rint(pixels).clip(0, 255), np.uint8)
