"""CSV and its relatives, as people save them. Every cell stays text here."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from shared.datasets.base import ReadOptions
from shared.errors import InputError
from shared.files import read_text
from shared.spelling import fold

DELIMITERS = "\t;|,"
"""Commas come last, and so lose ties: they also occur in numbers and sentences."""
HEADER_WITHIN = 50
MAX_CELL_CHARACTERS = 1_000_000


def read_delimited(path: Path, options: ReadOptions) -> pa.Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    text = read_text(path)
    delimiter, start, names = _layout(path, text, options)
    used = [index for index, name in enumerate(names) if name]
    if len({fold(names[index]) for index in used}) < len(used):
        raise InputError(f"{path} has two columns of the same name.")
    header, records = list(map(fold, names)), []
    for line, cells in _lines(path, text, delimiter):
        if line <= start or not any(cells):
            continue
        if fold(cells[0]) == header[0] and list(map(fold, cells)) == header:
            continue  # Files that were joined repeat their header.
        if len(cells) <= used[-1] or any(cells[len(names) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, and there are {len(names)} columns."
            )
        if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
            raise InputError(f"A quotation mark in line {line} of {path} swallows the next rows.")
        records.append(cells)
    return pa.table({names[i]: pa.array([r[i] for r in records], pa.string()) for i in used})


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
    raise InputError(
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
