"""MExMI Lab's referee and front door. Its functions load on first use, so `--help` stays quick."""

import importlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mexmi_lab.api import attack, audit, compare, evaluate, prepare, redraw, score, trace
    from mexmi_lab.importing import import_model
    from mexmi_lab.importing.from_function import import_function
    from mexmi_lab.importing.starter import init
    from mexmi_lab.scenario.schema import load_scenario
    from shared.errors import InputError, MexmiError

__all__ = [
    "InputError",
    "MexmiError",
    "attack",
    "audit",
    "compare",
    "evaluate",
    "import_function",
    "import_model",
    "init",
    "load_scenario",
    "prepare",
    "redraw",
    "score",
    "trace",
]

_HOMES = {
    "import_function": "mexmi_lab.importing.from_function",
    "import_model": "mexmi_lab.importing",
    "init": "mexmi_lab.importing.starter",
    "load_scenario": "mexmi_lab.scenario.schema",
    "InputError": "shared.errors",
    "MexmiError": "shared.errors",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "mexmi_lab.api")), name)


def _refuse_another_shared() -> None:
    found = find_spec("shared")
    if found and found.origin and Path(found.origin).parents[1] != Path(__file__).parents[1]:
        raise ImportError(
            f"{found.origin} hides MExMI Lab's own package 'shared'; rename it, or work from "
            "another folder."
        )


_refuse_another_shared()
