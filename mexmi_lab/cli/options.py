"""Options and set-up that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DATABASE = "sqlite:///mexmi.db"
DEMO_FOLDER = Path("mexmi-demo")

Out = Annotated[Path, typer.Option(help="Folder to write to. Running again resumes or reuses it.")]
DatabaseUrl = Annotated[
    str,
    typer.Option(
        "--database", envvar="MEXMI_DATABASE", help="sqlite:///FILE or postgresql://USER@HOST/NAME."
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="Processor threads. Default: all; use fewer on a busy machine."),
]


def secret_from(variable: str) -> str | None:
    """Keys come from the environment, never from arguments, which other users can list."""
    return os.environ.get(variable, "").strip() or None


def begin_training(threads: int | None) -> None:
    import torch

    from shared.progress import show_progress

    if threads:
        torch.set_num_threads(threads)
    show_progress()
