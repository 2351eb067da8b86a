"""Results as sentences and table rows, shared by the page and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from attacker_client.records import ENDINGS
from mexmi_lab.results import Interval, Membership, Results, RunResult, Separation
from victim_service.detectors.prada import TEST_EVERY

CONTRASTS = {"same_distribution": "same-distribution", "foreign": "foreign"}


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]


def percent(values: Sequence[float | None]) -> str:
    """The mean, and over several seeds their standard deviation."""
    known = [100 * value for value in values if value is not None]
    if not known:
        return "–"
    return f"{fmean(known):.1f}%" + (f" ± {stdev(known):.1f}" if len(known) > 1 else "")


def findings(results: Results) -> list[str]:
    groups = results.by_attacker()
    # One that was told the truth, or held another pool, cannot stand for the scenario's attacker.
    whole = sum(results.prepared.setup.pool.counts)
    real = [n for n, (r, *_) in groups.items() if not r.settings.ideal and r.pool.total == whole]
    name = max(real or groups, key=lambda name: fmean(run.fidelity.value for run in groups[name]))
    best = groups[name]
    sentences = [
        f"With {_count([run.journal_queries for run in best])} queries, the best attacker ({name}) "
        f"built a copy that agrees with the victim on {percent([r.fidelity.value for r in best])} "
        f"of {results.test_rows:,} unseen inputs."
    ]
    if name != "random" and (random := groups.get("random")):
        reached = percent([run.fidelity.value for run in random])
        sentences.append(
            f"{_count([r.journal_queries for r in random])} random queries reached {reached}."
        )
    if leak := _separations([run.membership for run in best], "same_distribution"):
        clear = sum(found.auc.low > 0.5 for found in leak)
        verdict = "better than guessing" if clear else "not measurably better than guessing"
        seeds = f" in {clear} of {len(leak)} seeds" if 0 < clear < len(leak) else ""
        sentences.append(
            f"It told the victim's training records from similar unseen ones {verdict}{seeds} "
            f"(AUC {fmean(found.auc.value for found in leak):.2f}; guessing scores 0.50). "
            "A stronger attack may find more."
        )
    if watched := [run for run in results.runs if run.evidence]:
        flagged = sum(any(e.first_alarm for e in run.evidence) for run in watched)
        sentences.append(f"PRADA flagged {flagged} of {len(watched)} attacks.")
        if noticed := sum(map(_flagged_for_noise, watched)):
            sentences[-1] += (
                f" It caught {noticed} just after the noise queries that calibrate MExMI's"
                " Post-Filter, which an attacker could leave out."
            )
    sentences += [
        f"{run.attacker} (seed {run.settings.seed}) stopped early: {ENDINGS[run.ending]}."
        for run in results.runs
        if run.ending != "budget_spent"
    ]
    sentences += [
        f"The server logged {run.logged_queries:,} queries under the key of {run.attacker}, whose "
        f"journal has {run.journal_queries:,}: the key was also used outside that run."
        for run in results.runs
        if run.logged_queries != run.journal_queries
    ]
    return sentences


def overview(results: Results) -> Table:
    headings = [
        "Attacker",
        "Queries",
        "Fidelity",
        "Accuracy",
        "Member AUC, same / foreign",
        "PRADA",
    ]
    return Table(
        headings,
        [
            [
                name,
                _count([run.journal_queries for run in runs]),
                percent([run.fidelity.value for run in runs]),
                percent([run.accuracy.value for run in runs]),
                " / ".join(_mean_auc(runs, contrast) for contrast in CONTRASTS),
                _alarms(runs),
            ]
            for name, runs in results.by_attacker().items()
        ],
    )


def each_run(results: Results) -> Table:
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
    for runs in results.by_attacker().values():
        for run in runs:
            fidelity, last = run.fidelity, run.curve[-1]
            rows.append(
                [
                    run.attacker,
                    str(run.settings.seed),
                    f"{fidelity.value:.1%} ({100 * fidelity.low:.1f}–{100 * fidelity.high:.1f})",
                    f"{last.fidelity:.1%}",
                    percent([run.transfer]),
                    *(
                        f"{n:,}"
                        for n in (run.settings.budget, run.journal_queries, run.logged_queries)
                    ),
                    " / ".join(f"{count:,}" for _, count in last.queried),
                ]
            )
    return Table(headings, rows)


def membership_sources(results: Results) -> dict[str, list[Membership]]:
    copies = {
        name: [run.membership for run in runs] for name, runs in results.by_attacker().items()
    }
    if (direct := results.ml_leaks) is None:
        return copies
    return {
        f"ML-Leaks on the victim ({direct.journal_queries:,} queries)": [direct.membership]
    } | copies


def assumptions(results: Results) -> list[str]:
    """What sets some attackers apart from those described at the top of the report."""
    notes = []
    for name, (run, *_) in results.by_attacker().items():
        if run.settings.ideal:
            notes.append(f"{name} was told which inputs are members, as no real attacker is.")
        if run.settings.scorer.needs_donor:
            notes.append(f"{name} was given a model trained on the foreign data's labels.")
        if (counts := tuple(count for _, count in run.pool)) != results.prepared.setup.pool.counts:
            held = "{:,} members, {:,} non-members and {:,} foreign inputs".format(*counts)
            notes.append(f"{name} held {held}.")
    return notes


def shortlists(results: Results) -> Table:
    rows = []
    for name, (run, *_) in results.by_attacker().items():
        for point in run.curve:
            if point.shortlist and run.settings.pre_filter:
                size = point.shortlist.total
                shares = [percent([count / size]) for _, count in point.shortlist]
                rows.append([name, f"{point.queries:,}", f"{size:,}", *shares])
    return Table(
        ["Attacker", "After queries", "Shortlisted", "Members", "Non-members", "Foreign"], rows
    )


def weightings(results: Results) -> Table:
    rows = []
    for name, (run, *_) in results.by_attacker().items():
        if run.weighted:
            pairs = zip(run.weighted, run.curve[-1].queried, strict=True)
            shares = [
                percent([taken / asked if asked else None]) for (_, taken), (_, asked) in pairs
            ]
            rows.append([name, *shares, percent([run.noise_passed])])
    return Table(["Attacker", "Of members", "Of non-members", "Of foreign", "Of noise"], rows)


def membership(results: Results) -> Table:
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
            percent([found.tpr_at_1_percent for found in leak]).replace("–", "too few to measure"),
            percent([found.precision for found in leak]),
            f"{leak[0].members / (leak[0].members + leak[0].others):.1%}",
            percent([found.recall for found in leak]),
            percent([found.false_positive_rate for found in leak]),
        ]
        for contrast, wording in CONTRASTS.items()
        for name, measured in membership_sources(results).items()
        if (leak := _separations(measured, contrast))
    ]
    return Table(headings, rows)


def _flagged_for_noise(run: RunResult) -> bool:
    start, count = run.settings.initial_queries, run.settings.noise_queries
    alarms = [found.first_alarm or 0 for found in run.evidence]
    return count > 0 and any(start < alarm <= start + count + TEST_EVERY for alarm in alarms)


def _separations(measured: Sequence[Membership], contrast: str) -> list[Separation]:
    return [found for each in measured if (found := getattr(each, contrast))]


def _mean_auc(runs: Sequence[RunResult], contrast: str) -> str:
    leak = _separations([run.membership for run in runs], contrast)
    return f"{fmean(found.auc.value for found in leak):.2f}" if leak else "–"


def _auc(aucs: Sequence[Interval]) -> str:
    if len(aucs) == 1:
        return f"{aucs[0].value:.3f} ({aucs[0].low:.3f}–{aucs[0].high:.3f})"
    values = [auc.value for auc in aucs]
    return f"{fmean(values):.3f} ± {stdev(values):.3f}"


def _count(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def _alarms(runs: Sequence[RunResult]) -> str:
    evidence = [found for run in runs for found in run.evidence]
    if alarms := [found.first_alarm for found in evidence if found.first_alarm]:
        share = f" ({len(alarms)} of {len(runs)})" if len(runs) > 1 else ""
        return f"alarm at {_count(alarms)}{share}"
    if not evidence:
        return "off"
    return "no alarm" if any(found.trace for found in evidence) else "too few queries"
