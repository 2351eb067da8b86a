"""The files of an attack's folder, which the referee reads."""

import hashlib
import secrets
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.client.connection import without_query
from attacker_client.client.journal import JOURNAL_FILE, Journal
from attacker_client.client.oracle import Stop
from attacker_client.extraction.settings import AttackSettings
from attacker_client.scorers import MembershipVerdicts
from shared.config import StrictModel, differences
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import Record, file_digest, replacing
from shared.learning.hardware import Hardware

COPY_FOLDER = "copy"
MEMBERS_FILE = "members.csv"

Ending = Literal["budget_spent", "pool_spent"] | Stop
ENDINGS: dict[Ending, str] = {
    "budget_spent": "the budget was used up",
    "pool_spent": "the pool ran out",
    "quota_spent": "the key's quota ran out",
    "blocked": "the service blocked the key",
}


class ServiceMark(StrictModel):
    """Tells services apart. A server may move or a key be replaced, but hardly both at once."""

    url: str
    key_check: str
    """Sixteen bits of the key's hash: enough to compare, too few to recover it from."""

    @classmethod
    def of(cls, url: str, api_key: str | None) -> "ServiceMark":
        check = hashlib.sha256((api_key or "").encode()).hexdigest()[:4]
        return cls(url=without_query(url), key_check=check)

    def is_unlike(self, other: "ServiceMark") -> bool:
        return self.url != other.url and self.key_check != other.key_check


class RunRecord(Record):
    """Written before the first query. A run resumes only under the same settings and pool."""

    filename: ClassVar[str] = "run.json"
    describes: ClassVar[str] = "an attack's folder"

    run_id: str
    settings: AttackSettings
    pool_digest: str
    donor_digest: str | None = None
    service: ServiceMark | None = None

    @classmethod
    def begin(
        cls,
        folder: Path,
        settings: AttackSettings,
        pool: Pool,
        donor: Path | None,
        service: ServiceMark | None,
    ) -> "RunRecord":
        record = cls(
            run_id=secrets.token_hex(8),
            settings=settings,
            pool_digest=pool.digest,
            donor_digest=file_digest(donor) if donor and settings.scorer.needs_donor else None,
            service=service,
        )
        if cls.exists(folder):
            earlier = cls.read(folder)
            changes = differences(earlier.settings.model_dump(), settings.model_dump())
            if earlier.pool_digest != record.pool_digest:
                changes.append("the pool has other contents")
            if earlier.donor_digest != record.donor_digest:
                changes.append("the donor is another model")
            if earlier.service and service and earlier.service.is_unlike(service):
                changes.append(f"it queried {earlier.service.url} with another key")
            if not changes:
                return earlier
            if (journal := Journal(folder)).answered:
                raise InputError(
                    f"{folder} holds a different run ({'; '.join(changes)}); use another --out."
                )
            journal.discard()  # Nothing was paid for.
        elif (folder / JOURNAL_FILE).exists():
            raise InputError(f"{folder} has a journal but no {cls.filename}; use another --out.")
        record.write(folder)
        return record


class Round(StrictModel):
    queries: int
    """All that had been paid for when this round's copy was trained."""
    seconds: float


class Weighting(StrictModel):
    """What the Post-Filter did in the last round."""

    ids: list[str]
    """The pool rows that it took for members."""
    noise_passed: float | None
    """The share of the paid noise that it would take too. Ties at 1.000 can make this large."""


class AttackOutcome(Record):
    filename: ClassVar[str] = "outcome.json"
    describes: ClassVar[str] = "a finished attack"

    ending: Ending
    queries: int
    seconds: float
    rounds: list[Round]
    trusted_scores: bool
    """False if it found the scores perturbed, and learned from labels alone."""
    hardware: Hardware
    weighting: Weighting | None = None


def round_weights(folder: Path, queries: int) -> Path:
    return folder / "rounds" / f"{queries:07d}.safetensors"


def round_shortlist(folder: Path, queries: int) -> Path:
    """The pool rows that the Pre-Filter passed, using that round's copy."""
    return folder / "rounds" / f"{queries:07d}.shortlist.npy"


def write_members(folder: Path, pool: Pool, verdicts: MembershipVerdicts) -> None:
    ids = pool.ids(np.arange(len(pool)))
    table = pa.table({"id": ids, "score": verdicts.scores, "is_member": verdicts.is_member})
    with replacing(folder / MEMBERS_FILE) as scratch:
        pyarrow.csv.write_csv(table, scratch)


def read_members(folder: Path, pool: Pool) -> MembershipVerdicts:
    """Verdicts in the pool's order, however the file has been sorted since."""
    path, types = (
        folder / MEMBERS_FILE,
        {"id": pa.string(), "score": pa.float32(), "is_member": pa.bool_()},
    )
    wanted = pyarrow.csv.ConvertOptions(
        column_types=types, include_columns=list(types), null_values=[]
    )
    try:
        table = pyarrow.csv.read_csv(path, convert_options=wanted)
    except (pa.ArrowInvalid, KeyError):
        raise InputError(f"{path} must be comma-separated, with {', '.join(types)}.") from None
    rows = pool.rows(table["id"].to_pylist())
    order = np.argsort(rows)
    if not np.array_equal(rows[order], np.arange(len(pool))):
        raise InputError(f"{path} does not list each pool row once.")
    return MembershipVerdicts(
        table["score"].to_numpy()[order], table["is_member"].to_numpy()[order]
    )
