"""Reports: each one self-contained HTML file, drawn from its JSON record alone."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mexmi_lab.report import (
    audits,
    cards,
    charts,
    defences,
    details,
    exports,
    figures,
    notes,
    series,
    summary,
)
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.results import Results
from shared.files import write_bytes

REPORT_FILE = "report.html"
CSV_FILE = "results.csv"
AUDIT_FILE = "audit.html"


def write_report(results: Results, folder: Path) -> None:
    results.write(folder)
    draw_report(results, folder)


def draw_report(results: Results, folder: Path) -> None:
    files = {
        CSV_FILE: summary.as_csv(results).encode(),
        "summary.md": exports.markdown(results).encode(),
        "junit.xml": exports.junit(results),
        "results.sarif": exports.sarif(results),
    }
    for name, content in files.items():
        write_bytes(folder / name, content, public=True)
    write_page("report", folder / REPORT_FILE, title=results.scenario, results=results)


def write_audit(audit: Audit, folder: Path) -> None:
    audit.write(folder)
    write_page("audit", folder / AUDIT_FILE, title="membership audit", audit=audit)


def write_page(template: str, path: Path, **content: object) -> None:
    environment = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined
    )
    helpers = {
        "audits": audits,
        "cards": cards,
        "charts": charts,
        "defences": defences,
        "notes": notes,
        "details": details,
        "figures": figures,
        "series": series,
        "summary": summary,
    }
    page = environment.get_template(f"{template}.html.j2").render(
        helpers | content, standalone=template == "audit"
    )
    write_bytes(path, page.encode(), public=True)
