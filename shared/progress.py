"""Progress. Library code reports its work; only the command line turns the display on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

LOG_SECONDS = 10.0
"""Where bars cannot be redrawn, as in a CI log, a line is printed this often."""

_console: ContextVar[Console | None] = ContextVar("console", default=None)
_open_bars: ContextVar[Progress | None] = ContextVar("open_bars", default=None)


def show_progress() -> None:
    _console.set(Console(stderr=True))


def notify(message: str) -> None:
    if (console := _console.get()) is not None:
        console.out(message, highlight=False)


@contextmanager
def track(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. Only the outermost bar stays on screen."""
    if (bars := _open_bars.get()) is not None:
        task = bars.add_task(f"  {description}", total=total)
        try:
            yield lambda done: bars.advance(task, done)
        finally:
            bars.remove_task(task)
    elif (console := _console.get()) is not None:
        label = TextColumn("{task.description:<30}", markup=False)
        columns = (label, BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=console, refresh_per_second=4) as outer, _logged(outer):
            task = outer.add_task(description, total=total)
            token = _open_bars.set(outer)
            try:
                yield lambda done: outer.advance(task, done)
            finally:
                _open_bars.reset(token)
    else:
        yield lambda done: None


@contextmanager
def _logged(bars: Progress) -> Iterator[None]:
    finished = threading.Event()

    def print_lines() -> None:
        while not finished.wait(LOG_SECONDS):
            if tasks := bars.tasks:
                counts = (f"{t.description.strip()} {t.completed:.0f}/{t.total}" for t in tasks)
                line = f"{', '.join(counts)} after {tasks[0].elapsed:.0f} s"
                bars.console.out(line, highlight=False)

    if not bars.console.is_interactive:
        threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
