"""Reading another gateway's log. A bad row is named and left out, and costs no other."""

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from shared.datasets.cells import MISSING
from shared.datasets.formats import read_parquet
from shared.datasets.text_files import format_of, read_data_text
from shared.errors import InputError
from shared.modalities import Inputs, InputSpec, TableSpec
from shared.protocols.foreign_rows import from_json_rows
from shared.protocols.io_spec import Wire
from shared.protocols.relay import UNREADABLE
from shared.spelling import fold

USUAL_NAMES = {
    "client": ("client", "client_id", "key", "consumer", "user"),
    "time": ("time", "timestamp", "answered_at"),
    "input": ("input", "text", "image"),
    "answer": ("answer", "raw_scores"),
}
_SECONDS_UNTIL = 1e11
"""A greater number counts thousandths of a second, or less."""

Record = Mapping[str, Any]


@dataclass
class BadRows:
    by_row: dict[int, str] = field(default_factory=dict)
    """The cause for each row, counted from 1 below any header."""


def records_in(path: Path, encoding: str | None, bad: BadRows) -> Iterator[tuple[int, Record]]:
    if (suffix := format_of(path)) == ".parquet":
        batches = read_parquet(str(path), [path]).table.to_batches(1 << 14)
        yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
        return
    if suffix not in (".csv", ".tsv", ".jsonl", ".ndjson"):
        raise InputError(f"{path} must end in .csv, .tsv, .jsonl or .parquet.")
    lines = io.StringIO(read_data_text(path, encoding).lstrip(), newline="")
    yield from _csv_records(lines, bad) if suffix in (".csv", ".tsv") else _json_records(lines, bad)


def _json_records(lines: io.StringIO, bad: BadRows) -> Iterator[tuple[int, Record]]:
    for row, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield row, dict(json.loads(line).items())
        except UNREADABLE:
            bad.by_row[row] = "It is not a JSON object."


def _csv_records(lines: io.StringIO, bad: BadRows) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(1 << 26)
    delimiter = max(",;\t|", key=(header := lines.readline()).count)
    rows = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=True)
    names = next(rows, [])
    for row, cells in enumerate(rows, 1):
        if len(cells) == len(names) and any(cells):
            yield row, dict(zip(names, cells, strict=True))
        elif any(cells):
            bad.by_row[row] = f"It has {len(cells)} cells, and the header {len(names)}."


@dataclass(frozen=True)
class Columns:
    client: str
    time: str
    input: str | None
    """None if a table's own columns stand in the log."""
    answer: str | None
    features: dict[str, str]

    @classmethod
    def among(cls, names: Sequence[str], stated: Mapping[str, str], spec: InputSpec) -> Columns:
        spelt, found = {fold(name): name for name in names}, {}
        own = [column.name for column in spec.columns] if isinstance(spec, TableSpec) else []
        features = {name: spelt[fold(name)] for name in own if fold(name) in spelt}
        for role, usual in USUAL_NAMES.items():
            wanted = [stated[role]] if role in stated else [n for n in usual if n not in features]
            found[role] = next((spelt[fold(name)] for name in wanted if fold(name) in spelt), None)
            has_features = role == "input" and own and len(features) == len(own)
            if not found[role] and (role in stated or not (role == "answer" or has_features)):
                known = ", ".join(names[:20])
                raise InputError(
                    f"The log has no {role} column among {known}; name it with --{role}."
                )
        return cls(
            str(found["client"]), str(found["time"]), found["input"], found["answer"], features
        )

    def inputs(self, records: Sequence[Record], spec: InputSpec, wire: Wire) -> Inputs:
        if self.input is None:
            assert isinstance(spec, TableSpec)
            cells = {name: [r.get(own) for r in records] for name, own in self.features.items()}
            for name in (column.name for column in spec.columns if column.kind == "number"):
                cells[name] = [None if _is_gap(cell) else cell for cell in cells[name]]
            return spec.from_columns(cells)
        values = [record[self.input] for record in records]
        if isinstance(values[0], bytes):
            return np.concatenate([spec.from_upload(value) for value in values])
        return from_json_rows(
            [from_cell(value, spec.kind == "text") for value in values], spec, wire
        )


def _is_gap(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def from_cell(value: Any, is_text: bool = False) -> Any:
    """A cell may hold JSON, though a text that only looks like JSON stays a text."""
    if not (isinstance(value, str) and value.startswith('{"text"' if is_text else ("{", "["))):
        return value
    return json.loads(value)


def seconds_of(value: Any) -> float:
    """Since 1970. A time without a zone is read as UTC."""
    try:
        seconds = math.inf if isinstance(value, datetime) else float(value)
    except TypeError, ValueError:
        seconds = math.inf
    if math.isfinite(seconds):
        while seconds > _SECONDS_UNTIL:
            seconds /= 1000
        return seconds
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())
    except AttributeError, ValueError:
        raise InputError(f"{value!r:.40} is no time such as 2027-01-31T14:05:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
