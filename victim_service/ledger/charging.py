"""The one transaction that charges keys and logs their queries before any answer leaves."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash
from sqlalchemy import Connection, bindparam, insert, select, update

from shared.answers import Answers, Floats
from victim_service.ledger.accounts import Status
from victim_service.ledger.database import Database
from victim_service.ledger.history import served_answers
from victim_service.ledger.schema import keys, requests
from victim_service.refusals import Reason, Refusal

BURST_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Entry:
    """A request that the model has answered and the ledger has not yet seen."""

    key_id: int
    protocol: str
    idempotency_key: str | None
    inputs: bytes
    raw_scores: Floats
    answers: Answers


class DetectorsBehind(Exception):
    """The detectors must read more of this key's log before it is answered again."""


Outcome = Answers | Exception


@dataclass(slots=True)
class _Balance:
    id: int
    status: Status
    quota: int | None
    rate_limit: float | None
    used: int
    paid_until: float


_LOCK_KEYS = (
    select(*(keys.c[name] for name in _Balance.__slots__))
    .where(keys.c.id.in_(bindparam("ids", expanding=True)))
    .order_by(keys.c.id)  # One order on every replica rules out deadlocks.
    .with_for_update(key_share=True)
)
_FIND_RETRIED = select(*(c for c in requests.c if c.name not in ("inputs", "raw_scores"))).where(
    requests.c.idempotency_key.in_(bindparam("names", expanding=True))
)
_LOG = insert(requests)
_CHARGE = update(keys).where(keys.c.id == bindparam("key"))


def commit(
    database: Database, entries: Sequence[Entry], is_behind: Callable[[int, int], bool]
) -> list[Outcome]:
    """Decide each entry in turn, as if it had a transaction of its own.

    `is_behind(key_id, used)` says whether the key must wait for the detectors.
    """
    outcomes: list[Outcome] = []
    logged: list[dict[str, Any]] = []
    with database.write() as connection:
        locked = connection.execute(_LOCK_KEYS, {"ids": list({e.key_id for e in entries})})
        balances = {row[0]: _Balance(*row) for row in locked}
        stored = _stored_answers(connection, entries)
        now = time.time()
        for entry in entries:
            balance, name = balances[entry.key_id], (entry.key_id, entry.idempotency_key)
            digest = xxhash.xxh3_128_digest(entry.inputs) if entry.idempotency_key else None
            if balance.status == "revoked":
                outcomes.append(Refusal(Reason.KEY_INVALID, "The API key has been revoked."))
            elif name in stored:
                outcomes.append(_repeat(*stored[name], digest))
            elif refusal := _refusal(balance, len(entry.answers), now):
                outcomes.append(refusal)
            elif is_behind(balance.id, balance.used):
                outcomes.append(DetectorsBehind())
            else:
                degraded = balance.status == "degraded"
                answers = entry.answers.label_only() if degraded else entry.answers
                logged.append(_log_row(entry, answers, balance.used, digest, now))
                _charge(balance, len(answers), now)
                outcomes.append(answers)
                if digest:
                    stored[name] = (answers, digest)
        if logged:
            connection.execute(_LOG, logged)
            connection.execute(
                _CHARGE,
                [
                    {"key": b.id, "used": b.used, "paid_until": b.paid_until}
                    for b in balances.values()
                ],
            )
    return outcomes


def _stored_answers(
    connection: Connection, entries: Sequence[Entry]
) -> dict[tuple[int, str | None], tuple[Answers, bytes]]:
    names = [entry.idempotency_key for entry in entries if entry.idempotency_key]
    rows = connection.execute(_FIND_RETRIED, {"names": names}).all() if names else []
    return {(r.key_id, r.idempotency_key): (served_answers(r), r.inputs_digest) for r in rows}


def _repeat(answers: Answers, first_digest: bytes, digest: bytes | None) -> Outcome:
    if digest == first_digest:
        return answers
    return Refusal(
        Reason.IDEMPOTENCY_MISMATCH, "This Idempotency-Key was already used with other inputs."
    )


def _refusal(balance: _Balance, count: int, now: float) -> Refusal | None:
    if balance.status == "blocked":
        return Refusal(Reason.KEY_BLOCKED, "The API key is blocked.")
    if balance.quota is not None and balance.used + count > balance.quota:
        left = max(balance.quota - balance.used, 0)
        return Refusal(
            Reason.QUOTA_SPENT,
            f"The request has {count} queries; {left} of the quota of {balance.quota} are left.",
        )
    if balance.rate_limit is not None and (wait := balance.paid_until - BURST_SECONDS - now) >= 0:
        return Refusal(
            Reason.RATE_LIMITED,
            f"The key is over its rate limit of {balance.rate_limit:g} queries a second.",
            math.floor(wait) + 1,
        )
    return None


def _charge(balance: _Balance, count: int, now: float) -> None:
    balance.used += count
    if balance.rate_limit is not None:
        # A batch of any size gets through and is paid off afterwards, so none waits for ever.
        balance.paid_until = max(balance.paid_until, now) + count / balance.rate_limit


def _log_row(
    entry: Entry, answers: Answers, offset: int, digest: bytes | None, now: float
) -> dict[str, Any]:
    return {
        "key_id": entry.key_id,
        "query_offset": offset,
        "query_count": len(answers),
        "answered_at": now,
        "protocol": entry.protocol,
        "idempotency_key": entry.idempotency_key,
        "inputs_digest": digest,
        "labels": answers.labels.tobytes(),
        "scores": answers.scores.tobytes(),
        "raw_scores": entry.raw_scores.tobytes(),
        "inputs": entry.inputs,
    }
