"""The short form of a report."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from mexmi_lab.cli.tables import print_table
from mexmi_lab.evaluation.planning import plan
from mexmi_lab.report import AUDIT_FILE, REPORT_FILE, audits, details, studies, summary
from mexmi_lab.report.figures import Table
from mexmi_lab.scenario.schema import Scenario
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.results import Results
from mexmi_lab.study.record import StudyResults


def print_summary(found: Results | StudyResults | Audit, folder: Path) -> None:
    if isinstance(found, Audit):
        _show([(audits.targets(found), range(6))], audits.findings(found), folder / AUDIT_FILE)
    elif isinstance(found, StudyResults):
        _show([], studies.findings(found), folder / REPORT_FILE)
    elif found.arenas[1:]:
        tables = [
            (summary.theft(found), (0, 1, 2, 4, 7, 8)),
            (summary.cost(found), (0, 1, 3, 6, 7)),
        ]
        _show(tables, summary.findings(found), folder / REPORT_FILE)
    else:
        overview = details.overview(found.arenas[0])
        _show([(overview, range(6))], summary.findings(found), folder / REPORT_FILE)


def print_plan(scenario: Scenario, only: Sequence[str]) -> None:
    entries = [entry for entry in plan(scenario, only) if entry.chosen]
    costs = [(entry.cell.queries or 0, entry.cell.defence.price) for entry in entries]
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
    money = sum(queries * price for queries, price in costs) / 1000
    priced = f", costing {money:,.2f}" if money else ""
    print(
        f"{len(entries)} cells; at most {sum(queries for queries, _ in costs):,} queries{priced}."
    )
    if scenario.has_url:
        print("The referee also asks your service about each test row, once.")


def _show(tables: Sequence[tuple[Table, Sequence[int]]], sentences: list[str], page: Path) -> None:
    """Each table comes with the columns that fit a terminal. Intervals are left to the page."""
    for table, columns in tables:
        if table.rows:
            rows = [[row[column].partition("\n")[0] for column in columns] for row in table.rows]
            print_table([table.headings[column] for column in columns], rows)
    for sentence in sentences:
        print(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    print(f"\nReport: {page.resolve()}")
