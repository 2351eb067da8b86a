"""A study's `results.json`."""

from typing import ClassVar

from mexmi_lab.scenario.study import Study
from mexmi_lab.scoring.intervals import Interval
from shared.config import StrictModel
from shared.files import Record


class AttackMetrics(StrictModel):
    """Over a setting's runs."""

    accuracy: Interval
    precision: Interval | None
    recall: Interval
    auc: Interval


class Setting(StrictModel):
    source: str
    model: str
    share: float
    rows: int
    victim_accuracy: Interval
    always_member: float
    paper: AttackMetrics
    ours: AttackMetrics


class StudyResults(Record):
    filename: ClassVar[str] = "results.json"
    describes: ClassVar[str] = "a folder of results"
    public: ClassVar[bool] = True

    version: str
    study: Study
    settings: list[Setting]
    notes: list[str]

    exit_code: ClassVar[int] = 0
