"""The one transaction that charges keys and logs their queries before any answer leaves."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import xxhash
from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.engine.interfaces import DBAPICursor

from shared.protocols.answers import Answers, Floats
from victim_service.api.refusals import Reason, Refusal
from victim_service.ledger.accounts import Status
from victim_service.ledger.database import Database
from victim_service.ledger.history import unpack_answers
from victim_service.ledger.schema import keys, requests

BURST_SECONDS = 1.0

# One statement for many rows: the driver gives up the interpreter lock at every statement.
_ROWS_PER_INSERT = 32


@dataclass(frozen=True, slots=True)
class ScoredRequest:
    """A request that the model has answered and the ledger has not yet seen."""

    key_id: int
    protocol: str
    idempotency_key: str | None
    inputs: bytes
    raw_scores: Floats
    answers: Answers


class DetectorsBehind(Exception):
    """The detectors must read more of this key's log before it is answered again."""


class Charged(NamedTuple):
    answers: Answers
    offset: int
    """How many of the key's queries the log holds before these."""


ChargeResult = Charged | Exception


@dataclass(slots=True)
class Balance:
    id: int
    status: Status
    quota: int | None
    rate_limit: float | None
    used: int
    paid_until: float
    withheld: int

    def refusal(self, count: int, now: float) -> Refusal | None:
        if self.status == "revoked":
            return Refusal(Reason.KEY_INVALID, "The API key has been revoked.")
        if self.status == "blocked":
            return Refusal(Reason.KEY_BLOCKED, "The API key is blocked.")
        if self.quota is not None and count > (left := self.quota - self.used + self.withheld):
            return Refusal(
                Reason.QUOTA_SPENT,
                f"The request has {count} queries; {max(left, 0)} of the quota of {self.quota} "
                "are left.",
            )
        if self.rate_limit is not None and (wait := self.paid_until - BURST_SECONDS - now) >= 0:
            return Refusal(
                Reason.RATE_LIMITED,
                f"The key is over its rate limit of {self.rate_limit:g} queries a second.",
                math.floor(wait) + 1,
            )
        return None

    def charge(self, count: int, now: float) -> None:
        self.used += count
        if self.rate_limit is not None:
            # A batch of any size gets through and is paid off afterwards, so none waits for ever.
            self.paid_until = max(self.paid_until, now) + count / self.rate_limit


class _LogRow(NamedTuple):
    """The columns of `requests` after its id, in the table's order."""

    key_id: int
    query_offset: int
    query_count: int
    answered_at: float
    protocol: str
    idempotency_key: str | None
    inputs_digest: bytes | None
    labels: bytes
    scores: bytes
    raw_scores: bytes
    inputs: bytes


class Charger:
    """`is_behind(key_id, used)` says whether a key must wait for the detectors."""

    def __init__(
        self, database: Database, is_behind: Callable[[int, int], bool], refuses: bool = True
    ) -> None:
        self._database = database
        self._refuses = refuses
        self._find_balance = database.compile(
            select(*keys.c[Balance.__slots__]).where(keys.c.id == bindparam("key"))
        )
        self._is_behind = is_behind
        self._lock_keys = cache(self._compile_lock)
        self._log = cache(self._compile_log)
        self._charge = database.compile(
            update(keys)
            .values(used=bindparam("used"), paid_until=bindparam("paid_until"))
            .where(keys.c.id == bindparam("key"))
        )
        self._find_retried = database.compile(
            select(
                *requests.c["labels", "scores", "query_count", "query_offset", "inputs_digest"]
            ).where(
                requests.c.key_id == bindparam("key"),
                requests.c.idempotency_key == bindparam("name"),
            )
        )

    def balance(self, key_id: int, idempotency_key: str | None) -> Balance | None:
        """None if a request under this idempotency key has been answered already."""
        with self._database.read_compiled() as cursor:
            if idempotency_key:
                cursor.execute(self._find_retried, (key_id, idempotency_key))
                if cursor.fetchall():
                    return None
            cursor.execute(self._find_balance, (key_id,))
            return Balance(*cursor.fetchall()[0])

    def commit(self, entries: Sequence[ScoredRequest]) -> list[ChargeResult]:
        """Decide each entry in turn, as if it had a transaction of its own."""
        if not entries:
            return []
        logged: list[_LogRow] = []
        ids = list({entry.key_id for entry in entries})
        # Repeating an id up to a power of two keeps the number of distinct statements small.
        ids += ids[:1] * ((1 << (len(ids) - 1).bit_length()) - len(ids))
        with self._database.write_compiled() as cursor:
            cursor.execute(self._lock_keys(len(ids)), ids)
            balances = {row[0]: Balance(*row) for row in cursor.fetchall()}
            now = time.time()
            outcomes = [self._decide(cursor, e, balances[e.key_id], now, logged) for e in entries]
            for start in range(0, len(logged), _ROWS_PER_INSERT):
                rows = logged[start : start + _ROWS_PER_INSERT]
                cursor.execute(self._log(len(rows)), list(chain.from_iterable(rows)))
            if logged:
                cursor.executemany(
                    self._charge, [(b.used, b.paid_until, b.id) for b in balances.values()]
                )
        return outcomes

    def _decide(
        self,
        cursor: DBAPICursor,
        entry: ScoredRequest,
        balance: Balance,
        now: float,
        logged: list[_LogRow],
    ) -> ChargeResult:
        count, digest = len(entry.answers), None
        refusal = balance.refusal(count, now) if self._refuses else None
        if entry.idempotency_key and balance.status != "revoked":
            digest = xxhash.xxh3_128_digest(entry.inputs)
            if earlier := self._earlier(cursor, entry, logged):
                if earlier[-1] == digest:
                    return Charged(unpack_answers(*earlier[:3]), earlier[3])
                message = "This Idempotency-Key was already used with other inputs."
                return Refusal(Reason.IDEMPOTENCY_MISMATCH, message)
        if refusal:
            return refusal
        if self._is_behind(balance.id, balance.used):
            return DetectorsBehind()
        is_degraded = balance.status == "degraded" and self._refuses
        answers = entry.answers.label_only() if is_degraded else entry.answers
        logged.append(
            _LogRow(
                entry.key_id,
                balance.used,
                count,
                now,
                entry.protocol,
                entry.idempotency_key,
                digest,
                answers.labels.tobytes(),
                answers.scores.tobytes(),
                entry.raw_scores.tobytes(),
                entry.inputs,
            )
        )
        balance.charge(count, now)
        return Charged(answers, balance.used - count)

    def _earlier(self, cursor: DBAPICursor, entry: ScoredRequest, logged: list[_LogRow]) -> Any:
        """The first request under this idempotency key, in this batch or in the log."""
        for row in logged:
            if row.idempotency_key == entry.idempotency_key and row.key_id == entry.key_id:
                return row.labels, row.scores, row.query_count, row.query_offset, row.inputs_digest
        cursor.execute(self._find_retried, (entry.key_id, entry.idempotency_key))
        return next(iter(cursor.fetchall()), None)

    def _compile_log(self, count: int) -> str:
        rows: list[dict[str, Any]] = [
            {f: bindparam(f"{f}_{row}") for f in _LogRow._fields} for row in range(count)
        ]
        return self._database.compile(insert(requests).values(rows).inline())

    def _compile_lock(self, count: int) -> str:
        return self._database.compile(
            select(*keys.c[Balance.__slots__])
            .where(keys.c.id.in_([bindparam(f"key_{index}") for index in range(count)]))
            .order_by(keys.c.id)  # One order on every replica rules out deadlocks.
            .with_for_update(key_share=True)
        )
