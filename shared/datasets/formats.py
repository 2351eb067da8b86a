"""Which reader a file or folder needs. A source gives its rows, and perhaps a test split."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from shared.datasets.arrays import read_idx, read_npz
from shared.datasets.base import ReadOptions, Rows
from shared.datasets.delimited import read_delimited
from shared.errors import InputError
from shared.files import read_text

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp"}
_UNREAD_IMAGES = {".gif", ".tif", ".tiff", ".heic", ".avif"}
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "t10k", "validation", "valid", "val")


def read_path(path: Path, options: ReadOptions) -> list[Rows]:
    parts = _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    if not all(map(len, parts)):
        raise InputError(f"{path} holds no rows.")
    return parts


def read_parquet(name: str, files: list[Path]) -> Rows:
    try:
        return Rows(name, pa.concat_tables(pq.read_table(file) for file in files))
    except pa.ArrowInvalid:
        raise InputError(
            f"{files[0]} is not a whole Parquet file, or is unlike the others."
        ) from None


def files_in(path: Path) -> Iterator[Path]:
    """In a fixed order, without what operating systems and editors leave behind."""
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith((".", "__MACOSX")):
            yield from files_in(entry)


def _read_file(path: Path, options: ReadOptions) -> list[Rows]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return [read_parquet(str(path), [path])]
    if suffix == ".npz":
        return read_npz(path, options)
    if suffix in (".jsonl", ".ndjson"):
        return [Rows(str(path), _read_json_lines(path))]
    if "idx3" in path.name:
        return [read_idx(path, options)]
    if suffix in (".xlsx", ".xls", ".json", ".pkl", ".npy", ".zip", ".gz"):
        raise InputError(f"{path} must be saved as CSV, JSON Lines, Parquet or NPZ.")
    return [Rows(str(path), read_delimited(path, options))]


def _read_folder(folder: Path, options: ReadOptions) -> list[Rows]:
    files = list(files_in(folder))

    def by_split(chosen: list[Path]) -> list[list[Path]]:
        def under(name: str) -> list[Path]:
            places = ((file, file.relative_to(folder).parts) for file in chosen)
            return [f for f, parts in places if any(_names_split(part, name) for part in parts)]

        if not under("train"):
            return [chosen]
        return [under("train"), *list(filter(None, map(under, _TEST_NAMES)))[:1]]

    if tables := [file for file in files if file.suffix.lower() == ".parquet"]:
        return [read_parquet(str(folder), split) for split in by_split(tables)]
    if arrays := [file for file in files if "idx3" in file.name]:
        return [read_idx(split[0], options) for split in by_split(arrays)]
    if unread := [file for file in files if file.suffix.lower() in _UNREAD_IMAGES]:
        raise InputError(
            f"{unread[0]} is not a PNG, JPEG, WebP or BMP image; convert or remove it."
        )
    nested = {f.relative_to(folder).parts[0] for f in files if f.relative_to(folder).parts[2:]}
    train, test = (
        [folder / found for name in names for found in sorted(nested) if found.lower() == name][:1]
        for names in (_TRAIN_NAMES, _TEST_NAMES)
    )
    return [_image_rows(root, options) for root in (train + test if train else [folder])]


def _names_split(part: str, split: str) -> bool:
    return split in part.lower().replace("_", "-").replace(".", "-").split("-")


def _image_rows(root: Path, options: ReadOptions) -> Rows:
    """An image's class is the folder directly under `root` that holds it."""
    files = [file for file in files_in(root) if file.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"{root} holds no images, Parquet files or IDX files.")
    classified = [file for file in files if file.parent != root]
    labels = [file.relative_to(root).parts[0] for file in classified] or [""] * len(files)
    paths = np.array(classified or files, object)
    return Rows(str(root), pa.table({options.label: pa.array(labels, pa.string())}), files=paths)


def _read_json_lines(path: Path) -> pa.Table:
    records = []
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        try:
            records += [dict(orjson.loads(line).items())] if line.strip() else []
        except (orjson.JSONDecodeError, AttributeError):
            raise InputError(f"Line {number} of {path} is not a JSON object.") from None
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells = [record.get(name) for record in records]
        try:
            columns[name] = pa.array(cells)
        except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
            columns[name] = pa.array([None if cell is None else str(cell) for cell in cells])
    return pa.table(columns)
