"""From Arrow tables, laid out as the Hugging Face `datasets` library writes them, to inputs."""

import io
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from PIL import Image, UnidentifiedImageError

from shared.answers import Indices
from shared.config import parse
from shared.datasets.base import Dataset
from shared.errors import InputError
from shared.modalities import ImageSpec, InputKind, Inputs, InputSpec, TableSpec, TextSpec
from shared.modalities.table import MISSING, CategoryColumn, NumberColumn
from shared.progress import track
from shared.task import Task

LABEL = "label"


def to_dataset(
    train: pa.Table, test: pa.Table | None, kind: InputKind, name: str, spec: InputSpec | None
) -> Dataset:
    table = train if test is None else pa.concat_tables([train, test])
    classes, labels = _labels(table, name)
    spec = spec or _SPEC_READERS[kind](table, train, name)
    names = [path or "" for path in _image_field(table, "path", name)] if kind == "image" else None
    is_test = np.arange(len(table)) >= len(train)
    inputs = to_inputs(table, spec, name)
    return Dataset(Task(classes=classes, inputs=spec), inputs, labels, is_test, names)


def to_inputs(table: pa.Table, spec: InputSpec, name: str) -> Inputs:
    """Read rows as inputs for `spec`, resizing images of another size."""
    match spec:
        case ImageSpec():
            return _images(table, spec, name)
        case TextSpec():
            return spec.from_records([{"text": text} for text in _cells(table, "text", name)])
        case TableSpec():
            return spec.from_columns({c.name: _cells(table, c.name, name) for c in spec.columns})


def _cells(table: pa.Table, column: str, name: str) -> list[Any]:
    if column not in table.column_names:
        raise InputError(f"The data set {name} has no column '{column}'; is data.kind right?")
    cells = table[column]
    return list((cells.cast(pa.string()) if pa.types.is_boolean(cells.type) else cells).to_pylist())


def _image_field(table: pa.Table, field: str, name: str) -> list[Any]:
    if "image" not in table.column_names or not pa.types.is_struct(table["image"].type):
        raise InputError(f"The data set {name} has no column 'image' of files; is data.kind right?")
    return _cells(table.select(["image"]).flatten(), f"image.{field}", name)


def _images(table: pa.Table, spec: ImageSpec, name: str) -> Inputs:
    images = np.empty((len(table), *spec.shape), np.uint8)
    with track(f"Reading {name}", len(table)) as advance:
        for row, content in enumerate(_image_field(table, "bytes", name)):
            try:
                images[row] = spec.from_upload(content or b"")[0]
            except InputError as error:
                raise InputError(f"Row {row} of {name} cannot be read: {error}") from None
            advance(1)
    return images


def _image_spec(table: pa.Table, train: pa.Table, name: str) -> InputSpec:
    """The first image's size, in colour if any of the first hundred is."""
    files = _image_field(table.slice(0, 100), "bytes", name)
    try:
        images = [Image.open(io.BytesIO(file or b"")) for file in files]
    except UnidentifiedImageError:
        raise InputError(f"The data set {name} holds a file that is not an image.") from None
    grey = all(image.mode in ("1", "L", "LA", "I;16") for image in images)
    fields = {"height": images[0].height, "width": images[0].width, "channels": 1 if grey else 3}
    return parse(ImageSpec, fields, f"The images of {name}")


def _text_spec(table: pa.Table, train: pa.Table, name: str) -> InputSpec:
    return TextSpec()


def _table_spec(table: pa.Table, train: pa.Table, name: str) -> InputSpec:
    columns: list[NumberColumn | CategoryColumn] = []
    for field in (field for field in table.schema if field.name != LABEL):
        if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
            values = np.array(_cells(train, field.name, name), float)
            known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            # The spec is public, so it holds no more than a rough idea of each column.
            scale = float(f"{known.std():.0e}") or 1
            centre = round(known.mean() / scale) * scale
            columns.append(NumberColumn(name=field.name, centre=centre, scale=scale))
            continue
        cells = _cells(table, field.name, name)
        if not all(cell is None or isinstance(cell, str) for cell in cells):
            raise InputError(f"Column '{field.name}' of {name} holds neither numbers nor text.")
        if categories := sorted(set(cells).difference(MISSING)):
            columns.append(CategoryColumn(name=field.name, values=tuple(categories)))
    return parse(TableSpec, {"columns": columns}, f"The columns of {name}")


_SPEC_READERS = {"image": _image_spec, "text": _text_spec, "table": _table_spec}


def _labels(table: pa.Table, name: str) -> tuple[tuple[str, ...], Indices]:
    if LABEL not in table.column_names or table[LABEL].null_count or len(table) == 0:
        raise InputError(f"The data set {name} needs a column '{LABEL}' with a value in each row.")
    values = table[LABEL].to_numpy()
    described = orjson.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    names = features.get(LABEL, {}).get("names")
    if names is None:
        names, values = np.unique(values, return_inverse=True)
    if len(names) < 2 or values.min() < 0 or values.max() >= len(names):
        raise InputError(f"The labels of {name} must be indices into two or more classes.")
    return tuple(map(str, names)), values.astype(np.int64)
