"""Run independent tasks side by side, each in a process with its share of the threads."""

import multiprocessing
import os
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from typing import Any, cast

import psutil
import torch
from pebble import ProcessExpired, ProcessPool
from threadpoolctl import threadpool_limits

from shared.errors import MexmiError
from shared.learning.hardware import device
from shared.progress import track

MAX_DEFAULT_JOBS = 8
JOB_BYTES = 2 << 30


_CONTEXT = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = ["torchvision", "scipy.stats", "sklearn.ensemble", "sqlalchemy", "alembic.command"]


@dataclass(frozen=True)
class CpuBudget:
    """How the processor is divided among tasks.

    Torch's threads busy-wait, so they must not outnumber the cores.
    """

    jobs: int | None = None

    def among(self, tasks: int) -> tuple[int, int]:
        """The number of processes, and the threads of each."""
        threads = torch.get_num_threads()
        default = (
            min(threads, MAX_DEFAULT_JOBS, _free_bytes() // JOB_BYTES)
            if device().type == "cpu"
            else 1
        )
        jobs = max(min(self.jobs or default, tasks), 1)
        return jobs, max(threads // jobs, 1)


def _free_bytes() -> int:
    """In a container, the machine's figure is more than we may use."""
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    stated = limit.read_text().strip() if limit.exists() else "max"
    return int(free if stated == "max" else min(free, int(stated)))


def attempt[Result](task: Callable[[], Result], threads: int) -> Result | MexmiError:
    """A task's failure is a result, so that it costs no other task. Its note is the traceback."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            return task()
    except Exception as error:
        is_ours = isinstance(error, MexmiError)
        failure = error if is_ours else MexmiError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return cast(MexmiError, failure)
    finally:
        torch.set_num_threads(before)


def run_all[Result](
    tasks: Sequence[Callable[[], Result]], jobs: int, threads: int, description: str
) -> Iterator[tuple[int, Result | MexmiError]]:
    """Yield each task's position and outcome as it finishes."""
    if not tasks:
        return
    with track(description, len(tasks)) as advance:
        if jobs == 1:
            outcomes = ((index, attempt(task, threads)) for index, task in enumerate(tasks))
        else:
            outcomes = _in_processes(dict(enumerate(tasks)), jobs, threads)
        for finished in outcomes:
            advance(1)
            yield finished


def run_or_raise[Result](
    tasks: Sequence[Callable[[], Result]], cpus: CpuBudget, description: str
) -> list[Result]:
    results: dict[int, Result] = {}
    for index, outcome in run_all(tasks, *cpus.among(len(tasks)), description):
        if isinstance(outcome, MexmiError):
            raise outcome
        results[index] = outcome
    return [results[index] for index in range(len(tasks))]


def warm_up() -> None:
    """Have the workers' libraries loaded in the background, once for all of them."""
    _CONTEXT.set_forkserver_preload(_SLOW_IMPORTS)
    forkserver.ensure_running()


def _in_processes[Result](
    tasks: dict[int, Callable[[], Result]], jobs: int, threads: int
) -> Generator[tuple[int, Result | MexmiError]]:
    warm_up()
    killed = {}
    pool = ProcessPool(jobs, 0, _begin_worker, [dict(os.environ)], _CONTEXT)
    try:
        futures: dict[Future[Any], int] = {
            pool.schedule(attempt, [task, threads]): index for index, task in tasks.items()
        }
        for finished in as_completed(futures):
            index = futures[finished]
            if not isinstance(finished.exception(), ProcessExpired):
                yield index, finished.result()
            elif jobs > 1:
                killed[index] = tasks[index]
            else:
                yield index, MexmiError("Its process was killed, perhaps for memory.")
    except BrokenProcessPool:
        raise MexmiError(
            'The worker processes did not start. A script needs `if __name__ == "__main__":`, '
            "or jobs=1."
        ) from None
    finally:
        pool.stop()  # Interrupted tasks resume from their journals.
        pool.join()
    if killed:  # Alone, each has all the memory.
        yield from _in_processes(killed, 1, threads)


def _begin_worker(environment: dict[str, str]) -> None:
    # A forked worker has the environment of the first run, and a key may have changed since.
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
