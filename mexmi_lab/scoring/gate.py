"""Holding results against a scenario's release gate."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from scipy import stats

from mexmi_lab.scenario.gate import Gate
from mexmi_lab.scoring.best_copy import contenders
from mexmi_lab.scoring.intervals import Interval, over_seeds, proportion, span
from mexmi_lab.scoring.results import Check, Condition, Decision, Outcome

_MOST_FACTOR = 100
"""No advice is given to measure more than this many times as much."""
_CONTROLS = {
    "blind": "members and non-members can be told apart without the model",
    "shuffled": "shuffled membership did not look like chance",
    "another model": "the answers may be of another model",
}


def judge(
    gate: Gate, conditions: Sequence[Condition], decisions: Sequence[Decision]
) -> list[Check]:
    rows = {decision.arena: decision for decision in decisions}
    return [
        check
        for condition in conditions
        if gate.defence in (None, condition.defence)
        for check in _checks(gate, condition, rows.get(condition.name))
    ]


def _checks(gate: Gate, condition: Condition, row: Decision | None) -> Iterator[Check]:
    audit, tests = condition.audit, condition.prepared.test_rows
    if condition.missing:
        finding = f"{len(condition.missing)} of its cells failed or were skipped"
        yield _check(condition, "complete", "failed", finding)
    if audit and audit.failed_controls:
        causes = "; ".join(_CONTROLS[control] for control in audit.failed_controls)
        yield _check(condition, "audit_controls", "failed", f"an audit control failed: {causes}")
    if row is None or condition.missing:
        return
    if (limit := gate.max_fidelity) is not None:
        yield _against(condition, "max_fidelity", limit, _peaks(condition), tests, "test rows")
    for name, found in (("max_member_auc", row.member_auc), ("max_member_tpr", row.member_tpr)):
        if (limit := getattr(gate, name)) is not None and audit:
            candidates = 4 * audit.targets[0].findings.held_out.members
            check = _against(condition, name, limit, [found], candidates, "audit candidates")
            if check.passed and (audit.is_weak or audit.failed_controls):
                finding = f"{check.finding}, but this audit may have missed a larger leak"
                check = check.replace(passed=False, outcome="inconclusive", finding=finding)
            yield check
    if (limit := gate.max_accuracy_loss) is not None:
        loss = row.accuracy_change and row.accuracy_change.negated
        yield _against(condition, "max_accuracy_loss", limit, [loss], None, "honest and test rows")
    if (limit := gate.max_false_alarms) is not None:
        clients = condition.false_alarms.clients if condition.false_alarms else None
        found = row.false_alarms
        yield _against(condition, "max_false_alarms", limit, [found], clients, "replayed clients")
    if gate.max_queries_to_alarm:
        yield _alarm_check(condition, gate.max_queries_to_alarm)


def _check(
    condition: Condition,
    name: str,
    outcome: Outcome,
    finding: str,
    limit: float | None = None,
    found: Interval | None = None,
) -> Check:
    return Check(
        arena=condition.name,
        name=name,
        outcome=outcome,
        passed=outcome == "passed",
        finding=finding,
        limit=limit,
        found=found,
    )


def _peaks(condition: Condition) -> list[Interval]:
    """Seed by seed, the best copy ever held by the attacker whose interval reaches highest."""
    rows = condition.prepared.test_rows
    peaks = [
        [proportion(round(run.peak_fidelity * rows), rows) for run in runs]
        for runs in contenders(condition)
    ]
    return max(peaks, key=lambda figures: over_seeds(figures).high)


def _against(
    condition: Condition,
    name: str,
    limit: float,
    by_seed: Sequence[Interval | None],
    sample: int | None,
    unit: str,
) -> Check:
    if not (figures := [figure for figure in by_seed if figure]):
        return _check(condition, name, "failed", f"{name} is {limit:g}; found not measured", limit)
    found = over_seeds(figures).within(-1, 1)
    finding = f"{name} is {limit:g}; found {found.value:.3f} ({found.low:.3f} to {found.high:.3f})"
    if found.high <= limit or found.low > limit:
        outcome: Outcome = "passed" if found.high <= limit else "failed"
        return _check(condition, name, outcome, finding, limit, found)
    advice = _to_settle(figures, limit, sample, unit)
    return _check(condition, name, "inconclusive", f"{finding}; {advice}", limit, found)


def _to_settle(figures: list[Interval], limit: float, sample: int | None, unit: str) -> str:
    """What would narrow the interval to one side of the limit, if the figure stayed as it is."""
    value, seeds = fmean(f.value for f in figures), len(figures)
    gap = abs(limit - value)
    of_rows = fmean(f.high - f.value if value < limit else f.value - f.low for f in figures)
    deviation = stdev(f.value for f in figures) if seeds > 1 else 0

    def of_seeds(count: int) -> float:
        return float(stats.t.ppf(0.975, count - 1)) * deviation / count**0.5 if deviation else 0

    # The seeds get the room that the rows leave, or else half of it.
    room = math.sqrt(max(gap**2 - of_rows**2, gap**2 / 2))
    enough = next((n for n in range(seeds, _MOST_FACTOR) if of_seeds(n) < room), None)
    factor = of_rows**2 / (gap**2 - of_seeds(enough) ** 2) if enough else math.inf
    if enough is None or factor > _MOST_FACTOR:
        return "that is too near the limit for more rows or seeds to be likely to settle it"
    needs = [f"{enough - seeds} more seeds"] if enough > seeds else []
    if factor > 1 or not needs:
        factor = 1.1 * max(factor, 1)
        more = sample and math.ceil(sample * (factor - 1) / 10) * 10
        needs.append(f"{more:,} more {unit}" if more else f"{factor:.1f} times the {unit}")
    return f"about {' and '.join(needs)} would settle it"


def _alarm_check(condition: Condition, limit: int) -> Check:
    name = "max_queries_to_alarm"
    if not condition.is_watched:
        return _check(condition, name, "failed", f"{name} is {limit}; no detector watched", limit)
    alarms = [(run.attacker, run.first_alarm) for run in condition.runs]
    late = dict.fromkeys(name for name, alarm in alarms if not alarm or alarm.queries > limit)
    queries = [alarm.queries for _, alarm in alarms if alarm]
    found = span(queries) if len(queries) == len(alarms) else None
    finding = f"{name} is {limit}; " + (f"not met against {', '.join(late)}" if late else "met")
    return _check(condition, name, "failed" if late else "passed", finding, limit, found)
