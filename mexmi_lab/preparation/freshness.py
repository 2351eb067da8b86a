"""A service is never judged on old answers: each run asks some of its questions again."""

import tempfile
from pathlib import Path

import numpy as np

from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import new_run_id
from attacker_client.client.query_all import query_all
from shared.client.connection import Connection
from shared.datasets.pool import Pool
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.progress import notify
from shared.protocols.answers import Indices

ROWS_WITH_SCORES = 32
ROWS_WITH_LABELS = 200
"""Two models can agree on most labels."""
_TOLERANCE = 0.0015
"""Rounding to three decimals can turn a last bit's difference into one step."""


def set_aside_if_changed(
    folder: Path, archive: Path, connection: Connection, task: Task, inputs: Inputs, labels: Indices
) -> int:
    """Move `folder` into `archive` if its answers are out of date. Return how many lie there."""
    count = len(list(archive.glob("[0-9]*")))
    if _answers_as_before(Journal(folder), connection, task, inputs, labels):
        return count
    notify(f"{connection.origin} no longer answers as it did, so it is measured afresh.")
    archive.mkdir(exist_ok=True)
    folder.rename(archive / str(count))
    return count + 1


def _answers_as_before(
    journal: Journal, connection: Connection, task: Task, inputs: Inputs, labels: Indices
) -> bool:
    position, held = journal.answers_by_id()
    ids = Pool.of(task, inputs).ids(np.arange(len(inputs)))
    rows = np.flatnonzero([each in position for each in ids])
    if len(rows) == 0:
        return True
    before = held[np.array([position[ids[row]] for row in rows])]
    # Another model shows soonest where this one was wrong or unsure.
    order = np.lexsort([before.scores[:, 0], before.labels[:, 0] == labels[rows]])
    chosen = order[: ROWS_WITH_LABELS if before.are_labels_only else ROWS_WITH_SCORES]
    with tempfile.TemporaryDirectory() as scratch:
        asking = len(chosen), task, connection, Journal(Path(scratch)), new_run_id()
        with query_all("The check for changes", *asking) as ask:
            now = ask("again", inputs[rows[chosen]])
    classes = len(task.classes)
    return np.allclose(now.dense(classes), before[chosen].dense(classes), 0, _TOLERANCE)
