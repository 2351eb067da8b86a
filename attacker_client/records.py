"""The files of an attack's folder, which the referee reads."""

import secrets
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.journal import JOURNAL_FILE, Journal
from attacker_client.oracle import Stop
from attacker_client.scorers import Verdicts
from attacker_client.settings import AttackSettings
from shared.config import StrictModel, differences
from shared.errors import InputError
from shared.files import Record, replacing
from shared.hardware import Hardware
from shared.pool import Pool

COPY_FOLDER = "copy"
MEMBERS_FILE = "members.csv"

Ending = Literal["budget_spent", "pool_spent"] | Stop
ENDINGS: dict[Ending, str] = {
    "budget_spent": "the budget was used up",
    "pool_spent": "the pool ran out",
    "quota_spent": "the key's quota ran out",
    "blocked": "the service blocked the key",
}


class RunRecord(Record):
    """Written before the first query. A run resumes only under the same settings and pool."""

    filename: ClassVar[str] = "run.json"
    describes: ClassVar[str] = "an attack's folder"

    run_id: str
    settings: AttackSettings
    pool_digest: str

    @classmethod
    def begin(cls, folder: Path, settings: AttackSettings, pool: Pool) -> "RunRecord":
        if cls.exists(folder):
            earlier = cls.read(folder)
            changes = differences(earlier.settings.model_dump(), settings.model_dump())
            if earlier.pool_digest != pool.digest:
                changes.append("the pool has other contents")
            if not changes:
                return earlier
            if Journal(folder).answered:
                raise InputError(
                    f"{folder} holds a different run ({'; '.join(changes)}); use another --out."
                )
            (folder / JOURNAL_FILE).unlink(missing_ok=True)  # Nothing was paid for.
        elif (folder / JOURNAL_FILE).exists():
            raise InputError(f"{folder} has a journal but no {cls.filename}; use another --out.")
        record = cls(run_id=secrets.token_hex(8), settings=settings, pool_digest=pool.digest)
        record.write(folder)
        return record


class Round(StrictModel):
    queries: int
    """All that had been paid for when this round's copy was trained."""


class Outcome(Record):
    filename: ClassVar[str] = "outcome.json"
    describes: ClassVar[str] = "a finished attack"

    ending: Ending
    queries: int
    rounds: list[Round]
    hardware: Hardware


def round_weights(folder: Path, queries: int) -> Path:
    return folder / "rounds" / f"{queries:07d}.safetensors"


def round_shortlist(folder: Path, queries: int) -> Path:
    """The pool rows that the Pre-Filter passed, using that round's copy."""
    return folder / "rounds" / f"{queries:07d}.shortlist.npy"


def write_members(folder: Path, pool: Pool, verdicts: Verdicts) -> None:
    ids = pool.ids(np.arange(len(pool)))
    table = pa.table({"id": ids, "score": verdicts.scores, "is_member": verdicts.is_member})
    with replacing(folder / MEMBERS_FILE) as scratch:
        pyarrow.csv.write_csv(table, scratch)


def read_members(folder: Path, pool: Pool) -> Verdicts:
    """Verdicts in the pool's order, however the file has been sorted since."""
    table = pyarrow.csv.read_csv(folder / MEMBERS_FILE)
    rows = pool.rows(table["id"].to_pylist())
    order = np.argsort(rows)
    if not np.array_equal(rows[order], np.arange(len(pool))):
        raise InputError(f"{folder / MEMBERS_FILE} does not list each pool row once.")
    scores = table["score"].to_numpy().astype(np.float32)
    return Verdicts(scores[order], table["is_member"].to_numpy()[order])
