"""Thresholds that decide the exit code."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, PositiveInt

from mexmi_lab.scoring.results import Check, Condition, Decision
from shared.config import StrictModel
from shared.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)] | None


class Gate(StrictModel):
    defence: str | None = None
    """The one to be released. Left out, every defence must pass."""
    max_fidelity: Fraction = None
    max_member_auc: Fraction = None
    max_member_tpr: Fraction = None
    max_accuracy_loss: Fraction = None
    max_false_alarms: Fraction = None
    max_queries_to_alarm: PositiveInt | None = None

    def check(self, defences: Sequence[str], audited: bool) -> None:
        if self.defence not in (None, *defences):
            raise InputError(f"gate.defence must be one of {', '.join(defences)}.")
        if not self.model_dump(exclude_none=True, exclude={"defence"}):
            raise InputError("[gate] sets no threshold, so it could never fail.")
        if not audited and (self.max_member_auc, self.max_member_tpr) != (None, None):
            raise InputError("A gate on membership needs an [audit] table.")

    def judge(self, conditions: Sequence[Condition], decisions: Sequence[Decision]) -> list[Check]:
        rows = {decision.arena: decision for decision in decisions}
        return [
            Check(arena=condition.name, passed=passed, finding=finding)
            for condition in conditions
            if self.defence in (None, condition.defence)
            for passed, finding in self._findings(condition, rows.get(condition.name))
        ]

    def _findings(self, condition: Condition, row: Decision | None) -> Iterator[tuple[bool, str]]:
        if condition.missing:
            yield False, f"{len(condition.missing)} of its cells failed or were skipped"
        if row is None:
            return
        change = row.accuracy_change
        measured = {
            "max_fidelity": row.fidelity.value,
            "max_member_auc": row.member_auc and row.member_auc.value,
            "max_member_tpr": row.member_tpr and row.member_tpr.value,
            "max_accuracy_loss": change and 0 - change.value,
            "max_false_alarms": row.false_alarms and row.false_alarms.value,
        }
        for name, value in measured.items():
            if (limit := getattr(self, name)) is not None:
                shown = "not measured" if value is None else f"{value:.3f}"
                yield value is not None and value <= limit, f"{name} is {limit:g}; found {shown}"
        if limit := self.max_queries_to_alarm:
            late = [
                r.attacker
                for r in condition.runs
                if not r.first_alarm or r.first_alarm.queries > limit
            ]
            outcome = f"not met against {', '.join(dict.fromkeys(late))}" if late else "met"
            yield not late, f"max_queries_to_alarm is {limit}; {outcome}"
