"""Placing threads on a two-core machine.

The event loop and the ledger take turns with the interpreter, so together they fill one core. Linux
tends to wake the model's thread on that same core and leave the other idle. With more cores, or
on other systems, placement is left to the scheduler.
"""

import os
from typing import Literal

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def available() -> int:
    return len(_CORES) or os.cpu_count() or 1


def leave_to_scheduler() -> None:
    """For one of several workers, which would otherwise all choose the same core."""
    _CORES.clear()


def place(role: Literal["interpreter", "model", "anywhere"]) -> None:
    """Move the calling thread. A new thread starts with the place of the one that made it."""
    if len(_CORES) == 2:
        os.sched_setaffinity(0, {"interpreter": _CORES[:1], "model": _CORES[1:]}.get(role, _CORES))
