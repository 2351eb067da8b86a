"""The decision table. An incomplete row is marked wherever it appears."""

import csv
import io
from collections.abc import Callable

from mexmi_lab.report.figures import Table, exact, in_seeds, label, money, ranged
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.results import Condition, Decision, Results
from shared.files import as_text


def theft(results: Results) -> Table:
    def cells(condition: Condition, row: Decision) -> list[str]:
        cost = ["not reached", "–", "–"]
        if found := row.reached:
            seeds = in_seeds(found.seeds, len(condition.by_attacker()[found.attacker]))
            queries = ranged(found.queries, ",.0f").split("\n")
            queries[1:] = [", ".join([*queries[1:], f"{found.attacker}{seeds}"])]
            paid = found.money.value and money(found.money.value, results.currency)
            cost = ["\n".join(queries), paid or "free", ranged(found.seconds, ",.1f")]
        return [
            row.attacker + (f"\nor {row.tied_with}" if row.tied_with else ""),
            ranged(row.fidelity),
            ranged(row.change, "+.1%"),
            *cost,
            _first_alarm(condition, row),
            ranged(row.alarm_fidelity),
            *([traced(condition, row)] if is_marked else []),
        ]

    to_target = f"Queries to {exact(results.target_fidelity)}"
    headings = ["Best attacker", "Fidelity", "Change", to_target, "Money", "Seconds"]
    headings += ["First alarm, at query", "Fidelity by then"]
    is_marked = any(row.traced_seeds is not None for row in results.decisions)
    return _table(results, headings + ["Traced"] * is_marked, cells)


def traced(condition: Condition, row: Decision) -> str:
    if not row.traced_seeds:
        return "not marked" if row.traced_seeds is None else "no"
    ways = {run.traced for run in condition.by_attacker()[row.attacker]}
    how = "to a group of keys" if "as a group" in ways else "to its key"
    return f"{how}{in_seeds(row.traced_seeds, row.seeds)}"


def controls(results: Results) -> Table:
    def cells(_: Condition, row: Decision) -> list[str]:
        figures = row.commonest_class, row.true_label_fidelity, row.on_errors
        return [*map(ranged, (row.fidelity, *figures, row.true_label_on_errors))]

    if not any(row.commonest_class for row in results.decisions):
        return Table([], [])
    headings = ["Best copy", "Always the commonest class", "True labels, no API"]
    errors = ["On the victim's errors: best copy", "On its errors: true labels"]
    return _table(results, headings + errors, cells)


def cost(results: Results) -> Table:
    def cells(condition: Condition, row: Decision) -> list[str]:
        auc = ranged(row.member_auc, ".3f", "not audited")
        if (audit := condition.audit) and (audit.failed_controls or audit.is_weak):
            auc = auc.replace("\n", " (unsound)\n" if audit.failed_controls else " or more\n")
        elif condition.missing and not audit:
            auc = "–"
        return [
            auc,
            ranged(row.member_tpr),
            ranged(row.honest_accuracy),
            ranged(row.accuracy_change, "+.1%"),
            ranged(row.calibration_error, ".3f"),
            ranged(row.distortion, ".3f"),
            ranged(row.false_alarms) if condition.is_watched else "not watched",
            ranged(condition.false_alarms.of_specialised if condition.false_alarms else None),
            ranged(row.latency_ms, ",.1f"),
        ]

    if not any(row.member_auc or row.honest_accuracy for row in results.decisions):
        return Table([], [])
    leak = ["Member AUC", "Members found at 1% FPR"]
    honest = ["Honest accuracy", "Change", "Calibration error", "Score distortion"]
    return _table(
        results, [*leak, *honest, "False alarms", "Of specialised clients", "Latency, ms"], cells
    )


def gate(results: Results) -> Table:
    rows = [
        [
            check.arena,
            check.name,
            "–" if check.limit is None else f"{check.limit:g}",
            ranged(check.found, ",.0f" if check.name == "max_queries_to_alarm" else ".3f"),
            check.outcome,
        ]
        for check in results.gate or ()
    ]
    return Table(["Defence", "Check", "Limit", "Found", "Outcome"], rows)


def as_csv(results: Results) -> str:
    """A row for each figure of the decision table."""
    writer = csv.writer(file := io.StringIO())
    writer.writerow(["defence", "attacker", "figure", "value", "low", "high", "incomplete"])
    for row in results.decisions:
        figures = [(row.attacker, *pair) for pair in row]
        if reached := row.reached:
            figures += [(reached.attacker, f"{name}_to_target", value) for name, value in reached]
        writer.writerows(
            [as_text(row.arena), as_text(attacker), name, *dict(found).values(), row.incomplete]
            for attacker, name, found in figures
            if isinstance(found, Interval)
        )
    return file.getvalue()


def _table(
    results: Results, headings: list[str], cells: Callable[[Condition, Decision], list[str]]
) -> Table:
    rows = [
        [label(condition), *(cells(condition, row) if row else ["–"] * len(headings))]
        for condition, row in results.rows()
    ]
    return Table(["Defence", *headings], rows)


def _first_alarm(condition: Condition, row: Decision) -> str:
    if not condition.is_watched:
        return "not watched"
    if found := row.alarm_queries:
        seeds = in_seeds(row.alarmed_seeds, row.seeds)
        return f"{found.value:,.0f}{seeds}" if seeds else ranged(found, ",.0f")
    grouped = sum(run.flagged_as_group for run in condition.by_attacker()[row.attacker])
    return f"as a group{in_seeds(grouped, row.seeds)}" if grouped else "none"
