"""Find a data set by name: among the bundled ones, or as `NAME/train.parquet` in a folder."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from shared.datasets import bundled, parquet
from shared.datasets.base import Dataset
from shared.errors import InputError
from shared.modalities import Inputs, InputSpec

__all__ = ["Dataset", "load_dataset", "load_foreign"]


def load_dataset(name: str, folder: Path | None) -> Dataset:
    if name == "mnist-5k":
        return bundled.mnist_5k()
    return parquet.to_dataset(*_tables(name, folder), name)


def load_foreign(
    name: str, folder: Path | None, spec: InputSpec, count: int, rng: np.random.Generator
) -> Inputs:
    """Up to `count` unlabelled inputs from another domain, in random order."""
    if name == "letters-and-photos":
        return bundled.letters_and_photos(spec, count, rng)
    table = pa.concat_tables(part for part in _tables(name, folder) if part is not None)
    return parquet.to_inputs(table.take(rng.permutation(len(table))[:count]), spec, name)


def _tables(name: str, folder: Path | None) -> tuple[pa.Table, pa.Table | None]:
    if folder is None:
        raise InputError(f"Say with --data which folder holds {name}/train.parquet.")
    train, test = folder / name / "train.parquet", folder / name / "test.parquet"
    if not train.is_file():
        raise InputError(f"The data set '{name}' is not in {folder}: there is no {train}.")
    return parquet.read_table(train), parquet.read_table(test) if test.is_file() else None
