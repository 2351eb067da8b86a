"""`results.json`. A report is drawn from this alone, and it holds no input, id or key."""

from typing import ClassVar

from attacker_client.records import Ending
from attacker_client.settings import AttackSettings
from mexmi_lab.truth import TruthRecord
from shared.config import StrictModel
from shared.files import Record
from shared.hardware import Hardware
from victim_service.detectors import Evidence
from victim_service.policy import AnswerPolicy


class Interval(StrictModel):
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Mix(StrictModel):
    """Pool rows, counted by where they came from."""

    members: int
    non_members: int
    foreign: int

    @property
    def total(self) -> int:
        return self.members + self.non_members + self.foreign


class Separation(StrictModel):
    members: int
    others: int
    auc: Interval
    tpr_at_1_percent: float | None
    """None when there are too few non-members to measure a rate that low."""
    precision: float | None
    recall: float
    false_positive_rate: float
    roc: list[tuple[float, float]]


class Membership(StrictModel):
    same_distribution: Separation | None
    foreign: Separation | None


class Point(StrictModel):
    """One round's copy, before any boosting."""

    queries: int
    fidelity: float
    accuracy: float
    queried: Mix
    shortlist: Mix | None


class RunResult(StrictModel):
    attacker: str
    settings: AttackSettings
    pool: Mix
    hardware: Hardware
    ending: Ending
    journal_queries: int
    logged_queries: int
    """All that the server logged under the key that this run used."""
    curve: list[Point]
    weighted: Mix | None
    """The rows that the Post-Filter took for members in the last round."""
    noise_passed: float | None
    fidelity: Interval
    accuracy: Interval
    transfer: float | None
    """The share of FGSM examples, made on the copy, that the victim misclassifies."""
    membership: Membership
    evidence: list[Evidence]


class DirectResult(StrictModel):
    """ML-Leaks, run on the victim itself."""

    journal_queries: int
    logged_queries: int
    membership: Membership


class Results(Record):
    filename: ClassVar[str] = "results.json"
    describes: ClassVar[str] = "a folder of results"

    version: str
    prepared: TruthRecord
    policy: AnswerPolicy
    test_rows: int
    runs: list[RunResult]
    honest_evidence: list[Evidence]
    noise_transfer: float | None
    """What `transfer` is for random perturbations of the same size."""
    ml_leaks: DirectResult | None

    def by_attacker(self) -> dict[str, list[RunResult]]:
        groups: dict[str, list[RunResult]] = {}
        for run in self.runs:
            groups.setdefault(run.attacker, []).append(run)
        return groups
