"""A page on who looked like a thief in a log. It holds names and counts, and no input."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from mexmi_lab.report import write_page
from mexmi_lab.report.figures import Table
from victim_service.detectors.ranking import Client


def write_clients(
    path: Path,
    clients: Sequence[Client],
    detectors: Sequence[str],
    times: tuple[float, float] | None,
    left_out: int,
) -> None:
    rows = [
        [
            client.account.name,
            f"{client.account.logged:,}",
            f"{client.peak_suspicion:.2f}",
            f"{client.first_alarm:,}" if client.first_alarm else "none",
        ]
        for client in clients
    ]
    days = [datetime.fromtimestamp(each, UTC).date() for each in times or ()]
    write_page(
        "clients",
        path,
        title="was anyone stealing?",
        clients=clients,
        detectors=detectors,
        period=", from {} to {}".format(*days) if days else "",
        left_out=left_out,
        table=Table(["Client", "Queries", "Suspicion", "First alarm, at query"], rows),
    )
