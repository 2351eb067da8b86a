"""Adding another gateway's log to the ledger, where the detectors can read it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from sqlalchemy import bindparam, insert, select, update

from shared.config import parse
from shared.errors import InputError
from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.models.runtimes.upstream import Upstream, scores_of
from shared.protocols.answers import Answers
from shared.protocols.io_spec import Wire
from shared.protocols.relay import UNREADABLE
from shared.protocols.replies import ReplyReader, checked
from shared.spelling import label_text
from victim_service.ledger.accounts import Accounts, NewKey
from victim_service.ledger.database import Database
from victim_service.ledger.foreign_log import (
    BadRows,
    Columns,
    Record,
    from_cell,
    records_in,
    seconds_of,
)
from victim_service.ledger.schema import IMPORTED, keys, requests

_CHUNK_ROWS = 4096
_SHOWN = 5


class _Query(NamedTuple):
    answered_at: float
    labels: bytes
    scores: bytes
    raw_scores: bytes
    inputs: bytes


@dataclass(frozen=True)
class Imported:
    added: int
    already_there: int
    clients: int
    bad: dict[int, str]


def import_log(
    path: Path, model: Bundle, database: Database, stated: Mapping[str, str], encoding: str | None
) -> Imported:
    bad, by_client, reader = BadRows(), defaultdict(list), None
    for chunk in batched(records_in(path, encoding, bad), _CHUNK_ROWS, strict=False):
        if reader is None:
            names = list(dict.fromkeys(name for _, record in chunk for name in record))
            reader = _Reader(model, Columns.among(names, stated, model.task.inputs), bad)
        for client, query in reader.queries(chunk):
            by_client[client].append(query)
    if not by_client:
        causes = [f" Row {row}: {cause}" for row, cause in list(bad.by_row.items())[:1]]
        raise InputError(f"{path} has no row that can be read.{''.join(causes)}")
    added = sum(_add(database, client, queries) for client, queries in by_client.items())
    known = sum(map(len, by_client.values())) - added
    return Imported(added, known, len(by_client), dict(sorted(bad.by_row.items())))


class _Reader:
    def __init__(self, model: Bundle, columns: Columns, bad: BadRows) -> None:
        self._model, self._columns, self._bad = model, columns, bad
        self._task = model.task.as_served(())
        self._wire = self._task.wire or Wire()
        self._answers = ReplyReader(self._task.classes, self._wire)
        self._clients: dict[Any, str] = {}

    def queries(self, chunk: Sequence[tuple[int, Record]]) -> Iterator[tuple[str, _Query]]:
        """A chunk with a bad row is halved until that row is alone."""
        try:
            records = [record for _, record in chunk]
            clients = [self._client(record.get(self._columns.client)) for record in records]
            times = [seconds_of(record.get(self._columns.time)) for record in records]
            inputs = self._columns.inputs(records, self._task.inputs, self._wire)
            given = [self._answer(record) for record in records]
        except UNREADABLE as error:
            if len(chunk) == 1:
                is_ours = isinstance(error, InputError)
                cause = str(error).removeprefix("Row 0: ").replace("Row 0", "It")
                self._bad.by_row[chunk[0][0]] = (
                    cause if is_ours else "Its input or answer is unreadable."
                )
                return
            yield from self.queries(chunk[: len(chunk) // 2])
            yield from self.queries(chunk[len(chunk) // 2 :])
            return
        raw = self._raw_scores(inputs, given)
        best, pack = Answers.best_of(raw, _SHOWN), self._task.inputs.pack
        for at, answer in enumerate(given):
            served = (
                (answer.labels, answer.scores) if answer else (best.labels[at], best.scores[at])
            )
            arrays = *served, raw[at], pack(inputs[at : at + 1])
            yield clients[at], _Query(times[at], *(array.tobytes() for array in arrays))

    def _client(self, cell: Any) -> str:
        if cell not in self._clients:
            name = "" if cell is None else label_text(cell)
            self._clients[cell] = parse(NewKey, {"name": name}, "The client").name
        return self._clients[cell]

    def _answer(self, record: Record) -> Answers | None:
        if (cell := record.get(self._columns.answer or "")) in (None, ""):
            return None
        if isinstance(cell, str) and self._answers.find(cell) is None and cell[0] not in "[{":
            cell = float(cell)
        return checked(self._answers.read(from_cell(cell)), 1, self._task)

    def _raw_scores(self, inputs: Inputs, given: Sequence[Answers | None]) -> np.ndarray:
        """Detectors are calibrated on whole scores, so partial ones are worked out too."""
        classes, is_service = (
            len(self._task.classes),
            isinstance(self._model.record.runtime, Upstream),
        )
        raw, missing = np.empty((len(given), classes), np.float32), []
        for at, answer in enumerate(given):
            if answer and (is_service or (answer.scores.size == classes and answer.scores.all())):
                raw[at] = scores_of(answer, classes)[0]
            else:
                missing.append(at)
        raw[missing] = self._model.probabilities(inputs[missing])
        return raw


def _add(database: Database, client: str, queries: list[_Query]) -> int:
    """In order of time. A query is known by its time, its input, and how often those repeat."""
    key_id, seen = Accounts(database).of_client(client).id, Counter[str]()
    fresh: list[tuple[Any, ...]] = []
    own = requests.c.key_id == key_id, requests.c.protocol == IMPORTED
    fields = ["key_id", "query_offset", "query_count", "answered_at", "protocol"]
    fields += ["idempotency_key", *_Query._fields[1:]]
    log = database.compile(insert(requests).values({f: bindparam(f) for f in fields}).inline())
    with database.write() as connection:
        used = connection.scalar(select(keys.c.used).where(keys.c.id == key_id).with_for_update())
        known = set(connection.scalars(select(requests.c.idempotency_key).where(*own)))
        for query in sorted(queries, key=lambda each: each.answered_at):
            name = f"{query.answered_at:.3f}/{xxhash.xxh3_64_hexdigest(query.inputs)}"
            seen[name] += 1
            if (name := f"{IMPORTED}/{name}/{seen[name]}") not in known:
                offset = used + len(fresh)
                fresh.append((key_id, offset, 1, query.answered_at, IMPORTED, name, *query[1:]))
        if fresh:
            connection.exec_driver_sql(log, fresh)
            connection.execute(
                update(keys).where(keys.c.id == key_id).values(used=used + len(fresh))
            )
    return len(fresh)
