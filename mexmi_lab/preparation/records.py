"""Where each of the truth's rows came from, with its cells, whether or not a model reads them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shared.datasets import Dataset, ReadOptions, Rows
from shared.files import replacing
from shared.protocols.answers import Indices

RECORDS_FILE = "records.parquet"
FILE, ROW = "__file__", "__row__"


def write_records(dataset: Dataset, rows: Indices, options: ReadOptions, folder: Path) -> None:
    tables = [_as_text(part, options) for part in dataset.sources]
    with replacing(folder / RECORDS_FILE) as scratch:
        pq.write_table(pa.concat_tables(tables, promote_options="default").take(rows), scratch)


def read_records(folder: Path, rows: Indices) -> pa.Table | None:
    """`rows` count through the victim's, honest, spare and test rows. None if it has no file."""
    path = folder / RECORDS_FILE
    return pq.read_table(path).take(rows) if path.exists() else None


def _as_text(part: Rows, options: ReadOptions) -> pa.Table:
    skipped = part.find(options.text) if options.kind == "text" else None
    cells = {
        name: column.cast(pa.string())
        for name, column in zip(part.table.column_names, part.table.columns, strict=True)
        if name != skipped and not (column.type.num_fields or pa.types.is_binary(column.type))
    }
    files = pa.repeat(part.name, len(part)) if part.files is None else [*map(str, part.files)]
    return pa.table(cells | {FILE: files, ROW: np.arange(1, len(part) + 1)})
