"""The report: one self-contained HTML file, drawn from `results.json` alone."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mexmi_lab.report import charts, wording
from mexmi_lab.results import Results
from shared.files import write_bytes

REPORT_FILE = "report.html"


def write_report(results: Results, folder: Path) -> None:
    results.write(folder)
    write_page(results, folder)


def write_page(results: Results, folder: Path) -> None:
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html.j2").render(
        results=results, charts=charts, wording=wording
    )
    write_bytes(folder / REPORT_FILE, page.encode())
