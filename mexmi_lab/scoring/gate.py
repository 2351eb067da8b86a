"""Holding results against a scenario's release gate."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from mexmi_lab.scenario.gate import Gate
from mexmi_lab.scoring.decisions import contenders
from mexmi_lab.scoring.results import Check, Condition, Decision


def judge(
    gate: Gate, conditions: Sequence[Condition], decisions: Sequence[Decision]
) -> list[Check]:
    rows = {decision.arena: decision for decision in decisions}
    return [
        Check(arena=condition.name, passed=passed, finding=finding)
        for condition in conditions
        if gate.defence in (None, condition.defence)
        for passed, finding in _findings(gate, condition, rows.get(condition.name))
    ]


def _findings(gate: Gate, condition: Condition, row: Decision | None) -> Iterator[tuple[bool, str]]:
    if condition.missing:
        yield False, f"{len(condition.missing)} of its cells failed or were skipped"
    if row is None:
        return
    change = row.accuracy_change
    measured = {
        "max_fidelity": max(fmean(r.peak_fidelity for r in runs) for runs in contenders(condition)),
        "max_member_auc": row.member_auc and row.member_auc.value,
        "max_member_tpr": row.member_tpr and row.member_tpr.value,
        "max_accuracy_loss": change and 0 - change.value,
        "max_false_alarms": row.false_alarms and row.false_alarms.value,
    }
    for name, value in measured.items():
        if (limit := getattr(gate, name)) is not None:
            shown = "not measured" if value is None else f"{value:.3f}"
            yield value is not None and value <= limit, f"{name} is {limit:g}; found {shown}"
    if limit := gate.max_queries_to_alarm:
        late = [
            r.attacker for r in condition.runs if not r.first_alarm or r.first_alarm.queries > limit
        ]
        outcome = f"not met against {', '.join(dict.fromkeys(late))}" if late else "met"
        yield not late, f"max_queries_to_alarm is {limit}; {outcome}"
