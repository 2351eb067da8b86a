"""Parquet files as the Hugging Face `datasets` library writes them."""

import io
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, UnidentifiedImageError

from shared.answers import Indices
from shared.datasets.base import Dataset
from shared.errors import InputError
from shared.modalities import ImageSpec, Inputs, InputSpec
from shared.progress import track
from shared.task import Task

LABEL = "label"


def read_table(path: Path) -> pa.Table:
    try:
        return pq.read_table(path)
    except pa.ArrowInvalid:
        raise InputError(f"{path} is not a Parquet file.") from None


def to_dataset(train: pa.Table, test: pa.Table | None, name: str) -> Dataset:
    table = train if test is None else pa.concat_tables([train, test])
    classes, labels = _labels(table, name)
    spec = _image_spec(table, name)
    names = [path or "" for path in table["image"].combine_chunks().field("path").to_pylist()]
    is_test = np.arange(len(table)) >= len(train)
    return Dataset(
        Task(classes=classes, inputs=spec), to_inputs(table, spec, name), labels, is_test, names
    )


def to_inputs(table: pa.Table, spec: InputSpec, name: str) -> Inputs:
    """Read rows as inputs for `spec`, resizing images of another size."""
    images = np.empty((len(table), *spec.shape), np.uint8)
    with track(f"Reading {name}", len(table)) as advance:
        for row, content in enumerate(_files(table, name)):
            try:
                images[row] = spec.from_upload(content or b"")[0]
            except InputError as error:
                raise InputError(f"Row {row} of {name} cannot be read: {error}") from None
            advance(1)
    return images


def _files(table: pa.Table, name: str) -> list[bytes | None]:
    if "image" not in table.column_names or not pa.types.is_struct(table["image"].type):
        raise InputError(f"The data set {name} has no column 'image' of image files.")
    return list(table["image"].combine_chunks().field("bytes").to_pylist())


def _image_spec(table: pa.Table, name: str) -> ImageSpec:
    """The first image's size, in colour if any of the first hundred is."""
    try:
        images = [Image.open(io.BytesIO(file or b"")) for file in _files(table.slice(0, 100), name)]
    except UnidentifiedImageError:
        raise InputError(f"The data set {name} holds a file that is not an image.") from None
    grey = all(image.mode in ("1", "L", "LA", "I;16") for image in images)
    return ImageSpec(height=images[0].height, width=images[0].width, channels=1 if grey else 3)


def _labels(table: pa.Table, name: str) -> tuple[tuple[str, ...], Indices]:
    if LABEL not in table.column_names or table[LABEL].null_count or len(table) == 0:
        raise InputError(f"The data set {name} needs a column '{LABEL}' with a value in each row.")
    values = table[LABEL].to_numpy()
    described = orjson.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(LABEL, {}).get("names")
    if names is None:
        names, values = np.unique(values, return_inverse=True)
    if len(names) < 2 or values.min() < 0 or values.max() >= len(names):
        raise InputError(f"The labels of {name} must be indices into two or more classes.")
    return tuple(map(str, names)), values.astype(np.int64)
