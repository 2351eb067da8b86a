"""The query log as a table with one row a query, written a page at a time."""

import base64
import csv
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from shared.errors import InputError
from shared.files import as_text, replacing
from victim_service.ledger.accounts import Account
from victim_service.ledger.history import History, served_answers

Rows = list[dict[str, Any]]

_COLUMNS = {
    "key": pa.string(),
    "query": pa.int64(),
    "answered_at": pa.timestamp("us", "UTC"),
    "protocol": pa.string(),
    "label": pa.string(),
    "score": pa.float32(),
    "labels": pa.list_(pa.string()),
    "scores": pa.list_(pa.float32()),
    "raw_scores": pa.list_(pa.float32()),
}


def export(history: History, accounts: Sequence[Account], path: Path, with_inputs: bool) -> int:
    """Write the format that the file's suffix names, and return the number of queries."""
    writers = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines}
    if (write := writers.get(path.suffix.lower())) is None:
        raise InputError(f"The file's name must end in one of {', '.join(writers)}.")
    as_file = history.task.inputs.travels_as_file
    extra = {"input": pa.binary() if as_file else pa.string()} if with_inputs else {}
    count = 0

    def pages() -> Iterator[Rows]:
        nonlocal count
        for account in accounts:
            for page in history.whole_requests(account.id):
                rows = [
                    r for request in page for r in _rows(history, account, request, with_inputs)
                ]
                count += len(rows)
                yield rows

    with replacing(path) as scratch:
        write(scratch, pa.schema(_COLUMNS | extra), pages())
    return count


def _rows(
    history: History, account: Account, request: Any, with_inputs: bool
) -> Iterator[dict[str, Any]]:
    classes, spec = history.task.classes, history.task.inputs
    answers = served_answers(request)
    raw_scores = np.frombuffer(request.raw_scores, np.float32).reshape(len(answers), -1)
    inputs = spec.unpack(request.inputs) if with_inputs and request.inputs else None
    answered_at = datetime.fromtimestamp(request.answered_at, UTC)
    for index, labels in enumerate(answers.labels.tolist()):
        row = {
            "key": account.name,
            "query": request.query_offset + index + 1,
            "answered_at": answered_at,
            "protocol": request.protocol,
            "label": classes[labels[0]],
            "score": answers.scores[index, 0],
            "labels": [classes[label] for label in labels],
            "scores": answers.scores[index],
            "raw_scores": raw_scores[index],
        }
        if with_inputs and inputs is None:
            row["input"] = None
        elif inputs is not None and spec.travels_as_file:
            row["input"] = spec.to_upload(inputs[index]).content
        elif inputs is not None:
            row["input"] = _json(spec.to_record(inputs[index]))
        yield row


def _write_parquet(path: Path, schema: pa.Schema, pages: Iterator[Rows]) -> None:
    with pq.ParquetWriter(path, schema) as writer:
        for rows in pages:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _write_json_lines(path: Path, schema: pa.Schema, pages: Iterator[Rows]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for rows in pages:
            file.writelines(f"{_json(row)}\n" for row in rows)


def _write_csv(path: Path, schema: pa.Schema, pages: Iterator[Rows]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(schema.names)
        for rows in pages:
            writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return _json(value)
    if isinstance(value, bytes):
        return _base64(value)
    return as_text(value) if isinstance(value, str) else value


def _json(value: object) -> str:
    return orjson.dumps(value, default=_base64, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
