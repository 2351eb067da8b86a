"""Progress bars. Library code reports its work; only the command line turns the display on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_console: ContextVar[Console | None] = ContextVar("console", default=None)
_open_bars: ContextVar[Progress | None] = ContextVar("open_bars", default=None)


def show_progress() -> None:
    _console.set(Console(stderr=True))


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
        with Progress(*columns, console=console, refresh_per_second=4) as outer:
            task = outer.add_task(description, total=total)
            token = _open_bars.set(outer)
            try:
                yield lambda done: outer.advance(task, done)
            finally:
                _open_bars.reset(token)
    else:
        yield lambda done: None
