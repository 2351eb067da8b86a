"""How bad it is: a severity for copying, leakage and detection, each by a stated rule."""

from dataclasses import dataclass
from typing import Literal

from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.best_copy import contenders
from mexmi_lab.scoring.results import Condition, Decision, RunResult

Topic = Literal["copying", "leakage", "detection"]
Severity = Literal["high", "medium", "low", "unknown"]
HIGH_TPR = 0.05
HIGH_AUC = 0.7
"""Where there are too few records to measure the rate."""


@dataclass(frozen=True)
class Verdict:
    topic: Topic
    severity: Severity


def verdicts(condition: Condition, row: Decision | None, target: float) -> list[Verdict]:
    if row is None or condition.missing:
        return [Verdict(topic, "unknown") for topic in ("copying", "leakage", "detection")]
    return [
        Verdict("copying", _copying(condition, row, target)),
        Verdict("leakage", leakage(condition.audit)),
        Verdict("detection", _detection(condition, target)),
    ]


def faced_full_strength(condition: Condition) -> bool:
    """Whether the whole portfolio attacked it, with public encoders if there are any."""
    is_table = condition.prepared.task.inputs.kind == "table"
    return any(
        run.rungs is not None
        and run.settings.get("distil")
        and not run.settings.get("learners")
        and (is_table or run.settings.get("encoders") != [])
        for run in condition.runs
    )


def _copying(condition: Condition, row: Decision, target: float) -> Severity:
    if row.reached:
        return "high"
    if not (faced_full_strength(condition) and row.commonest_class):
        return "unknown"
    halfway = (min(row.commonest_class.value, target) + target) / 2
    return "low" if row.fidelity.high < halfway else "medium"


def leakage(audit: Audit | None) -> Severity:
    if audit is None or set(audit.failed_controls) - {"blind"}:
        return "unknown"
    found = (target := audit.targets[0]).findings.held_out
    tpr = found.tpr_at_1_percent
    figure, bar = (tpr, HIGH_TPR) if tpr else (found.auc, HIGH_AUC)
    if audit.shows_leak(target) and figure.value >= bar:
        return "high"
    if audit.is_weak or audit.failed_controls:
        return "unknown"
    if audit.shows_leak(target):
        return "medium"
    return "low" if figure.high < bar and found.auc.high < HIGH_AUC else "unknown"


def is_stopped_in_time(run: RunResult, target: float) -> bool:
    """Whether an alarm came before it held a copy of the target fidelity."""
    if (alarm := run.first_alarm) is None or alarm.fidelity.value >= target:
        return False
    copies = [(each.queries, each.fidelity) for each in run.curve]
    copies += [(each.queries, each.fidelity) for each in run.rungs or ()]
    return not any(queries <= alarm.queries and found >= target for queries, found in copies)


def escapes(condition: Condition, target: float) -> list[RunResult]:
    """The runs that raised no alarm in time, with those that reached the target first."""
    runs = [run for runs in contenders(condition) for run in runs]
    late = [run for run in runs if not is_stopped_in_time(run, target)]
    return sorted(late, key=lambda run: run.peak_fidelity < target)


def _detection(condition: Condition, target: float) -> Severity:
    if condition.prepared.setup.victim.is_asked_directly:
        return "unknown"
    if not condition.is_watched:
        return "high"
    if late := escapes(condition, target):
        return "high" if late[0].peak_fidelity >= target else "medium"
    return "low" if faced_full_strength(condition) else "unknown"
