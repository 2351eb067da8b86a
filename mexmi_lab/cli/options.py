"""Options and set-up that several commands share."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from shared.errors import InputError

DEFAULT_DATABASE = "sqlite:///mexmi.db"
DEMO_FOLDER = Path("mexmi-demo")

Out = Annotated[Path, typer.Option(help="Folder to write to. Running again resumes or reuses it.")]
DatabaseUrl = Annotated[
    str,
    typer.Option(
        "--database", envvar="MEXMI_DATABASE", help="sqlite:///FILE or postgresql://USER@HOST/NAME."
    ),
]
Delta = Annotated[
    float | None, typer.Option(help="PRADA alarms when W falls below this. Default: calibrated.")
]
Detectors = Annotated[
    list[str] | None,
    typer.Option(
        "--detector", help="prada, confidence, unfamiliar, none or a TOML table; repeatable."
    ),
]
MarkSecretsFile = Annotated[
    Path | None,
    typer.Option(
        envvar="MEXMI_MARK_SECRETS", help="The marks' secrets. Default: a file beside the ledger."
    ),
]
DataFolder = Annotated[
    Path | None,
    typer.Option("--data", help="Folder that holds named data sets. Default: download them."),
]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Processes, which share the threads. Default: up to 8.")
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="Processor threads. Default: all; use fewer on a busy machine."),
]
Device = Annotated[
    str, typer.Option(envvar="MEXMI_DEVICE", help="Where to train: auto, cpu, cuda or cuda:NUMBER.")
]


def begin_training(threads: int | None, device: str | None = None) -> None:
    import torch

    from shared.learning.hardware import choose_device
    from shared.progress import show_progress

    if threads:
        torch.set_num_threads(threads)
    show_progress()
    if device:
        choose_device(device)


def choices_from(texts: Sequence[str]) -> list[Any]:
    """Each is a kind's name, or an inline TOML table such as `{kind = "noise", scale = 1}`."""
    try:
        return [tomllib.loads(f"x = {t}")["x"] if t.lstrip().startswith("{") else t for t in texts]
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'A table must look like {{kind = "noise", scale = 1}}: {error}.'
        ) from None


def detectors_from(texts: Sequence[str], delta: float | None) -> list[Any]:
    chosen = [choice for choice in choices_from(texts) if choice != "none"]
    if delta is not None and "prada" not in chosen:
        raise InputError("--delta is for the detector prada.")
    return [{"kind": "prada", "delta": delta} if c == "prada" else c for c in chosen]
