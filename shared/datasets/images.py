"""From rows to images."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shared.config import parse
from shared.datasets.base import ReadOptions, Rows
from shared.errors import InputError
from shared.modalities import ImageSpec, Inputs
from shared.progress import track

LARGEST_KEPT = 128
FALLBACK_SIZE = (64, 64)


def spec_of(rows: Rows, options: ReadOptions) -> ImageSpec:
    """The size that a sample of them shares, unless it is large; in colour if any of them is."""
    images = []
    for file in _files(rows.take(np.arange(0, len(rows), max(len(rows) // 200, 1)))):
        # Reading names a damaged file, which is more use than failing here.
        with suppress(OSError, Image.DecompressionBombError):
            images.append(Image.open(io.BytesIO(file)))
    sizes = {(image.height, image.width) for image in images}
    shared = len(sizes) == 1 and max(max(sizes)) <= LARGEST_KEPT
    height, width = options.size or (sizes.pop() if shared else FALLBACK_SIZE)
    grey = all(image.mode in ("1", "L", "LA", "I;16") for image in images)
    fields = {"height": height, "width": width, "channels": 1 if grey else 3}
    return parse(ImageSpec, fields, f"The images of {rows.name}")


def read(rows: Rows, spec: ImageSpec) -> Inputs:
    if rows.pixels is not None and rows.pixels.shape[1:] == spec.shape:
        return rows.pixels
    images = np.empty((len(rows), *spec.shape), np.uint8)
    with track("Reading images", len(rows)) as advance:
        for row, content in enumerate(_files(rows)):
            try:
                images[row] = spec.from_upload(content)[0]
            except InputError as error:
                which = f"Row {row + 1} of {rows.name}" if rows.files is None else rows.files[row]
                raise InputError(f"{which} cannot be read: {error}") from None
            advance(1)
    return images


def names(rows: Rows) -> list[str]:
    if rows.pixels is not None:
        return [""] * len(rows)
    if rows.files is not None:
        return [path.name for path in rows.files]
    return [path or "" for path in _field(rows, "path")]


def _files(rows: Rows) -> Iterator[bytes]:
    if rows.pixels is not None:
        for pixels in rows.pixels:
            Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "BMP")
            yield file.getvalue()
    elif rows.files is not None:
        yield from (path.read_bytes() for path in rows.files)
    else:
        yield from (content or b"" for content in _field(rows, "bytes"))


def _field(rows: Rows, name: str) -> Iterator[Any]:
    for column in rows.table.columns:
        if pa.types.is_struct(column.type) and {"bytes", "path"} <= set(column.type.names):
            return (cell.as_py() for chunk in column.chunks for cell in chunk.field(name))
    raise InputError(f"{rows.name} has no column of image files; is data.kind right?")
