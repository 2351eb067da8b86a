"""The files of an attack's folder, which the referee reads."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.client.journal_record import JournalRecord, ServiceMark, service_changes
from attacker_client.client.oracle import Ending
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stages import StageNote
from attacker_client.scorers import MembershipVerdicts
from attacker_client.scorers.outsiders import OutsiderKind
from shared.config import StrictModel, differences
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import Record, replacing
from shared.learning.hardware import Hardware

COPY_FOLDER = "copy"
ROUNDS_FOLDER = "rounds"
MEMBERS_FILE = "members.csv"


class RunRecord(JournalRecord):
    """A run resumes only under the same settings and pool."""

    filename: ClassVar[str] = "run.json"
    describes: ClassVar[str] = "an attack's folder"

    settings: AttackSettings
    pool_digest: str
    donor_digest: str | None = None
    service: ServiceMark | None = None

    def changes_since(self, earlier: Self) -> list[str]:
        changes = differences(earlier.settings.model_dump(), self.settings.model_dump())
        if earlier.pool_digest != self.pool_digest:
            changes.append("the pool has other contents")
        if earlier.donor_digest != self.donor_digest:
            changes.append("the donor is another model")
        return changes + service_changes(earlier.service, self.service)


class Round(StrictModel):
    queries: int
    """All that had been paid for when this round's copy was trained."""
    seconds: float


class Weighting(StrictModel):
    """What the Post-Filter did in the last round."""

    ids: list[str]
    """The pool rows that it took for members."""
    noise_passed: float | None
    """The share of the paid outsiders that it would take too. Ties at 1.000 can make this large."""


class AttackOutcome(Record):
    filename: ClassVar[str] = "outcome.json"
    describes: ClassVar[str] = "a finished attack"

    ending: Ending
    queries: int
    seconds: float
    rounds: list[Round]
    trusted_scores: bool
    """False if the scores looked perturbed, so that it judged its learners by the labels alone."""
    hardware: Hardware
    weighting: Weighting | None = None
    code: str | None = None
    """The digest of the code that trained the copies."""
    encoders: tuple[str, ...] = ()
    outsiders: OutsiderKind | None = None
    """What its filters took for non-members."""
    stages: tuple[StageNote, ...] = ()

    @property
    def stand_in(self) -> str | None:
        """In words, if the pool declared no outsiders."""
        names = {"photographs": "letters and patches of photographs", "noise": "random inputs"}
        name = names.get(self.outsiders or "")
        return name and f"had no foreign rows to spare, and took {name} for non-members"


def settings_used(folder: Path) -> AttackSettings:
    """A finished attack's settings, with the encoders that it had in place of the default ones."""
    settings = RunRecord.read(folder).settings
    return settings.replace(encoders=AttackOutcome.read(folder).encoders)


def round_checkpoint(folder: Path, queries: int) -> Path:
    return folder / ROUNDS_FOLDER / f"{queries:07d}"


def round_shortlist(folder: Path, queries: int) -> Path:
    """The pool rows that the Pre-Filter passed, using that round's copy."""
    return folder / ROUNDS_FOLDER / f"{queries:07d}.shortlist.npy"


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
    except pa.ArrowInvalid, KeyError:
        raise InputError(f"{path} must be comma-separated, with {', '.join(types)}.") from None
    rows = pool.rows(table["id"].to_pylist())
    order = np.argsort(rows)
    if not np.array_equal(rows[order], np.arange(len(pool))):
        raise InputError(f"{path} does not list each pool row once.")
    return MembershipVerdicts(
        table["score"].to_numpy()[order], table["is_member"].to_numpy()[order]
    )
