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

app = typer.Typer(help="Import, export, replay and prune the query log.", no_args_is_help=True)

_BAD_ROWS_SHOWN = 20

OneKey = Annotated[str | None, typer.Option("--key", help="Only the key of this name.")]


def _open(address: str) -> Database:
    from victim_service.ledger.database import Database

    return Database.open(address, create=False)


def _chosen(database: Database, name: str | None) -> list[Account]:
    from victim_service.ledger.accounts import Accounts

    return Accounts(database).all() if name is None else [Accounts(database).get(name)]


@app.command("import")
def import_log(
    file: Annotated[
        Path, typer.Argument(help="Another gateway's log: CSV, Parquet or JSON Lines.")
    ],
    victim: Annotated[
        Path | None, typer.Option(help="The prepared victim. Default: the ledger's own.")
    ] = None,
    client: Annotated[str | None, typer.Option(help="Its column. Default: client.")] = None,
    time_column: Annotated[str | None, typer.Option("--time", help="Default: time.")] = None,
    input_column: Annotated[
        str | None, typer.Option("--input", help="Default: input, or a table's own columns.")
    ] = None,
    answer: Annotated[str | None, typer.Option(help="Default: answer, if there is one.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Default: UTF-8.")] = None,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Add its queries to the ledger, under a key for each client, to replay or to browse."""
    from shared.models.bundle import Bundle
    from victim_service.ledger.database import Database
    from victim_service.ledger.importing import import_log
    from victim_service.ledger.served import claim_for, folder_of
    from victim_service.policy import AnswerPolicy
    from victim_service.process import cores
    from victim_service.settings import Detection, LastServed

    columns = {"client": client, "time": time_column, "input": input_column, "answer": answer}
    stated = {role: name for role, name in columns.items() if name}
    with Database.open(database) as ledger:
        model = Bundle(victim or folder_of(ledger), cores.available())
        claim_for(ledger, model.record, model.folder)
        defaults = LastServed(policy=AnswerPolicy(), detection=Detection().calibrated(model.folder))
        defaults.store(ledger, overwrite=False)
        found = import_log(file, model, ledger, stated, encoding)
    known = f"; {found.already_there:,} were there already" if found.already_there else ""
    print(f"Added {found.added:,} queries of {found.clients:,} clients{known}.")
    if found.bad:
        print(f"Left out {len(found.bad):,} bad rows:")
        for row, cause in list(found.bad.items())[:_BAD_ROWS_SHOWN]:
            print(f"  Row {row}: {cause}")
        if later := list(found.bad)[_BAD_ROWS_SHOWN:]:
            print(
                f"  Also rows {', '.join(map(str, later[:200]))}{' and more' * bool(later[200:])}."
            )
    print("To rank the clients, run: mexmi log replay --html clients.html")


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
    html: Annotated[Path | None, typer.Option(help="Also write a page to send on.")] = None,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Rank the log's clients by the detectors, changing nothing. Default: the latest server's."""
    from mexmi_lab.cli.tables import print_table
    from shared.config import parse
    from victim_service.detectors.ranking import rank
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
        clients = rank(history, [account for account in accounts if not account.pruned], detectors)
        if html:
            from mexmi_lab.report.clients import write_clients

            kinds, left_out = [each.kind for each in detectors], len(accounts) - len(clients)
            write_clients(html, clients, kinds, history.times(), left_out)
    found = {client.account.name: client.evidence for client in clients}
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
        for client in clients:
            for reason in client.reasons:
                print(f"{client.account.name!r}. {reason}")
    if pruned := [repr(account.name) for account in accounts if account.pruned]:
        names = ", ".join(pruned[:5]) + (f" and {len(pruned) - 5} more" if pruned[5:] else "")
        raise InputError(f"The log of {names} cannot be replayed, because inputs were pruned.")


@app.command()
def prune(
    older_than_days: Annotated[float, typer.Option(min=0, help="0 removes every stored input.")],
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop the inputs that PRADA has stored.")
    ] = False,
    lose_marks: Annotated[
        bool, typer.Option("--lose-marks", help="Prune even what `mexmi trace` needs.")
    ] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Remove old inputs from the log. Answers and usage counts stay."""
    from victim_service.ledger.pruning import prune
    from victim_service.marks import marked_before

    with _open(database) as ledger:
        before = time.time() - older_than_days * 86_400
        queries, keys = (0, 0) if lose_marks else marked_before(ledger, before)
        if queries:
            raise InputError(
                f"That would drop the inputs of {queries:,} marked answers to {keys:,} keys, and "
                "no copy could be traced by those; prune less, or pass --lose-marks."
            )
        removed = prune(ledger, before, forget)
    print(f"Removed the inputs of {removed:,} queries.")
    if removed and not forget:
        print("PRADA's saved state still holds some of them; --forget drops that too.")
