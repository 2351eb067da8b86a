"""Somebody's running service, which a gateway stands in front of."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from filelock import FileLock

from shared.client import own_service
from shared.client.connection import Stopped, TooLarge
from shared.client.dialects import Dialect, dialect_for
from shared.errors import MexmiError
from shared.files import Record, content_key, open_to_append
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.protocols.answers import Answers, Floats

HIDDEN_SCORE = 1e-6
"""Stands for a score that the service leaves out or rounds to zero."""


class UpstreamRecord(Record):
    """Kept apart from the bundle's record, which ledgers hold, since a URL can carry a token."""

    filename: ClassVar[str] = "upstream.json"
    describes: ClassVar[str] = "a victim prepared from a URL"

    url: str
    paid_answers: Path
    salt: str
    """Makes this file as hard to guess as a model's weights, by which noise is keyed."""


class Upstream(BaseRuntime):
    kind: Literal["upstream"] = "upstream"
    scores_given: int
    """How many classes its answers score. Zero, if it gives only a label."""

    file: ClassVar[str] = UpstreamRecord.filename
    chunk_rows: ClassVar[int] = 256

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        """For evaluations, which pay once for each distinct input. A gateway relays instead."""
        record = UpstreamRecord.read(folder)
        paid = PaidAnswers(record.paid_answers, task)

        def predict(inputs: Inputs) -> Floats:
            with paid.lock():
                if len(missing := paid.missing(inputs)):
                    with own_service.connect(record.url) as connection:
                        _ask(dialect_for(connection, task), missing, paid)
                return paid.scores(inputs)

        return predict


def scores_of(answers: Answers, classes: int) -> Floats:
    """A score for every class, as detectors and answer policies need."""
    dense = answers.completed(classes).dense(classes)
    dense[dense <= 0] = HIDDEN_SCORE
    # The service's own label stays the best, where its rounded scores tie.
    for row in (dense.argmax(axis=1) != answers.labels[:, 0]).nonzero()[0]:
        dense[row, answers.labels[row, 0]] = np.nextafter(dense[row].max(), 2)
    return dense


def _ask(dialect: Dialect, inputs: Inputs, paid: PaidAnswers) -> None:
    size = dialect.batch_rows(inputs)
    while len(batch := inputs[:size]):
        try:
            paid.add(batch, dialect.ask(batch, f"gateway/{content_key(*paid.names(batch))}"))
            inputs = inputs[len(batch) :]
        except Stopped as error:
            raise MexmiError(f"The service refused a query: {error}") from None
        except TooLarge:
            if (size := len(batch) // 2) == 0:
                raise


class PaidAnswers:
    def __init__(self, path: Path, task: Task) -> None:
        self._path, self._task = path, task

    def lock(self) -> FileLock:
        open_to_append(self._path).close()
        return FileLock(self._path.with_suffix(".lock"))

    def names(self, inputs: Inputs) -> list[int]:
        names: list[int] = self._task.inputs.fingerprints(inputs).view(np.int64).tolist()
        return names

    def missing(self, inputs: Inputs) -> Inputs:
        rows = {name: row for row, name in enumerate(self.names(inputs))}
        held = self._held(list(rows))
        return inputs[[row for name, row in rows.items() if name not in held]]

    def add(self, inputs: Inputs, answers: Answers) -> None:
        scores = map(np.ndarray.tobytes, scores_of(answers, len(self._task.classes)))
        with closing(self._connect()) as database, database:
            rows = zip(self.names(inputs), scores, strict=True)
            database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)

    def scores(self, inputs: Inputs) -> Floats:
        held = self._held(names := self.names(inputs))
        return np.array([np.frombuffer(held[name], np.float32) for name in names])

    def _held(self, names: list[int]) -> dict[int, bytes]:
        with closing(self._connect()) as database:
            places = ", ".join("?" * len(names))
            return dict(database.execute(f"SELECT * FROM answers WHERE input IN ({places})", names))

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path)
        database.execute("CREATE TABLE IF NOT EXISTS answers (input INTEGER PRIMARY KEY, scores)")
        return database
