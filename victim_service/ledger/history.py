"""Reading the query log back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Row, bindparam, func, select

from shared.errors import InputError
from shared.modalities import Inputs
from shared.protocols.answers import Answers, Floats
from victim_service.ledger.database import Database
from victim_service.ledger.schema import requests
from victim_service.ledger.served import model_of

PAGE_QUERIES = 1024
_PAGE_BYTES = 32 << 20


class PrunedError(InputError):
    pass


@dataclass(frozen=True)
class Page:
    """Consecutive queries of one key, as detectors need them."""

    inputs: Inputs
    raw_scores: Floats


def unpack_answers(labels: bytes, scores: bytes, count: int) -> Answers:
    return Answers(
        np.frombuffer(labels, np.int32).reshape(count, -1),
        np.frombuffer(scores, np.float32).reshape(count, -1),
    )


def served_answers(row: Row[*tuple[Any, ...]]) -> Answers:
    return unpack_answers(row.labels, row.scores, row.query_count)


class History:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.task = model_of(database).task
        row_bytes = np.prod(self.task.inputs.tensor_metadata()["shape"][1:], dtype=int)
        self._page_queries = int(np.clip(_PAGE_BYTES // row_bytes, 1, PAGE_QUERIES))

    def page(self, key_id: int, offset: int) -> Page | None:
        """The key's next queries after its first `offset`, or None at the end of the log."""
        rows = self._requests(_INPUT_PAGE, key_id, offset)
        if not rows:
            return None
        inputs, raw_scores = zip(*rows, strict=True)
        if None in inputs:
            raise PrunedError("This key's early inputs were pruned, so its log cannot be replayed.")
        return Page(
            self.task.inputs.unpack(b"".join(inputs)),
            np.frombuffer(b"".join(raw_scores), np.float32).reshape(-1, len(self.task.classes)),
        )

    def whole_requests(self, key_id: int) -> Iterator[list[Row[*tuple[Any, ...]]]]:
        """All of a key's requests in order, a page at a time."""
        offset = 0
        while rows := self._requests(_WHOLE_PAGE, key_id, offset):
            yield rows
            offset = rows[-1].query_offset + rows[-1].query_count

    def latest(
        self, key_id: int | None, queries: int, *only_if: ColumnElement[bool]
    ) -> list[Row[*tuple[Any, ...]]]:
        """The newest requests, as many as it takes to hold `queries` queries beyond the first."""
        newest = select(requests.c.id).where(*only_if).limit(queries + 1)
        if key_id is None:
            newest = newest.order_by(requests.c.id.desc())
        else:
            newest = newest.where(requests.c.key_id == key_id)
            newest = newest.order_by(requests.c.query_offset.desc())
        rows: list[Row[*tuple[Any, ...]]] = []
        with self.database.read() as connection:
            for request_id in connection.scalars(newest).all():
                rows += connection.execute(select(requests).where(requests.c.id == request_id))
                if rows[1:] and (queries := queries - rows[-1].query_count) <= 0:
                    break
        return rows

    def times(self) -> tuple[float, float] | None:
        """Of the first query and the last."""
        moment = requests.c.answered_at
        with self.database.read() as connection:
            first, last = connection.execute(select(func.min(moment), func.max(moment))).one()
        return None if first is None else (first, last)

    def sent_under(self, prefix: str) -> list[tuple[int, int]]:
        """The key and size of each request whose idempotency key has this prefix, in order."""
        sent = select(*requests.c["key_id", "query_count"]).order_by(requests.c.id)
        sent = sent.where(requests.c.idempotency_key.startswith(prefix, autoescape=True))
        with self.database.read() as connection:
            return [(key_id, count) for key_id, count in connection.execute(sent)]

    def _requests(self, query: Any, key_id: int, offset: int) -> list[Row[*tuple[Any, ...]]]:
        span = {"key": key_id, "start": offset, "end": offset + self._page_queries}
        with self.database.read() as connection:
            return list(connection.execute(query, span).all())


_WHOLE_PAGE = (
    select(requests)
    .where(
        requests.c.key_id == bindparam("key"),
        requests.c.query_offset >= bindparam("start"),
        requests.c.query_offset < bindparam("end"),
    )
    .order_by(requests.c.query_offset)
)
_INPUT_PAGE = _WHOLE_PAGE.with_only_columns(requests.c.inputs, requests.c.raw_scores)
