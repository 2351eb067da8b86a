"""Which reader a file or folder needs. A source gives its rows, and perhaps a test split."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shared.datasets.arrays import read_idx, read_npz
from shared.datasets.base import ReadOptions, Rows
from shared.datasets.delimited import NoHeader, read_delimited
from shared.datasets.labels import are_hidden
from shared.datasets.text_files import format_of, read_data_text, sheet_as_csv
from shared.errors import InputError

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp"}
_UNREAD_IMAGES = {".gif", ".tif", ".tiff", ".heic", ".avif"}
_JSON_LINES = (".jsonl", ".ndjson")
_TABLE_FORMATS = (".csv", ".tsv", ".xlsx", *_JSON_LINES)
_LISTINGS = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_NAME = "file_name"
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "t10k", "validation", "valid", "val", "dev")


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
    suffix = format_of(path)
    if suffix == ".parquet":
        return [read_parquet(str(path), [path])]
    if suffix == ".npz":
        return read_npz(path, options)
    if "idx3" in path.name:
        return [read_idx(path, options)]
    if suffix in (".xls", ".json", ".pkl", ".npy", ".tar"):
        raise InputError(f"{path} must be saved as CSV, XLSX, JSON Lines, Parquet or NPZ.")
    text = sheet_as_csv(path) if suffix == ".xlsx" else read_data_text(path, options.encoding)
    if suffix in _JSON_LINES:
        return [Rows(str(path), _read_json_lines(path, text))]
    table = read_delimited(path, text, options)
    if name := Rows("", table).find(options.text):
        trimmed = pc.utf8_trim_whitespace(table[name])
        table = table.set_column(table.column_names.index(name), name, trimmed)
    return [Rows(str(path), table)]


def _read_folder(folder: Path, options: ReadOptions) -> list[Rows]:
    files = list(files_in(folder))
    listings = [file for file in files if file.name.lower() in _LISTINGS]
    if listed := _listed_images(folder, listings, options):
        return _train_and_test(
            folder, [*listed], options, lambda paths: _joined(folder, [listed[p] for p in paths])
        )
    if tables := [file for file in files if file.suffix.lower() == ".parquet"]:
        return _train_and_test(folder, tables, options, partial(read_parquet, str(folder)))
    if arrays := [file for file in files if "idx3" in file.name]:
        return _train_and_test(folder, arrays, options, lambda split: read_idx(split[0], options))
    sheets = [file for file in files if format_of(file) in _TABLE_FORMATS]
    if sheets and not any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        return _train_and_test(folder, sheets, options, partial(_read_sheets, options=options))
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


def _train_and_test(
    folder: Path, files: list[Path], options: ReadOptions, read: Callable[[list[Path]], Rows]
) -> list[Rows]:
    """The test split is the first of those named so whose labels are not hidden."""

    def under(name: str) -> list[Path]:
        places = ((file, file.relative_to(folder).parts) for file in files)
        return [f for f, parts in places if any(_names_split(part, name) for part in parts)]

    if not under("train"):
        return [read(files)]
    train, tests, left_out = read(under("train")), list[Rows](), []
    for name in filter(under, _TEST_NAMES):
        if tests:
            left_out.append(f"the {name} split, since another is the test set")
        elif are_hidden(rows := read(under(name)), options):
            left_out.append(f"the {name} split, which has no labels")
        else:
            tests.append(rows)
    return [replace(train, left_out=tuple(left_out)), *tests]


def _read_sheets(files: list[Path], options: ReadOptions) -> Rows:
    try:
        return _joined(files[0], [_read_file(file, options)[0] for file in files])
    except NoHeader:
        if not any(_names_split(files[0].name, name) for name in _TEST_NAMES):
            raise
        return Rows(str(files[0]), pa.table({}))


def _joined(place: Path, parts: list[Rows]) -> Rows:
    try:
        table = pa.concat_tables([part.table for part in parts], promote_options="permissive")
    except pa.ArrowInvalid, pa.ArrowTypeError:
        raise InputError(f"{parts[0].name} is unlike the other files of its split.") from None
    paths = [part.files for part in parts if part.files is not None]
    return Rows(str(place), table, files=np.concatenate(paths) if paths else None)


def _listed_images(folder: Path, listings: list[Path], options: ReadOptions) -> dict[Path, Rows]:
    """The images that `metadata` files name, by the folder that holds them."""
    groups: dict[Path, list[Rows]] = {}
    for listing in listings:
        (rows,) = _read_file(listing, options.replace(text=_FILE_NAME))
        if not rows.find(_FILE_NAME):
            continue
        paths = [listing.parent / str(name) for name in rows.column(_FILE_NAME).to_pylist()]
        rows, positions = replace(rows, files=np.array(paths, object)), defaultdict(list)
        for position, path in enumerate(paths):
            positions[path.parent if path.is_relative_to(folder) else folder].append(position)
        for place in positions:
            groups.setdefault(place, []).append(rows.take(np.array(positions[place])))
    has_labels = any(rows.find(options.label) for group in groups.values() for rows in group)
    return {place: _joined(folder, group) for place, group in groups.items()} if has_labels else {}


def _names_split(part: str, split: str) -> bool:
    return split in part.lower().replace("_", "-").replace(".", "-").split("-")


def _image_rows(root: Path, options: ReadOptions) -> Rows:
    """An image's class is the folder directly under `root` that holds it."""
    files = [file for file in files_in(root) if file.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"{root} holds no images, tables or IDX files.")
    classified = [file for file in files if file.parent != root]
    labels = [file.relative_to(root).parts[0] for file in classified] or [""] * len(files)
    if {label.lower() for label in labels} <= {*_TRAIN_NAMES, *_TEST_NAMES}:
        raise InputError(
            f"The images in {root} lie in no class folders, and no metadata.csv or metadata.jsonl "
            f"gives each a {_FILE_NAME} and a '{options.label}'; add one, or set data.label."
        )
    paths = np.array(classified or files, object)
    return Rows(str(root), pa.table({options.label: pa.array(labels, pa.string())}), files=paths)


def _read_json_lines(path: Path, text: str) -> pa.Table:
    records = []
    for number, line in enumerate(io.StringIO(text), 1):
        try:
            # Unlike orjson, this reads the NaN that Python writes.
            records += [dict(json.loads(line).items())] if line.strip() else []
        except ValueError, AttributeError, RecursionError:
            raise InputError(f"Line {number} of {path} is not a JSON object.") from None
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells = [record.get(name) for record in records]
        try:
            columns[name] = pa.array(cells, from_pandas=True)
        except pa.ArrowException, OverflowError:  # Numbers and text in one column.
            columns[name] = pa.array([None if cell is None else str(cell) for cell in cells])
    return pa.table(columns)
