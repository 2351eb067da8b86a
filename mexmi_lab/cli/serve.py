"""The API owner's command."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from mexmi_lab.cli.options import (
    DEFAULT_DATABASE,
    DEMO_FOLDER,
    DatabaseUrl,
    Delta,
    Detectors,
    begin_training,
    choices_from,
    detectors_from,
)
from shared.environment import secret_from


def serve(
    victim: Annotated[
        Path | None, typer.Argument(help="A model bundle. Default: the demo's.")
    ] = None,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    database: DatabaseUrl = DEFAULT_DATABASE,
    top_k: Annotated[int, typer.Option(min=1, help="Classes in an answer.")] = 5,
    decimals: Annotated[int, typer.Option(min=0, max=9, help="Decimals in a score.")] = 3,
    label_only: Annotated[bool, typer.Option("--label-only", help="Give no scores.")] = False,
    quota: Annotated[int | None, typer.Option(min=0, help="Queries for the first key.")] = None,
    perturb: Annotated[
        list[str] | None,
        typer.Option(help="noise, reverse-sigmoid, modelguard or a TOML table; repeatable."),
    ] = None,
    publish: Annotated[
        list[str] | None,
        typer.Option(help="List this column's categories or scale in the metadata; repeatable."),
    ] = None,
    detector: Detectors = None,
    delta: Delta = None,
    enforcement: Annotated[
        Literal["alert", "degrade", "block"], typer.Option(help="What an alarm does to its key.")
    ] = "alert",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Server processes.")] = 1,
    threads: Annotated[int | None, typer.Option(min=1, help="Model threads a worker.")] = None,
    max_body_mb: Annotated[int, typer.Option(min=1, help="Largest request body.")] = 16,
    max_rows: Annotated[int, typer.Option(min=1, help="Most inputs in a request.")] = 1024,
    max_queue: Annotated[int, typer.Option(min=1, help="Most waiting requests a key.")] = 512,
    max_seconds: Annotated[int, typer.Option(min=1, help="Longest a request may take.")] = 120,
    detector_memory_mb: Annotated[int, typer.Option(min=1, help="For all keys together.")] = 1024,
) -> None:
    """Serve a model as `victim`, logging every query.

    MEXMI_API_KEY and MEXMI_ADMIN_KEY, if set, become the first key and the admin key.
    Otherwise they are made and shown once.
    """
    from mexmi_lab.cli import welcome
    from shared.config import parse
    from shared.errors import InputError
    from victim_service.process import cores, server
    from victim_service.settings import ServiceSettings

    fields = {
        "victim": victim or DEMO_FOLDER / "victim",
        "database": database,
        "publish": publish or (),
        "policy": {
            "top_k": top_k,
            "decimals": decimals,
            "label_only": label_only,
            "perturb": choices_from(perturb or ()),
        },
        "detection": {
            "detectors": detectors_from(detector or ["prada", "confidence"], delta),
            "enforcement": enforcement,
        },
        "limits": {
            "max_body_mb": max_body_mb,
            "max_rows": max_rows,
            "max_queue": max_queue,
            "max_seconds": max_seconds,
            "detector_memory_mb": detector_memory_mb,
        },
        "threads": threads or max(cores.available() // workers, 1),
    }
    settings = parse(ServiceSettings, fields, "The options")
    if victim is None and not settings.victim.exists():
        _prepare_demo()
    with server.listen(host, port) as listener, TemporaryDirectory(prefix="mexmi-") as scratch:
        asked, settings = settings.detection.detectors, server.preflight(settings)
        for kind in {d.kind for d in asked} - {d.kind for d in settings.detection.detectors}:
            if detector:
                raise InputError(f"The detector {kind} needs a victim prepared with honest inputs.")
            print(f"The detector {kind} is off: this bundle has no honest inputs to calibrate it.")
        keys = welcome.first_keys(
            settings.database,
            secret_from("MEXMI_API_KEY"),
            secret_from("MEXMI_ADMIN_KEY"),
            quota,
            always_new=victim is None,
        )
        url = server.url_of(listener)
        print(welcome.banner(settings.victim, url, keys, Path(scratch)), flush=True)
        server.run(settings, listener, workers)


def _prepare_demo() -> None:
    from mexmi_lab import api
    from mexmi_lab.evaluation.running import link_parties
    from mexmi_lab.preparation.folders import prepare_cached

    begin_training(None)
    (setup,) = api.with_victims("demo").setups().values()
    link_parties(DEMO_FOLDER, prepare_cached(setup, DEMO_FOLDER))
