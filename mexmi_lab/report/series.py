"""What each of the reports' charts shows."""

from mexmi_lab.report.details import membership_sources
from mexmi_lab.report.figures import label
from mexmi_lab.scoring.membership_metrics import RocMetrics
from mexmi_lab.scoring.results import Condition, Decision, Results, RunResult
from victim_service.detectors import Evidence

HONEST = "honest client"
LINES = 6


def pages(condition: Condition) -> list[Condition]:
    """A few attackers at a time, since more lines than colours cannot be read."""
    names = list(condition.by_attacker())
    groups = [names[start : start + LINES] for start in range(0, len(names), LINES)]
    return [condition.replace(runs=[r for r in condition.runs if r.attacker in g]) for g in groups]


def best_runs(results: Results) -> dict[str, list[RunResult]]:
    return {label(each): each.by_attacker()[row.attacker] for each, row in results.rows() if row}


def trade_offs(results: Results) -> dict[str, Decision]:
    return {label(each): row for each, row in results.rows() if row and row.distortion}


def copy_roc_metrics(condition: Condition, contrast: str) -> dict[str, RocMetrics]:
    firsts = {
        name: getattr(each[0], contrast) for name, each in membership_sources(condition).items()
    }
    return {name: found for name, found in firsts.items() if found}


def audited(results: Results) -> dict[str, RocMetrics]:
    return {label(a): a.audit.targets[0].findings.held_out for a in results.arenas if a.audit}


def tested_streams(condition: Condition) -> dict[str, dict[str, Evidence]]:
    """By detector: each attacker's first seed, and an honest client, where a test was run."""
    streams = {name: runs[0].evidence for name, runs in condition.by_attacker().items()}
    streams[HONEST] = next((run.honest.evidence for run in condition.runs if run.honest), [])
    by_detector: dict[str, dict[str, Evidence]] = {}
    for name, each in streams.items():
        for found in (found for found in each if found.trace):
            by_detector.setdefault(found.detector, {})[name] = found
    return by_detector
