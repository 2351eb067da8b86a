"""`results.json`. A report is drawn from this alone, and it holds no input, id or key."""

import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from attacker_client.client.oracle import Ending
from attacker_client.extraction.stages import StageNote
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.scenario.gate import Accept
from mexmi_lab.scenario.schema import KeySupply
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.intervals import Interval, proportion
from mexmi_lab.scoring.membership_metrics import RocMetrics
from mexmi_lab.scoring.row_flags import PackedFlags
from shared.config import StrictModel
from shared.files import Record
from shared.learning.hardware import Hardware
from shared.provenance import Provenance
from victim_service.detectors import Evidence

SKIPPED = "It was skipped."


class Mix(StrictModel):
    """Pool rows, counted by where they came from."""

    members: int
    non_members: int
    foreign: int

    @property
    def total(self) -> int:
        return self.members + self.non_members + self.foreign


class Membership(StrictModel):
    same_distribution: RocMetrics | None
    foreign: RocMetrics | None


class Point(StrictModel):
    """One round's copy, before any final retraining."""

    queries: int
    seconds: float
    fidelity: float
    accuracy: float
    queried: Mix
    shortlist: Mix | None


class Rung(StrictModel):
    """A copy made with full effort from the attack's first queries."""

    queries: int
    keys: int
    seconds: float
    fidelity: float


class FirstAlarm(StrictModel):
    detector: str
    queries: int
    """Over all of the attacker's keys."""
    fidelity: Interval
    """Of the copy that the attacker would have made if stopped right then."""


class HonestCost(StrictModel):
    """What the honest clients of one server got."""

    clients: int
    flagged: int
    answered: Interval
    accuracy: Interval
    """A refused query counts as wrong."""
    accuracy_change: Interval
    """From the undefended model, on the same inputs."""
    calibration_error: Interval
    distortion: Interval
    """The L1 distance between served and true scores."""
    latency_ms: Interval
    evidence: list[Evidence]
    """The first client's."""


class RunResult(StrictModel):
    attacker: str
    cell: str | None = None
    """The folder under `cells/`."""
    seed: int
    budget: int
    keys: int | None
    settings: dict[str, Any]
    """Plain data, so that results open without the plug-ins that made them."""
    assumptions: list[str]
    """What it was given beyond the scenario's pool."""
    pool: Mix
    hardware: Hardware
    code: str | None = None
    """The digest of the code that trained its copies."""
    ending: Ending
    journal_queries: int
    logged_queries: int | None
    """All that the server logged under this run's keys. None at an endpoint."""
    seconds: float
    curve: list[Point]
    weighted: Mix | None
    """The rows that the Post-Filter took for members in the last round."""
    noise_passed: float | None
    trusted_scores: bool
    fidelity: Interval
    accuracy: Interval
    transfer: float | None
    """The share of FGSM examples, made on the copy, that the victim misclassifies."""
    noise_transfer: float | None
    """The same for random perturbations of that size."""
    membership: Membership
    evidence: list[Evidence]
    """Of its first key."""
    first_alarm: FirstAlarm | None
    flagged_as_group: bool
    honest: HonestCost | None = None
    rungs: list[Rung] | None = None
    """The search for the cheapest copy that reaches the target. None if there was no search."""
    commonest_class: float | None = None
    """The fidelity of always giving the victim's commonest answer."""
    on_errors: Interval | None = None
    """Fidelity on the test rows that the victim gets wrong."""
    agreement: PackedFlags | None = None
    """The test rows on which the final copy agrees with the victim."""
    key_odds: tuple[float, ...] = ()
    """Each of its keys' log-likelihood ratio, for the test across keys."""
    stages: tuple[StageNote, ...] = ()
    traced: Literal["named", "as a group", "not traced"] | None = None
    """Whether its final copy led back to its keys. None if answers were not marked."""

    @property
    def peak_fidelity(self) -> float:
        """Of the best copy that it held at any time."""
        earlier = [each.fidelity for each in self.curve] + [r.fidelity for r in self.rungs or ()]
        return max([self.fidelity.value, *earlier])


class LabelControl(StrictModel):
    """An attacker's copy when it is given true labels in place of the API."""

    attacker: str
    labels: int
    fidelity: Interval
    on_errors: Interval | None


class HonestReplay(StrictModel):
    """Many honest clients, put through the detectors without a server."""

    is_flagged: list[bool]
    key_odds: list[float]
    """Each one's log-likelihood ratio at some moment of its life, if a detector gives one."""
    specialised: tuple[bool, ...] = ()
    """Whether each of some further clients was flagged, who keep to one kind of input."""


