"""Run independent tasks side by side, each in a process with its share of the threads."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import torch

from shared.errors import MexmiError
from shared.progress import track


def run_all(tasks: Sequence[Callable[[], None]], jobs: int, description: str) -> None:
    if jobs == 1:
        for task in tasks:
            task()
        return
    # Torch's threads spin while they wait, so more threads than cores slows every process down.
    threads = max(torch.get_num_threads() // jobs, 1)
    context = multiprocessing.get_context("spawn")
    with (
        track(description, len(tasks)) as advance,
        ProcessPoolExecutor(jobs, context, _begin_worker, (threads,)) as pool,
    ):
        try:
            for finished in as_completed([pool.submit(task) for task in tasks]):
                finished.result()
                advance(1)
        except BrokenProcessPool:
            raise MexmiError(
                "A worker was killed, perhaps for memory; run again to resume."
            ) from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.terminate()  # Tasks resume from their journals.
            raise


def _begin_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
