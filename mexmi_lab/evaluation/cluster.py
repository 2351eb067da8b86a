"""Run cells on a Dask cluster. Prepared folders travel to the workers, and results come back."""

import io
import tarfile
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mexmi_lab.evaluation.cells import Cell
from mexmi_lab.processes.jobs import attempt
from shared.config import StrictModel
from shared.errors import InputError, MexmiError
from shared.progress import track

# Torch's thread count and seeding belong to the process, so its cells must not overlap.
_one_at_a_time = threading.Lock()


def run_on_cluster(
    address: str, work: Sequence[tuple[Cell, Path, Path]]
) -> Iterator[tuple[int, StrictModel | MexmiError]]:
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: install MExMI Lab with its extra [dask]."
        ) from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except OSError, ValueError:
        raise MexmiError(f"No Dask scheduler answers at {address}.") from None
    waiting = "Running the cells" if client.nthreads() else "Waiting for Dask workers"
    with client, track(waiting, len(work)) as advance:
        folders = dict.fromkeys(prepared for _, prepared, _ in work)
        # Scattered data dies with its workers. As a task's argument, the scheduler can resend it.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sent = {f: client.submit(bytes, _packed(f), pure=False) for f in folders}
        futures: dict[Any, int] = {
            client.submit(_run_there, cell, sent[prepared], pure=False): index
            for index, (cell, prepared, _) in enumerate(work)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # Its workers died, or lack our package.
                outcome = MexmiError(f"The cluster lost it: {type(error).__name__}: {error}")
            advance(1)
            yield futures[future], outcome


def _packed(folder: Path) -> bytes:
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".")
    return file.getvalue()


def _run_there(cell: Cell, packed: bytes) -> StrictModel | MexmiError:
    with _one_at_a_time, tempfile.TemporaryDirectory(prefix="mexmi-cell-") as name:
        prepared = Path(name, "prepared")
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(prepared, filter="data")
        return attempt(
            partial(cell.run, prepared, Path(name, "cell"), Path(name, "checkpoints")),
            torch.get_num_threads(),
        )
