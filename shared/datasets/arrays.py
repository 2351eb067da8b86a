"""NPZ and IDX files."""

import gzip
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shared.datasets.base import ReadOptions, Rows
from shared.errors import InputError

_NAMES = (("x", "y"), ("images", "labels"), ("inputs", "labels"), ("data", "target"))
_IDX_BYTES = b"\0\0\x08"


def read_npz(path: Path, options: ReadOptions) -> list[Rows]:
    """A pair such as `x` and `y`, or two pairs that end in `_train` and `_test`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name.lower(): file[name] for name in file.files}
    except ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which are not read."
        ) from None
    for x, y in _NAMES:
        for ends in (["_train", "_test"], [""]):
            if all(x + end in arrays and y + end in arrays for end in ends):
                return [_rows(path, arrays[x + end], arrays[y + end], options) for end in ends]
    raise InputError(f"{path} must hold x and y, or x_train, y_train, x_test and y_test.")


def read_idx(images: Path, options: ReadOptions) -> Rows:
    labels = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == images or not labels.is_file():
        raise InputError(f"{images} needs its labels beside it, named as MNIST's are.")
    return _rows(images, _idx(images), _idx(labels), options)


def _idx(path: Path) -> NDArray[Any]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(_IDX_BYTES):
            raise ValueError
        shape = np.frombuffer(content, ">u4", content[3], 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape.tolist())
    except ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error:
        raise InputError(f"{path} is not a whole IDX file of bytes.") from None


def _rows(path: Path, inputs: NDArray[Any], labels: NDArray[Any], options: ReadOptions) -> Rows:
    if labels.ndim == 2 and labels.shape[1] > 1 and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if inputs.ndim == 0 or labels.size != len(inputs):
        raise InputError(f"{path} has inputs of shape {inputs.shape}, but {labels.size} labels.")
    label = {options.label: labels.ravel().tolist()}
    if inputs.ndim == 1:
        return Rows(str(path), pa.table({options.text: inputs.tolist()} | label))
    if inputs.ndim == 2:
        names = options.columns or [f"x{index}" for index in range(inputs.shape[1])]
        if len(names) != inputs.shape[1]:
            raise InputError(
                f"{path} has {inputs.shape[1]} columns; data.columns has {len(names)}."
            )
        return Rows(str(path), pa.table(dict(zip(names, inputs.T, strict=True)) | label))
    pixels = inputs[..., None] if inputs.ndim == 3 else inputs
    if pixels.ndim == 4 and pixels.shape[3] not in (1, 3):
        pixels = pixels.transpose(0, 2, 3, 1)
    whole = pixels.dtype.kind in "iu" and 0 <= pixels.min(initial=0) <= pixels.max(initial=0) < 256
    if not whole or pixels.shape[3:] not in ((1,), (3,)):
        raise InputError(
            f"The images in {path} are {inputs.dtype} of shape {inputs.shape}; save them as "
            "uint8, from 0 to 255, with 1 or 3 channels."
        )
    return Rows(str(path), pa.table(label), pixels=np.ascontiguousarray(pixels, np.uint8))
