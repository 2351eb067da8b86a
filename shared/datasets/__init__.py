"""Find a data set by name: bundled, as `NAME/train.parquet` in a folder, or on the hub."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shared.datasets import bundled, columns, hub
from shared.datasets.base import Dataset
from shared.errors import InputError
from shared.modalities import ImageSpec, InputKind, Inputs, InputSpec

__all__ = ["BUNDLED", "Dataset", "load_dataset", "load_foreign"]

BUNDLED = ("mnist-5k", "letters-and-photos")
"""These need no download, and hold images."""


def load_dataset(
    name: str, folder: Path | None, kind: InputKind = "image", spec: InputSpec | None = None
) -> Dataset:
    """Inputs are read to fit `spec`, if one is given."""
    if name == "mnist-5k":
        return bundled.mnist_5k()
    if name in BUNDLED:
        raise InputError(f"The data set {name} has no labels, so nothing can be trained on it.")
    return columns.to_dataset(*_tables(name, folder), kind, name, spec)


def load_foreign(
    name: str, folder: Path | None, spec: InputSpec, count: int, rng: np.random.Generator
) -> Inputs:
    """Up to `count` unlabelled inputs from another domain, in random order."""
    if name == "letters-and-photos" and isinstance(spec, ImageSpec):
        return bundled.letters_and_photos(spec, count, rng)
    table = pa.concat_tables(part for part in _tables(name, folder) if part is not None)
    return columns.to_inputs(table.take(rng.permutation(len(table))[:count]), spec, name)


def _tables(name: str, folder: Path | None) -> tuple[pa.Table, pa.Table | None]:
    if folder is None:
        (train, test), renames = hub.download(name), hub.SOURCES[name].renames
    else:
        train, renames = [folder / name / "train.parquet"], {}
        test = list((folder / name).glob("test.parquet"))
        if not train[0].is_file():
            raise InputError(f"The data set '{name}' is not in {folder}: there is no {train[0]}.")
    first = _read(train, renames)
    second = _read(test, renames) if test else None
    if second is not None and not first.schema.equals(second.schema):
        raise InputError(f"The train and test files of {name} have different columns.")
    return first, second


def _read(files: list[Path], renames: dict[str, str]) -> pa.Table:
    try:
        table = pa.concat_tables(pq.read_table(file) for file in files)
    except pa.ArrowInvalid:
        raise InputError(f"{files[0]} is not a whole Parquet file.") from None
    renamed = table.rename_columns([renames.get(name, name) for name in table.column_names])
    return renamed.replace_schema_metadata(table.schema.metadata)
