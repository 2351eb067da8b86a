"""Any Python callable as a victim. It stays in the owner's process, and the bundle calls it."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mexmi_lab.importing import checked_into
from mexmi_lab.importing.inspection import kind_of
from mexmi_lab.importing.model_columns import ModelColumn, match_columns
from mexmi_lab.importing.options import ImportOptions
from mexmi_lab.preparation import preflight
from shared.datasets import as_source, read_rows, tables, to_dataset
from shared.errors import InputError
from shared.files import content_key, write_bytes
from shared.modalities.task import Task
from shared.models.bundle import Bundle, BundleRecord
from shared.models.runtimes.function import FAILURE, SCORES, Function
from shared.models.runtimes.libraries import FrameColumn, frame_of
from shared.protocols.scores import as_probabilities


@contextmanager
def import_function(
    predict: Callable[[Any], Any], out: str | Path, *, data: str | Path, **stated: object
) -> Iterator[Path]:
    """Yield a bundle that answers through `predict` until the block ends.

    It is given a data frame, a list of texts or `uint8` images `[n, height, width, channels]`,
    and returns a score for each class. `stated` takes the options of `mexmi import`.
    """
    out, options = Path(out).resolve(), ImportOptions.of(stated)
    runtime = Function(address_file=out / "address")
    if out.exists() and any(out.iterdir()) and not runtime.address_file.exists():
        raise InputError(f"{out} is not empty; use another folder.")
    rows = read_rows(as_source(data), None, options.reading)[-1]
    reading = options.reading.replace(kind=kind_of(rows, options.reading), size=options.size)
    spec, columns = None, {}
    if reading.kind == "table":
        wanted = [ModelColumn(name, None) for name in tables.feature_names(rows, reading)]
        spec, matched = match_columns(wanted, rows, reading)
        columns = {name: FrameColumn(name=name, dtype=c.dtype) for name, c in matched.items()}
    dataset = to_dataset([rows], reading, spec, options.classes)
    task = dataset.task.replace(inputs=spec) if spec else dataset.task
    if options.mirror:
        task = task.replace(inputs=task.inputs.replace(mirror=True))

    def answer(request: bytes) -> bytes:
        given = _inputs_in(request, task, columns)
        scores = np.asarray(predict(given), np.float32).reshape(len(given), -1)
        if max(scores.shape[1], 2) != len(task.classes):
            raise ValueError(f"it gave {scores.shape[1]} scores for {len(task.classes)} classes")
        return np.asarray(as_probabilities(scores, options.outputs), np.float32).tobytes()

    with tempfile.TemporaryDirectory(prefix="mexmi-") as name, _listening(Path(name, "s"), answer):
        write_bytes(runtime.address_file, str(Path(name, "s")).encode())
        write_bytes((folder := Path(name, "bundle")) / runtime.file, b"")
        BundleRecord.seal(folder, dataset.task, runtime)
        scores = preflight.probe(Bundle(folder), dataset.inputs[: preflight.ROWS])
        write_bytes(folder / runtime.file, content_key(scores.round(4)).encode())
        checked_into(out, BundleRecord.seal(folder, task, runtime), folder, rows, options)
        yield out


def _inputs_in(request: bytes, task: Task, columns: dict[str, FrameColumn]) -> Any:
    if not columns:
        inputs = task.inputs.unpack(request)
        return list(inputs) if task.inputs.kind == "text" else inputs.copy()
    cells = {}
    for name, values in orjson.loads(request).items():
        cells[name] = np.array(values, object if columns[name].dtype == "object" else float)
    return frame_of(columns, cells)


@contextmanager
def _listening(socket: Path, answer: Callable[[bytes], bytes]) -> Iterator[None]:
    """Calls come one at a time, since a model need not be safe for threads."""
    stopping = threading.Event()

    def serve() -> None:
        while not stopping.is_set():
            with listener.accept() as line, suppress(OSError, EOFError):
                request = line.recv_bytes()
                try:
                    reply = SCORES + answer(request)
                except Exception as error:  # The owner's code can raise anything.
                    reply = FAILURE + f"{type(error).__name__}: {error}".encode()
                line.send_bytes(reply)

    with Listener(str(socket), "AF_UNIX", backlog=256) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield
        finally:
            stopping.set()
            Client(str(socket), "AF_UNIX").close()
            thread.join()
