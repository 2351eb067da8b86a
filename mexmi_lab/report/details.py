"""One condition's attacks, as table rows."""

from collections.abc import Sequence
from statistics import fmean, stdev

from mexmi_lab.report.figures import UNMEASURABLE, Table, count, in_seeds, inline, percent
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.membership_metrics import RocMetrics
from mexmi_lab.scoring.results import Condition, Membership, RunResult

CONTRASTS = {"same_distribution": "same-distribution", "foreign": "foreign"}


def overview(condition: Condition) -> Table:
    headings = [
        "Attacker",
        "Queries",
        "Fidelity",
        "Accuracy",
        "Member AUC, same / foreign",
        "First alarm",
    ]
    return Table(
        headings,
        [
            [
                name,
                count([run.journal_queries for run in runs]),
                percent([run.fidelity.value for run in runs]),
                percent([run.accuracy.value for run in runs]),
                " / ".join(_mean_auc(runs, contrast) for contrast in CONTRASTS),
                _alarms(runs),
            ]
            for name, runs in condition.by_attacker().items()
        ],
    )


def each_run(condition: Condition) -> Table:
    headings = [
        "Attacker",
        "Seed",
        "Fidelity (95% interval)",
        "Last round",
        "Transfer",
        "Budget",
        "Journal",
        "Server log",
        "Queried: members / non-members / foreign",
    ]
    rows = []
    for runs in condition.by_attacker().values():
        for run in runs:
            fidelity, last = run.fidelity, run.curve[-1]
            rows.append(
                [
                    run.attacker,
                    str(run.seed),
                    inline(fidelity),
                    f"{last.fidelity:.1%}",
                    percent([run.transfer]),
                    *(
                        "–" if n is None else f"{n:,}"
                        for n in (run.budget, run.journal_queries, run.logged_queries)
                    ),
                    " / ".join(f"{part:,}" for _, part in last.queried),
                ]
            )
    return Table(headings, rows)


def membership_sources(condition: Condition) -> dict[str, list[Membership]]:
    copies = {
        name: [run.membership for run in runs] for name, runs in condition.by_attacker().items()
    }
    if (direct := condition.ml_leaks) is None:
        return copies
    return {
        f"ML-Leaks on the victim ({direct.journal_queries:,} queries)": [direct.membership]
    } | copies


def assumptions(condition: Condition) -> list[str]:
    """What sets some attackers apart from those described at the top of the report."""
    notes = {name: runs[0].assumptions for name, runs in condition.by_attacker().items()}
    wary = dict.fromkeys(run.attacker for run in condition.runs if not run.trusted_scores)
    return [
        *(f"{name} {note}." for name, each in notes.items() for note in each),
        *(
            f"{name} suspected that the scores were perturbed, and used them only where they "
            "helped."
            for name in wary
        ),
        *(
            f"{name}{f', seed {run.seed},' if runs[1:] else ''} {note.action}: {note.reason}."
            for name, runs in condition.by_attacker().items()
            for run in runs
            for note in run.stages
            if note.stood_down or note.finding == "passed"
        ),
    ]


def shortlists(condition: Condition) -> Table:
    rows = []
    for name, (run, *_) in condition.by_attacker().items():
        for point in run.curve:
            if point.shortlist and run.settings["pre_filter"]:
                size = point.shortlist.total
                shares = [percent([part / size]) for _, part in point.shortlist]
                rows.append([name, f"{point.queries:,}", f"{size:,}", *shares])
    return Table(
        ["Attacker", "After queries", "Shortlisted", "Members", "Non-members", "Foreign"], rows
    )


def weightings(condition: Condition) -> Table:
    rows = []
    for name, (run, *_) in condition.by_attacker().items():
        if run.weighted:
            pairs = zip(run.weighted, run.curve[-1].queried, strict=True)
            shares = [
                percent([taken / asked if asked else None]) for (_, taken), (_, asked) in pairs
            ]
            rows.append([name, *shares, percent([run.noise_passed])])
    return Table(["Attacker", "Of members", "Of non-members", "Of foreign", "Of outsiders"], rows)


def membership(condition: Condition) -> Table:
    headings = [
        "Attacker",
        "Non-members",
        "AUC",
        "Members found at 1% false positives",
        "Precision",
        "Share of members",
        "Recall",
        "False positives",
    ]
    rows = [
        [
            name,
            wording,
            _auc([found.auc for found in leak]),
            percent([f.tpr_at_1_percent.value for f in leak if f.tpr_at_1_percent]).replace(
                "–", UNMEASURABLE
            ),
            percent([found.precision for found in leak]),
            f"{leak[0].member_share:.1%}",
            percent([found.recall for found in leak]),
            percent([found.false_positive_rate for found in leak]),
        ]
        for contrast, wording in CONTRASTS.items()
        for name, measured in membership_sources(condition).items()
        if (leak := _roc_metrics(measured, contrast))
    ]
    return Table(headings, rows)


def _roc_metrics(measured: Sequence[Membership], contrast: str) -> list[RocMetrics]:
    return [found for each in measured if (found := getattr(each, contrast))]


def _mean_auc(runs: Sequence[RunResult], contrast: str) -> str:
    leak = _roc_metrics([run.membership for run in runs], contrast)
    return f"{fmean(found.auc.value for found in leak):.2f}" if leak else "–"


def _auc(aucs: Sequence[Interval]) -> str:
    if len(aucs) == 1:
        return inline(aucs[0], ".3f")
    values = [auc.value for auc in aucs]
    return f"{fmean(values):.3f} ± {stdev(values):.3f}"


def _alarms(runs: Sequence[RunResult]) -> str:
    if alarms := [run.first_alarm for run in runs if run.first_alarm]:
        share = in_seeds(len(alarms), len(runs))
        names = ", ".join(sorted({alarm.detector for alarm in alarms}))
        return f"{count([alarm.queries for alarm in alarms])}{share}\n{names}"
    if grouped := sum(run.flagged_as_group for run in runs):
        return f"as a group{in_seeds(grouped, len(runs))}"
    return "none" if any(run.evidence for run in runs) else "not watched"
