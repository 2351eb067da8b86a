"""`mexmi log`: work on the query log, whether or not a server is running."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mexmi_lab.cli.options import DEFAULT_DATABASE, DatabaseUrl, Delta, Detectors, detectors_from
from shared.errors import InputError

if TYPE_CHECKING:
    from victim_service.ledger.accounts import Account
    from victim_service.ledger.database import Database

app = typer.Typer(help="Export, replay and prune the query log.", no_args_is_help=True)

OneKey = Annotated[str | None, typer.Option("--key", help="Only the key of this name.")]


def _open(address: str) -> "Database":
    from victim_service.ledger.database import Database

    return Database.open(address, create=False)


def _chosen(database: "Database", name: str | None) -> list["Account"]:
    from victim_service.ledger.accounts import Accounts

    return Accounts(database).all() if name is None else [Accounts(database).get(name)]


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="Ending in .parquet, .csv or .jsonl.")],
    key: OneKey = None,
    inputs: Annotated[bool, typer.Option("--inputs", help="Include what callers sent.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Write one row for each query."""
    from victim_service.ledger.export import export
    from victim_service.ledger.history import History

    # An earlier export may be the only copy of inputs that have since been pruned.
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists; pass --overwrite to replace it.")
    with _open(database) as ledger:
        count = export(History(ledger), _chosen(ledger, key), file, inputs)
    print(f"Wrote {count:,} queries to {file}.")


@app.command()
def replay(
    key: OneKey = None,
    detector: Detectors = None,
    delta: Delta = None,
    victim: Annotated[
        Path | None, typer.Option(help="Calibrate from this bundle. Default: as last served.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all the evidence.")] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Run detectors over the log again, changing nothing. Default: the latest server's."""
    from mexmi_lab.cli.tables import print_table
    from shared.config import parse
    from victim_service.detectors import watcher
    from victim_service.ledger.history import History
    from victim_service.settings import Detection, LastServed

    with _open(database) as ledger:
        served = {d.kind: d for d in LastServed.of(ledger).detection.detectors}
        wanted = detectors_from(detector or [*served] or ["prada"], delta)
        chosen = parse(Detection, {"detectors": wanted}, "The options")
        if victim:
            chosen = chosen.calibrated(victim)
        # A detector given by name alone runs as it was last served.
        detectors = [
            served.get(d.kind, d) if d == type(d)(kind=d.kind) else d for d in chosen.detectors
        ]
        accounts, history = _chosen(ledger, key), History(ledger)
        found = {a.name: watcher.replay(history, a.id, detectors) for a in accounts if not a.pruned}
    if as_json:
        print(json.dumps({name: [e.model_dump() for e in each] for name, each in found.items()}))
    elif found:
        print_table(
            ["Key", "Detector", "Queries", "Lowest statistic", "Threshold", "First alarm"],
            [
                [
                    name,
                    e.detector,
                    e.queries,
                    min((round(value, 4) for _, value in e.trace), default=None),
                    round(e.threshold, 4),
                    e.first_alarm,
                ]
                for name, each in found.items()
                for e in each
            ],
        )
    if pruned := [repr(account.name) for account in accounts if account.pruned]:
        names = ", ".join(pruned[:5]) + (f" and {len(pruned) - 5} more" if pruned[5:] else "")
        raise InputError(f"The log of {names} cannot be replayed, because inputs were pruned.")


@app.command()
def prune(
    older_than_days: Annotated[float, typer.Option(min=0, help="0 removes every stored input.")],
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop the inputs that PRADA has stored.")
    ] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Remove old inputs from the log. Answers and usage counts stay."""
    from victim_service.ledger.pruning import prune

    with _open(database) as ledger:
        removed = prune(ledger, time.time() - older_than_days * 86_400, forget)
    print(f"Removed the inputs of {removed:,} queries.")
    if removed and not forget:
        print("PRADA's saved state still holds some of them; --forget drops that too.")
