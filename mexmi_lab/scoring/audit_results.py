"""`audit.json`. It holds no record, id or key."""

import datetime
from typing import ClassVar, Literal

from pydantic import Field

from attacker_client.audit.attacks import FEWEST_REFERENCES
from attacker_client.audit.imitation import CLOSE
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.membership_metrics import RocMetrics
from shared.config import StrictModel
from shared.files import Record
from shared.provenance import Provenance


class GroupLeak(StrictModel):
    name: str
    candidates: int
    auc: Interval
    tpr_at_1_percent: Interval | None
    exposed: Interval | None = None


class AuditFindings(StrictModel):
    """What the attacks found on one target."""

    attacks: dict[str, RocMetrics]
    """Each on all candidates."""
    best: str
    """Chosen on one half of the candidates."""
    held_out: RocMetrics
    """The best attack on the other half."""
    held_out_auc: Interval
    shuffled_auc: Interval
    """The same choice and measurement with membership shuffled."""
    by_class: list[GroupLeak]
    by_column: dict[str, list[GroupLeak]] = Field(default_factory=dict)
    exposed: Interval | None = None
    """The share of members that it names while being right nine times in ten."""


ReferenceSource = Literal["victim", "stated", "graph", "answers"]
FailedControl = Literal["blind", "shuffled", "another model"]


class ReferenceChoice(StrictModel):
    learner: str
    source: ReferenceSource
    tried: int
    closeness: float | None
    """None if they are trained exactly as the victim was, or are too few to tell."""
    count: int
    rows: int

    @property
    def is_far(self) -> bool:
        return self.closeness is not None and self.closeness < CLOSE


class CanaryFindings(StrictModel):
    canaries: int
    planted: int
    found: int
    """Planted ones that outscore every one that was left out."""
    guesses: int
    right: int
    epsilon_at_least: float
    """With 95% confidence."""


class Target(StrictModel):
    kind: Literal["live", "saved", "copy"]
    queries: int
    """Sent to the service for this audit."""
    earlier_queries: int | None = 0
    """What the answers or the copy had cost before. None if that is not known."""
    is_another_model: bool = False
    """Whether its labels disagree with those of the prepared victim."""
    findings: AuditFindings


class Audit(Record):
    filename: ClassVar[str] = "audit.json"
    describes: ClassVar[str] = "an audit's folder"
    public: ClassVar[bool] = True

    version: str
    provenance: Provenance | None = None
    prepared: TruthRecord
    settings: AuditSettings
    date: datetime.date | None = None
    population: int = 0
    blind_auc: Interval
    blind_tpr: Interval | None = None
    """What the control that sees no model finds, at 1% false positives."""
    references: ReferenceChoice | None = None
    canaries: CanaryFindings | None = None
    targets: list[Target]

    def shows_leak(self, target: Target) -> bool:
        return beats_controls(target.findings.held_out, self.blind_auc, self.blind_tpr)

    @property
    def failed_controls(self) -> list[FailedControl]:
        """With any of these, the figures may measure something other than a leak."""
        failed: dict[FailedControl, bool] = {
            "blind": not self.blind_auc.is_chance,
            # Only a fault of ours or luck can fail this one, so luck is given little room.
            "shuffled": not all(t.findings.shuffled_auc.is_near(0.5, 2.3) for t in self.targets),
            "another model": any(each.is_another_model for each in self.targets),
        }
        return [control for control, has_failed in failed.items() if has_failed]

    @property
    def lacks_references(self) -> bool:
        return (self.settings.references or 0) < FEWEST_REFERENCES

    @property
    def is_weak(self) -> bool:
        """Whether a leak may well be larger than it found."""
        return self.lacks_references or bool(self.references and self.references.is_far)


def beats_controls(found: RocMetrics, blind_auc: Interval, blind_tpr: Interval | None) -> bool:
    """Whether an attack clearly beats both guessing and the control that sees no model."""
    return _beats(found.auc, blind_auc, 0.5) or _beats(found.tpr_at_1_percent, blind_tpr, 0.01)


def _beats(found: Interval | None, control: Interval | None, chance: float) -> bool:
    bar = chance
    if control:  # One that is clearly above chance may be as high as its interval allows.
        bar = max(chance, control.high if control.low > chance else control.value)
    return found is not None and found.low > bar
