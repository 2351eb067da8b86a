"""The short form of a report."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from mexmi_lab.cli.tables import print_table
from mexmi_lab.evaluation.planning import plan
from mexmi_lab.report import (
    AUDIT_FILE,
    REPORT_FILE,
    audits,
    cards,
    defences,
    details,
    notes,
    studies,
    summary,
)
from mexmi_lab.report.figures import Table, inline, money
from mexmi_lab.scenario.schema import Scenario
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.regressions import Comparison
from mexmi_lab.scoring.results import Results
from mexmi_lab.study.record import StudyResults


def print_summary(found: Results | StudyResults | Audit, folder: Path) -> None:
    if isinstance(found, Audit):
        _show([(audits.targets(found), range(6))], audits.findings(found), folder / AUDIT_FILE)
    elif isinstance(found, StudyResults):
        _show([], studies.findings(found), folder / REPORT_FILE)
    else:
        _show(_tables(found), _sentences(found), folder / REPORT_FILE)


def _tables(results: Results) -> list[tuple[Table, Sequence[int]]]:
    if not results.arenas[1:]:
        return [(details.overview(results.arenas[0]), range(6))]
    return [(summary.theft(results), (0, 1, 2, 4, 7, 8)), (summary.cost(results), (0, 1, 3, 6, 7))]


def _sentences(results: Results) -> list[str]:
    """The verdicts come last, where a terminal leaves them in view."""
    sentences = [*notes.further(results), *defences.sentences(results), notes.attacker(results)]
    sentences += [
        f"{card.topic.upper()}: {card.severity} risk. {card.headline} {card.detail}"
        for card in cards.cards(results)
    ]
    commands = [f"To switch it on: {line}" for line in defences.commands(results)]
    last = [" ".join(defences.recommendation(results)), *commands, notes.gate(results)]
    return [*sentences, *filter(None, last)]


def print_plan(scenario: Scenario, only: Sequence[str]) -> None:
    entries = [entry for entry in plan(scenario, only) if entry.chosen]
    print_table(
        ["Victim", "Defence", "Cell", "Queries, at most"],
        [
            [
                e.victim,
                e.defence or "all",
                e.cell.label,
                "set by the data" if e.cell.queries is None else f"{e.cell.queries:,}",
            ]
            for e in entries
        ],
    )
    # Only the referee's own questions to a real service lie outside the cells.
    tests = (scenario.splits.test or 0) + scenario.splits.calibration if scenario.has_url else 0
    prices = {name: defence.price / 1000 for name, defence in scenario.all_defences().items()}
    counts = [(e.cell.queries or 0, prices[e.defence]) for e in entries if e.defence]
    counts.append((tests, max(prices.values())))
    worth = sum(queries * price for queries, price in counts)
    priced = f", worth {money(worth, scenario.currency)} at the scenario's prices" if worth else ""
    print(f"{len(entries)} cells; at most {sum(q for q, _ in counts):,} queries{priced}.")
    if any(entry.cell.queries is None for entry in entries) or (
        scenario.has_url and not scenario.splits.test
    ):
        print("That leaves out the queries whose number is set by the data.")
    if not scenario.has_url:
        print("They all go to servers on this machine, so nothing is paid.")
    elif not scenario.asks_directly:
        print("The service is asked once about each distinct input, which is usually far fewer.")


def print_comparison(found: Comparison) -> None:
    def cell(figure: str, value: Interval | None) -> str:
        forms = {"queries_to_target": ",.0f", "member_auc": ".3f"}
        return inline(value, forms.get(figure, ".1%")) if value else "–"

    print_table(
        ["Defence", "Figure", "Old", "New", "Is"],
        [
            [c.arena, c.figure, cell(c.figure, c.old), cell(c.figure, c.new), c.direction]
            for c in found.changes
        ],
    )
    for change in (change for change in found.changes if change.reason):
        print(f"{change.arena}, {change.figure}: {change.reason}.")
    if found.added:
        print(f"Only in the new results: {', '.join(found.added)}.")
    if not found.is_same_code:
        print("They come from different versions of MExMI Lab, whose attackers may differ.")
    worse = [f"{c.figure} under {c.arena}" for c in found.changes if c.direction == "worse"]
    outcomes = [
        "No clear regression.",
        f"REGRESSION: {', '.join(worse)}.",
        "Not all could be compared.",
    ]
    print(outcomes[found.exit_code])


def _show(tables: Sequence[tuple[Table, Sequence[int]]], sentences: list[str], page: Path) -> None:
    """Each table comes with the columns that fit a terminal. Intervals are left to the page."""
    for table, columns in tables:
        if table.rows:
            rows = [[row[column].partition("\n")[0] for column in columns] for row in table.rows]
            print_table([table.headings[column] for column in columns], rows)
    for sentence in sentences:
        print(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    print(f"\nReport: {page.resolve()}")
