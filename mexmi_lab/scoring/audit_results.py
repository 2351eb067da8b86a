"""`audit.json`. It holds no record, id or key."""

from typing import ClassVar, Literal

from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.membership_metrics import RocMetrics
from shared.config import StrictModel
from shared.files import Record
from shared.provenance import Provenance


class ClassLeak(StrictModel):
    name: str
    candidates: int
    auc: Interval
    tpr_at_1_percent: Interval | None


class AuditFindings(StrictModel):
    """What the attacks found on one target."""

    attacks: dict[str, RocMetrics]
    """Each on all candidates."""
    best: str
    """Chosen on one half of the candidates."""
    held_out: RocMetrics
    """The best attack on the other half."""
    held_out_auc: Interval
    """Likewise, of the attack with the highest AUC, which can be another one."""
    shuffled_auc: Interval
    """The same choice and measurement with membership shuffled."""
    by_class: list[ClassLeak]

    @property
    def headline(self) -> RocMetrics:
        return self.held_out.replace(auc=self.held_out_auc)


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
    population: int
    blind_auc: Interval
    targets: list[Target]
