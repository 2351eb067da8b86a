"""The secrets behind marks, and the ledger's record of when each was in use.

The secrets lie in a file of their own. The ledger holds only commitments to them.
"""

import hashlib
import math
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import Field, TypeAdapter
from sqlalchemy import ColumnElement, and_, false, func, or_, select

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import write_bytes
from victim_service.ledger.database import Database
from victim_service.ledger.schema import IMPORTED, WITHHELD, requests
from victim_service.policy import AnswerPolicy
from victim_service.policy.mark import Mark

_PERIODS_FACT, _FILE_FACT = "mark_periods", "mark_secrets_file"


def commitment_to(secret: bytes) -> str:
    return hashlib.sha256(b"mexmi mark commitment 1\n" + secret).hexdigest()


class MarkSecrets(StrictModel):
    format: int = Field(1, ge=1, le=1)
    secrets: tuple[str, ...] = Field(repr=False)
    """In hexadecimal, oldest first."""

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(
                f"The marks' secrets are not at {path}; name them with --mark-secrets."
            )
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValueError:  # Its message would quote the file.
            raise InputError(f"{path} is not a file of marks' secrets, or is damaged.") from None

    @classmethod
    def rotate(cls, path: Path) -> Self:
        """Add a secret, and keep the earlier ones for tracing."""
        earlier = cls.load(path).secrets if path.exists() else ()
        rotated = cls(secrets=(*earlier, secrets.token_hex(32)))
        write_bytes(path, rotated.model_dump_json(indent=1).encode())
        return rotated

    @property
    def latest(self) -> bytes:
        return bytes.fromhex(self.secrets[-1])

    @property
    def by_commitment(self) -> dict[str, bytes]:
        return {commitment_to(each): each for each in map(bytes.fromhex, self.secrets)}


class Period(StrictModel):
    """It lasts until the next one begins."""

    since: float
    commitment: str | None
    """None while answers were not marked."""
    gap: float = 0


_PERIODS = TypeAdapter(list[Period])


def periods_of(database: Database) -> list[Period]:
    return _PERIODS.validate_json(database.fact(_PERIODS_FACT) or "[]")


def in_marked_periods(periods: Sequence[Period]) -> ColumnElement[bool]:
    ends, moment = [*(period.since for period in periods[1:]), math.inf], requests.c.answered_at
    spans = zip(periods, ends, strict=False)
    within = (
        and_(moment >= period.since, moment < end) for period, end in spans if period.commitment
    )
    return and_(or_(false(), *within), requests.c.protocol.not_in([IMPORTED, WITHHELD]))


def marked_before(database: Database, before: float) -> tuple[int, int]:
    """How many marked queries from before then still have their inputs, and of how many keys."""
    counts = select(func.sum(requests.c.query_count), func.count(requests.c.key_id.distinct()))
    held = requests.c.answered_at < before, requests.c.inputs.is_not(None)
    marked = in_marked_periods(periods_of(database))
    with database.read() as connection:
        queries, keys = connection.execute(counts.where(*held, marked)).one()
    return int(queries or 0), keys


def secrets_file(database: Database, stated: Path | None) -> Path:
    """Left unstated, it is where it last was, and at first beside the ledger."""
    if stated:
        return stated.resolve()
    beside = f"{database.file}.marks" if database.file else "mexmi.marks"
    return Path(database.fact(_FILE_FACT) or beside).resolve()


def note_policy(database: Database, stated: Path | None, policy: AnswerPolicy) -> Path | None:
    """Record whether and how a starting server marks. Return its secrets' file, if it needs one."""
    periods, path, now = periods_of(database), None, Period(since=time.time(), commitment=None)
    if any(step.differs_by_key for step in policy.perturb):
        used = {period.commitment for period in periods} - {None}
        (path := secrets_file(database, stated)).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            held = MarkSecrets.load(path) if used or path.exists() else MarkSecrets.rotate(path)
        if not used <= held.by_commitment.keys():
            raise InputError(f"{path} lacks a secret that this ledger's answers were marked with.")
        database.set_fact(_FILE_FACT, str(path))
        for mark in (step for step in policy.perturb if isinstance(step, Mark)):
            now = now.replace(commitment=commitment_to(held.latest), gap=mark.tie_gap)
    last = periods[-1] if periods else Period(since=0, commitment=None)
    if last.replace(since=now.since) != now:
        database.set_fact(_PERIODS_FACT, _PERIODS.dump_json([*periods, now]).decode())
    return path
