"""CSV and its relatives, as people save them. Every cell stays text here."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shared.datasets.base import ReadOptions
from shared.errors import InputError
from shared.spelling import fold

DELIMITERS = "\t;|,"
"""Commas come last, and so lose ties: they also occur in numbers and sentences."""
HEADER_WITHIN = 50
MAX_CELL_CHARACTERS = 1_000_000


class NoHeader(InputError):
    pass


def read_delimited(path: Path, text: str, options: ReadOptions) -> pa.Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    head = text[: 4 * MAX_CELL_CHARACTERS]
    delimiter, start, names = _layout(path, head, options)
    used = [index for index, name in enumerate(names) if name]
    if len({fold(names[index]) for index in used}) < len(used):
        raise InputError(f"{path} has two columns of the same name.")
    skipped = sum(len(line.encode()) for line in islice(io.StringIO(head, newline=""), start))
    body = pa.py_buffer(text.encode()).slice(skipped)
    columns = _regular_columns(body, delimiter, len(names), used)
    if columns is None:
        records = list(_records(path, text, delimiter, start, names))
        columns = [pa.array([record[index] for record in records], pa.string()) for index in used]
    table = pa.table(columns, names=[names[index] for index in used])
    return _without_filler(table)


def _regular_columns(
    body: pa.Buffer, delimiter: str, width: int, used: list[int]
) -> list[pa.ChunkedArray] | None:
    """None unless all rows are of one width and plainly quoted. Arrow forgives stray quotes."""
    content = np.frombuffer(body, np.uint8)
    quotes = np.flatnonzero(content == ord('"'))
    outside = np.r_[quotes[::2] - 1, quotes[1::2] + 1]
    beside = content[outside[(outside >= 0) & (outside < len(content))]]
    is_plain = len(quotes) % 2 == 0 and np.isin(beside, [*f'{delimiter}\r\n"'.encode()]).all()
    if not is_plain or (len(quotes) and delimiter == "\t"):
        return None
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=8 << 20),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=len(quotes) > 0),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [table.column(index) for index in used]


def _records(
    path: Path, text: str, delimiter: str, start: int, names: list[str]
) -> Iterator[list[str]]:
    """Slowly, with a line's number for whatever is wrong."""
    needed = max(index for index, name in enumerate(names) if name) + 1
    for line, cells in _lines(path, text, delimiter):
        if line <= start or not any(cells):
            continue
        if len(cells) < needed or any(cells[len(names) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, and there are {len(names)} columns."
            )
        if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
            raise InputError(f"A quotation mark in line {line} of {path} swallows the next rows.")
        yield cells


def _without_filler(table: pa.Table) -> pa.Table:
    """Drop blank rows, and the headers that joined files repeat."""
    rows = np.arange(len(table))
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column if len(rows) == len(table) else column.take(rows)
        plain = pc.ascii_lower(pc.utf8_trim(cells, " \t\ufeff"))
        filler = pc.ascii_lower(pa.array(["", name]))
        rows = rows[pc.is_in(plain, filler).to_numpy(zero_copy_only=False)]
        if len(rows) == 0:
            return table
    return table.take(np.delete(np.arange(len(table)), rows))


def _layout(path: Path, text: str, options: ReadOptions) -> tuple[str, int, list[str]]:
    """The delimiter, the line after which the rows begin, and the columns' names.

    The header is the line that names a column we expect, which tells it from a title above it.
    """
    expected, found = {fold(options.label), fold(options.text)}, []
    for delimiter in DELIMITERS:
        early = list(islice(_lines(path, text, delimiter, strict=False), HEADER_WITHIN))
        if not options.columns:
            headers = [(line, cells) for line, cells in early if expected & set(map(fold, cells))]
            found += [
                (sum(map(bool, cells)), delimiter, line, cells) for line, cells in headers[:2]
            ]
        elif fitting := [line for line, cells in early if len(cells) == len(options.columns)]:
            found.append((len(fitting), delimiter, fitting[0] - 1, list(options.columns)))
    if found:
        return max(found, key=lambda layout: layout[0])[1:]
    if options.columns:
        raise InputError(
            f"No early line of {path} has {len(options.columns)} cells, as data.columns has."
        )
    raise NoHeader(
        f"No early line of {path} names a column '{options.label}'; set data.label, or "
        "data.columns if the file has no header."
    )


def _lines(
    path: Path, text: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {line} of {path} cannot be read: {error}.") from None
