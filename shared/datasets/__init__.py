"""Load a data set: a file or folder, a bundled one, or one from the hub by name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shared.datasets import bundled, formats, hub, images, tables
from shared.datasets.base import Dataset, ReadOptions, Rows
from shared.datasets.labels import read_labels
from shared.errors import InputError
from shared.files import content_key, file_digest
from shared.modalities import ImageSpec, Inputs, InputSpec, TableSpec, TextSpec
from shared.modalities.task import Task

__all__ = [
    "BUNDLED",
    "UNLABELLED",
    "Dataset",
    "ReadOptions",
    "Rows",
    "as_source",
    "is_named",
    "load_dataset",
    "load_foreign",
    "read_rows",
    "source_digest",
    "to_dataset",
]

UNLABELLED = "letters-and-photos"
BUNDLED = {**dict.fromkeys(bundled.TABLES, "table"), "mnist-5k": "image", UNLABELLED: "image"}
"""These need no download."""


def is_named(source: str) -> bool:
    return source in BUNDLED or source in hub.SOURCES


def as_source(given: str | Path) -> str:
    """What a user types: a file or folder that exists, before any data set of that name."""
    return str(Path(given).resolve() if Path(given).exists() else given)


def read_rows(source: str, folder: Path | None, options: ReadOptions) -> list[Rows]:
    """The source's rows, then those of its test split if it has one."""
    if source == UNLABELLED:
        raise InputError(f"The data set {source} has no labels, so nothing can be trained on it.")
    if source in BUNDLED:
        return [bundled.rows(source)]
    if path := _path_of(source, folder):
        return formats.read_path(path, options)
    parts = [formats.read_parquet(source, files) for files in hub.download(source) if files]
    return [replace(part, table=hub.relabel(source, part.table)) for part in parts]


def source_digest(source: str, folder: Path | None) -> str:
    """Changes when the source's files do."""
    if source in BUNDLED:
        return source  # Fixed by the version of the library that ships it.
    if (path := _path_of(source, folder)) is None:
        return content_key(*(file_digest(file) for split in hub.download(source) for file in split))
    # An IDX file's labels lie beside it.
    files = formats.files_in(path.parent if "idx3" in path.name else path)
    files = (file for file in files if path.is_dir() or file == path or "idx1" in file.name)
    return content_key(*(f"{file.relative_to(path.parent)} {file_digest(file)}" for file in files))


def load_dataset(source: str, folder: Path | None, options: ReadOptions | None = None) -> Dataset:
    options = options or ReadOptions()
    return to_dataset(read_rows(source, folder, options), options)


def to_dataset(
    parts: Sequence[Rows],
    options: ReadOptions,
    spec: InputSpec | None = None,
    classes: tuple[str, ...] | None = None,
) -> Dataset:
    """Read to fit a model's `spec` and `classes`, if given. The second part is the test split."""
    classes, labels = read_labels(parts, options, classes)
    if isinstance(spec, TableSpec):
        spec = tables.with_categories_of(parts, spec, only_open=True)
    spec = spec or _spec_of(parts, options)
    pieces = [_inputs(part, spec, options) for part in parts]
    inputs = np.concatenate(pieces) if pieces[1:] else pieces[0]
    is_test = np.repeat(np.arange(len(parts)) == 1, list(map(len, parts)))
    names = [n for part in parts for n in images.names(part)] if spec.kind == "image" else None
    return Dataset(Task(classes=classes, inputs=spec), inputs, labels, is_test, tuple(parts), names)


def load_foreign(
    source: str,
    folder: Path | None,
    spec: InputSpec,
    options: ReadOptions,
    count: int,
    rng: np.random.Generator,
) -> Inputs:
    """Up to `count` unlabelled inputs from another domain, in random order."""
    if source == UNLABELLED and isinstance(spec, ImageSpec):
        return bundled.letters_and_photos(spec, count, rng)
    parts = read_rows(source, folder, options)
    chosen = rng.permutation(sum(map(len, parts)))[:count]
    ordered, start, pieces = np.sort(chosen), 0, []
    for part in parts:
        own = ordered[(ordered >= start) & (ordered < start + len(part))] - start
        pieces.append(_inputs(part.take(own), spec, options))
        start += len(part)
    return np.asarray(np.concatenate(pieces)[np.searchsorted(ordered, chosen)])


def _path_of(source: str, folder: Path | None) -> Path | None:
    """None for a data set that is to be downloaded."""
    if folder is None and source in hub.SOURCES:
        return None
    path = (folder or Path()) / source
    if not path.exists():
        where = (
            f"is not in {folder}"
            if folder
            else f"is no file, folder or name ({', '.join([*BUNDLED, *hub.SOURCES])})"
        )
        raise InputError(f"The data set '{source}' {where}.")
    return path


def _spec_of(parts: Sequence[Rows], options: ReadOptions) -> InputSpec:
    if options.kind == "image":
        return images.spec_of(parts[0], options)
    return tables.spec_of(parts, options) if options.kind == "table" else TextSpec()


def _inputs(rows: Rows, spec: InputSpec, options: ReadOptions) -> Inputs:
    match spec:
        case ImageSpec():
            return images.read(rows, spec)
        case TableSpec():
            return tables.read(rows, spec, options)
        case TextSpec():
            texts = rows.column(options.text, "set data.text.").to_pylist()
            for row, text in enumerate(texts, 1):
                if not isinstance(text, str):
                    raise InputError(f"Row {row} of {rows.name} has no text in '{options.text}'.")
            return spec.from_records([{"text": text} for text in texts])
