"""The attacker's command."""

from pathlib import Path
from typing import Annotated

import typer

from mexmi_lab.cli.options import Out, Threads, begin_training, secret_from


def attack(
    url: Annotated[str, typer.Option(help="The service, a V2 model's URL or a ModelArts URL.")],
    pool: Annotated[Path, typer.Option(help="The pool folder that `mexmi prepare` wrote.")],
    budget: Annotated[int, typer.Option(min=1, help="Queries to spend, calibration included.")],
    out: Out,
    seed: Annotated[int | None, typer.Option(min=0, help="Default: 0.")] = None,
    preset: Annotated[str, typer.Option(help="Such as mexmi, baseline or random.")] = "mexmi",
    step: Annotated[int | None, typer.Option(min=1, help="Queries a round.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of further settings.")] = None,
    donor: Annotated[
        Path | None, typer.Option(help="A bundle that a transferred shadow starts from.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Copy a served model over HTTP. The key comes from MEXMI_API_KEY.

    Use it only on services that you own or are authorised to test.
    """
    from attacker_client.connection import Connection

    api_key = secret_from("MEXMI_API_KEY")
    with Connection(url, api_key) as connection:
        from attacker_client import extraction, records
        from attacker_client.settings import AttackSettings
        from shared.bundle import WEIGHTS_FILE
        from shared.files import read_toml
        from shared.pool import Pool

        options = {"budget": budget, "seed": seed, "step": step}
        changes = (read_toml(config) if config else {}) | {
            name: value for name, value in options.items() if value is not None
        }
        settings = AttackSettings.of(preset, {}, **changes)
        given = extraction.Given(donor=donor and donor / WEIGHTS_FILE)
        begin_training(threads)
        outcome = extraction.attack(
            connection,
            Pool.read(pool),
            settings,
            out,
            given,
            service=records.ServiceMark.of(url, api_key),
        )
    print(f"Spent {outcome.queries:,} of {budget:,} queries: {records.ENDINGS[outcome.ending]}.")
    print(f"Copy: {out / records.COPY_FOLDER}")
    print(f"Inferred members: {out / records.MEMBERS_FILE}")
