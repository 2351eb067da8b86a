"""The short form of a report."""

from pathlib import Path

from mexmi_lab.report import REPORT_FILE, wording
from mexmi_lab.results import Results
from mexmi_lab.tables import print_table


def print_summary(results: Results, folder: Path) -> None:
    table = wording.overview(results)
    print_table(table.headings, table.rows)
    print(*wording.findings(results), sep="\n")
    print(f"\nReport: {(folder / REPORT_FILE).resolve()}")