class FalseAlarms(StrictModel):
    clients: int
    flagged: int
    """By their own queries, so that enforcement would act on them."""
    caught: int
    """Others, named with a suspicious group while an attack ran."""
    specialised: int = 0
    specialised_flagged: int = 0

    @property
    def of_specialised(self) -> Interval | None:
        return proportion(self.specialised_flagged, self.specialised) if self.specialised else None


class DirectResult(StrictModel):
    """ML-Leaks, run on the victim itself."""

    journal_queries: int
    logged_queries: int | None
    membership: Membership


class Missing(StrictModel):
    cell: str
    reason: str


class Condition(StrictModel):
    """One victim behind one defence."""

    name: str
    victim: str
    defence: str
    description: str
    price: float
    prepared: TruthRecord
    runs: list[RunResult]
    audit: Audit | None = None
    ml_leaks: DirectResult | None = None
    keys: KeySupply | None = None
    controls: tuple[LabelControl, ...] = ()
    missing: tuple[Missing, ...] = ()
    """Cells that failed or were skipped."""
    api: dict[str, Any] | None = None
    """The defence's settings that are not the defaults."""
    false_alarms: FalseAlarms | None = None
    test_digest: str | None = None
    correct: PackedFlags | None = None
    """The test rows that the undefended victim gets right."""

    @property
    def is_watched(self) -> bool:
        return any(run.evidence for run in self.runs)

    def by_attacker(self) -> dict[str, list[RunResult]]:
        groups: dict[str, list[RunResult]] = {}
        for run in self.runs:
            groups.setdefault(run.attacker, []).append(run)
        return groups


class Reached(StrictModel):
    """The cheapest way found to the target fidelity. Intervals span the seeds that got there."""

    attacker: str
    seeds: int
    queries: Interval
    money: Interval
    seconds: Interval


class Decision(StrictModel):
    """One row of the decision table."""

    arena: str
    attacker: str
    """The one with the highest fidelity, as chosen on other test rows than it is measured on."""
    seeds: int
    fidelity: Interval
    change: Interval | None
    """From the baseline, seed by seed and row by row. None if either is incomplete."""
    reached: Reached | None
    alarmed_seeds: int
    flagged_as_group: bool
    alarm_queries: Interval | None
    alarm_fidelity: Interval | None
    member_auc: Interval | None
    member_tpr: Interval | None
    """At 1% false positives."""
    honest_accuracy: Interval | None
    accuracy_change: Interval | None
    calibration_error: Interval | None
    distortion: Interval | None
    false_alarms: Interval | None
    latency_ms: Interval | None
    commonest_class: Interval | None = None
    on_errors: Interval | None = None
    true_label_fidelity: Interval | None = None
    true_label_on_errors: Interval | None = None
    baseline: str | None = None
    tied_with: str | None = None
    """The attacker that did best on the other half of the test rows, if that is another."""
    incomplete: bool = False
    traced_seeds: int | None = None
    """The seeds in which that attacker's copy was traced. None if answers were not marked."""


Outcome = Literal["passed", "failed", "inconclusive"]


class Check(StrictModel):
    arena: str
    passed: bool
    finding: str
    outcome: Outcome = Field(default_factory=lambda c: "passed" if c.get("passed") else "failed")
    name: str = "gate"
    limit: float | None = None
    found: Interval | None = None


class Results(Record):
    filename: ClassVar[str] = "results.json"
    describes: ClassVar[str] = "a folder of results"
    public: ClassVar[bool] = True

    version: str
    provenance: Provenance | None = None
    scenario: str
    settings: dict[str, Any]
    target_fidelity: float
    arenas: list[Condition]
    decisions: list[Decision]
    gate: list[Check] | None
    date: datetime.date | None = None
    currency: str | None = None
    accept: Accept = Accept()

    @property
    def runs(self) -> list[RunResult]:
        return [run for condition in self.arenas for run in condition.runs]

    def rows(self) -> list[tuple[Condition, Decision | None]]:
        """A condition none of whose attacks finished has no decision."""
        decided = {row.arena: row for row in self.decisions}
        return [(condition, decided.get(condition.name)) for condition in self.arenas]

    @property
    def exit_code(self) -> int:
        if self.gate and not all(check.passed for check in self.gate):
            return 1
        return 3 if any(m.reason != SKIPPED for a in self.arenas for m in a.missing) else 0
