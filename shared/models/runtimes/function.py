"""A function in the owner's Python process, which answers through a socket of its own."""

from multiprocessing.connection import Client
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import orjson

from shared.errors import InputError
from shared.modalities import TableSpec
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Cells, Predict, PredictCells
from shared.protocols.answers import Floats

SCORES, FAILURE = b"s", b"f"
"""The first byte of a reply."""


class Function(BaseRuntime):
    kind: Literal["function"] = "function"
    address_file: Path
    """Names the socket, which differs from run to run while the bundle stays the same."""

    file: ClassVar[str] = "answers.txt"
    """A digest of its answers to some rows, which stands for the model."""
    chunk_rows: ClassVar[int] = 256

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        if isinstance(spec := task.inputs, TableSpec):
            run = self.on_cells(folder, task, threads)
            return lambda rows: run(spec.cells(rows))
        return lambda inputs: self._ask(spec.pack(inputs).tobytes(), task)

    def on_cells(self, folder: Path, task: Task, threads: int) -> PredictCells:
        def run(cells: Cells) -> Floats:
            columns = {n: v.tolist() if v.dtype == object else v.copy() for n, v in cells.items()}
            return self._ask(orjson.dumps(columns, option=orjson.OPT_SERIALIZE_NUMPY), task)

        return run

    def _ask(self, request: bytes, task: Task) -> Floats:
        try:
            with Client(self.address_file.read_text(), "AF_UNIX") as line:
                line.send_bytes(request)
                reply = line.recv_bytes()
        except OSError, EOFError:
            raise InputError(
                "This model is a Python function, which answers only inside the `with` block of "
                "`mexmi_lab.import_function`."
            ) from None
        if reply[:1] == FAILURE:
            raise InputError(f"The function raised {reply[1:].decode()}")
        return np.frombuffer(reply[1:], np.float32).reshape(-1, len(task.classes))
