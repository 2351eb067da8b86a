"""Run independent tasks side by side, each in a process with its share of the threads."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from shared.errors import MexmiError
from shared.learning.hardware import device
from shared.progress import track

MAX_DEFAULT_JOBS = 8
"""Each job takes about a gigabyte."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class CpuBudget:
    """How the processor is divided. Torch's threads spin, so more of them than cores is ruinous."""

    jobs: int | None = None

    def among(self, tasks: int) -> tuple[int, int]:
        """The number of processes, and the threads of each."""
        threads = torch.get_num_threads()
        default = min(threads, MAX_DEFAULT_JOBS) if device().type == "cpu" else 1
        jobs = max(min(self.jobs or default, tasks), 1)
        return jobs, max(threads // jobs, 1)


def attempt(task: Callable[[], Result], threads: int) -> Result | MexmiError:
    """A task's failure is a result, so that it costs no other task."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            return task()
    except MexmiError as error:
        return error
    except Exception as error:
        return MexmiError(f"{type(error).__name__}: {error}")
    finally:
        torch.set_num_threads(before)


def run_all(
    tasks: Sequence[Callable[[], Result]], jobs: int, threads: int, description: str
) -> Iterator[tuple[int, Result | MexmiError]]:
    """Yield each task's position and outcome as it finishes."""
    if jobs == 1 or not tasks:
        yield from ((index, attempt(task, threads)) for index, task in enumerate(tasks))
        return
    waiting, deaths = dict(enumerate(tasks)), 0
    with track(description, len(tasks)) as advance:
        while waiting:
            # One worker's death breaks a whole pool. After a second, each task gets its own.
            chosen = waiting if deaths < 2 else dict([next(iter(waiting.items()))])
            try:
                for index, outcome in _in_pool(dict(chosen), jobs, threads):
                    del waiting[index]
                    advance(1)
                    yield index, outcome
            except BrokenProcessPool:
                if (deaths := deaths + 1) > 2:
                    del waiting[index := next(iter(chosen))]
                    yield index, MexmiError("Its process was killed, perhaps for memory.")


def run_or_raise(
    tasks: Sequence[Callable[[], Result]], cpus: CpuBudget, description: str
) -> list[Result]:
    results: dict[int, Result] = {}
    for index, outcome in run_all(tasks, *cpus.among(len(tasks)), description):
        if isinstance(outcome, MexmiError):
            raise outcome
        results[index] = outcome
    return [results[index] for index in range(len(tasks))]


def _in_pool(
    tasks: dict[int, Callable[[], Result]], jobs: int, threads: int
) -> Iterator[tuple[int, Result | MexmiError]]:
    others = multiprocessing.active_children()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _begin_worker) as pool:
        try:
            futures = {pool.submit(attempt, task, threads): index for index, task in tasks.items()}
            for finished in as_completed(futures):
                yield futures[finished], finished.result()
        except BaseException:
            for worker in set(multiprocessing.active_children()).difference(others):
                worker.terminate()  # Tasks resume from their journals.
            raise


def _begin_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
