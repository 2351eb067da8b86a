"""The API owner's command."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import typer

from mexmi_lab.cli.options import (
    DEFAULT_DATABASE,
    DEMO_FOLDER,
    DatabaseUrl,
    Delta,
    Detectors,
    MarkSecretsFile,
    begin_training,
    choices_from,
    detectors_from,
)
from shared.environment import secret_from

_NEEDS = {
    "confidence": "needs a victim prepared with honest inputs and their scores",
    "unfamiliar": "needs a victim prepared with honest table rows whose columns are related",
}


def serve(
    victim: Annotated[
        Path | None,
        typer.Argument(help="A bundle, or a victim prepared from a URL. Default: the demo's."),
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
        typer.Option(help="mark, noise, reverse-sigmoid, modelguard or a TOML table; repeatable."),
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
    mark_secrets: MarkSecretsFile = None,
    client_header: Annotated[
        str | None, typer.Option(help="Names the client, as your own gateway sets it.")
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None, typer.Option(help="An address or network that may set it; repeatable.")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(envvar="MEXMI_UPSTREAM", help="Gateway: the service's URL now.")
    ] = None,
    upstream_seconds: Annotated[
        int | None, typer.Option(min=1, help="Gateway: the longest to wait for it. Default: 30.")
    ] = None,
    pass_through: Annotated[
        list[str] | None, typer.Option(help="Gateway: a path to forward undefended; repeatable.")
    ] = None,
    watch_only: Annotated[
        bool, typer.Option("--watch-only", help="Gateway: change nothing and refuse nothing.")
    ] = False,
) -> None:
    """Serve a model as `victim`, or stand in front of a service, logging every query.

    MEXMI_API_KEY and MEXMI_ADMIN_KEY, if set, become the first key and the admin key.
    Otherwise they are made and shown once. A gateway's own key is MEXMI_UPSTREAM_KEY.
    Alerts go to MEXMI_WEBHOOK_URL, signed with MEXMI_WEBHOOK_SECRET.
    """
    from mexmi_lab.cli import welcome
    from shared.config import parse
    from shared.errors import InputError
    from shared.models.bundle import BundleRecord
    from shared.models.runtimes.upstream import UpstreamRecord
    from victim_service.process import cores, server
    from victim_service.settings import ServiceSettings
    from victim_service.webhook import Webhook

    fields: dict[str, Any] = {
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
            "detectors": detectors_from(detector or ["prada", "confidence", "unfamiliar"], delta),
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
        "mark_secrets": mark_secrets,
    }
    if bool(client_header) != bool(trusted_proxy):
        raise InputError("--client-header and --trusted-proxy each need the other.")
    if client_header:
        fields["clients"] = {"header": client_header, "trusted": trusted_proxy}
    relaying = {
        "upstream": upstream,
        "upstream_seconds": upstream_seconds,
        "pass_through": pass_through,
        "watch_only": watch_only,
    }
    if any(relaying.values()) or (victim and UpstreamRecord.exists(victim)):
        fields["gateway"] = {name: value for name, value in relaying.items() if value}
    settings = parse(ServiceSettings, fields, "The options")
    Webhook.from_environment()
    if victim is None and not settings.victim.exists():
        _prepare_demo()
    with server.listen(host, port) as listener, TemporaryDirectory(prefix="mexmi-") as scratch:
        asked, settings = settings.detection.detectors, server.preflight(settings)
        for kind in {d.kind for d in asked} - {d.kind for d in settings.detection.detectors}:
            if detector:
                raise InputError(f"The detector {kind} {_NEEDS.get(kind, 'cannot be calibrated')}.")
            if (
                kind != "unfamiliar"
                or BundleRecord.read(settings.victim).task.inputs.kind == "table"
            ):
                print(f"The detector {kind} is off: it {_NEEDS[kind]}.")
        keys = welcome.first_keys(
            settings.database,
            secret_from("MEXMI_API_KEY"),
            secret_from("MEXMI_ADMIN_KEY"),
            quota,
            always_new=victim is None,
        )
        url = server.url_of(listener)
        print(welcome.banner(settings, url, keys, Path(scratch)), flush=True)
        server.run(settings, listener, workers)


def _prepare_demo() -> None:
    from mexmi_lab import api
    from mexmi_lab.evaluation.running import link_parties
    from mexmi_lab.preparation.folders import prepare_cached

    begin_training(None)
    (setup,) = api.with_victims("demo").setups().values()
    link_parties(DEMO_FOLDER, prepare_cached(setup, DEMO_FOLDER))
