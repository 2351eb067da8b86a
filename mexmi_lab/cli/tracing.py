"""Commands for marks and for tracing a copy by them."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mexmi_lab.cli import own
from mexmi_lab.cli.options import DEFAULT_DATABASE, DatabaseUrl, MarkSecretsFile, begin_training

marks = typer.Typer(help="Show and rotate the secret behind marks.", no_args_is_help=True)


def trace(
    suspect: Annotated[
        str, typer.Argument(help="A bundle, a model's file, a URL, or a trace.json to check.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for trace.html and trace.json.")],
    victim: Annotated[Path | None, typer.Option(help="The bundle that was served.")] = None,
    database: DatabaseUrl = DEFAULT_DATABASE,
    mark_secrets: MarkSecretsFile = None,
    budget: Annotated[int, typer.Option(min=1, help="Most queries to the suspect.")] = 20_000,
    false_accusation_rate: Annotated[float, typer.Option(help="Over all keys.")] = 1e-6,
    protocol: Annotated[own.Protocol | None, typer.Option(help="Of a URL.")] = None,
    request: Annotated[str | None, typer.Option(help="As for `mexmi init`.")] = None,
    row: Annotated[Literal["record", "list", "base64"] | None, typer.Option()] = None,
    answers: Annotated[str | None, typer.Option(help="As for `mexmi init`.")] = None,
    outputs: own.Outputs = None,
    output_name: own.OutputName = None,
    scale: own.Scale = None,
    mean: own.Mean = None,
    std: own.Std = None,
    bgr: own.Bgr = False,
    layout: own.Layout = None,
) -> None:
    """Name the API key whose marked answers a suspect model was trained on.

    Query only a URL that you are allowed to. Its key comes from MEXMI_API_KEY.
    """
    from mexmi_lab import api
    from mexmi_lab.report import traces

    stated = own.io_spec(outputs, output_name, scale, mean, std, bgr, layout)
    stated |= own.given(protocol=protocol, request=request, row=row, answers=answers)
    begin_training(None)
    found = api.trace(
        suspect,
        database,
        out,
        victim=victim,
        mark_secrets=mark_secrets,
        budget=budget,
        false_accusation_rate=false_accusation_rate,
        **stated,
    )
    print(traces.headline(found), *traces.findings(found), sep="\n")
    print(f"Report: {out / traces.TRACE_FILE}")


@marks.command()
def show(database: DatabaseUrl = DEFAULT_DATABASE) -> None:
    """List the commitments, and since when each was in use."""
    from datetime import UTC, datetime

    from victim_service.ledger.database import Database
    from victim_service.marks import periods_of

    with Database.open(database, create=False) as ledger:
        for period in periods_of(ledger):
            since = datetime.fromtimestamp(period.since, UTC).isoformat(timespec="seconds")
            print(since, period.commitment or "not marked")


@marks.command()
def rotate(database: DatabaseUrl = DEFAULT_DATABASE, mark_secrets: MarkSecretsFile = None) -> None:
    """Add a secret, which servers use from their next start. Earlier ones are kept."""
    from victim_service.ledger.database import Database
    from victim_service.marks import MarkSecrets, commitment_to, secrets_file

    with Database.open(database, create=False) as ledger:
        MarkSecrets.load(path := secrets_file(ledger, mark_secrets))
    print(
        f"Publish this commitment, then restart: {commitment_to(MarkSecrets.rotate(path).latest)}"
    )
