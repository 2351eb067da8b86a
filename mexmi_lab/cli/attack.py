"""The attacker's command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mexmi_lab.cli.options import Device, Out, Threads, begin_training


def attack(
    url: Annotated[str, typer.Option(help="The service, a V2 model's URL or a ModelArts URL.")],
    pool: Annotated[Path, typer.Option(help="The pool folder that `mexmi prepare` wrote.")],
    budget: Annotated[int, typer.Option(min=1, help="Queries to spend, calibration included.")],
    out: Out,
    seed: Annotated[int | None, typer.Option(min=0, help="Default: 0.")] = None,
    preset: Annotated[str, typer.Option(help="Such as mexmi, mexmi-plus or random.")] = "mexmi",
    step: Annotated[int | None, typer.Option(min=1, help="Queries a round.")] = None,
    effort: Annotated[
        float | None, typer.Option(help="mexmi-plus trains this many times as long.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of further settings.")] = None,
    donor: Annotated[
        Path | None, typer.Option(help="A bundle that a transferred shadow starts from.")
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Copy a served model over HTTP. The key comes from MEXMI_API_KEY.

    Use it only on services that you own or are authorised to test.
    """
    from attacker_client.client.oracle import ENDINGS
    from attacker_client.extraction import records
    from mexmi_lab import api
    from shared.files import read_toml

    options = {"budget": budget, "seed": seed, "step": step, "effort": effort}
    settings: dict[str, Any] = (read_toml(config) if config else {}) | {
        name: value for name, value in options.items() if value is not None
    }
    begin_training(threads, device)
    outcome = api.attack(
        url, pool, out, preset=settings.pop("preset", preset), donor=donor, **settings
    )
    print(f"Spent {outcome.queries:,} of {budget:,} queries: {ENDINGS[outcome.ending]}.")
    for note in filter(None, [outcome.stand_in]):
        print(f"It {note}.")
    for stage in outcome.stages:
        print(f"It {stage.action}: {stage.reason}.")
    print(f"Copy: {out / records.COPY_FOLDER}")
    print(f"Inferred members: {out / records.MEMBERS_FILE}")
