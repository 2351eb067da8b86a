"""The user's own running service as the victim."""

import os
import secrets
from pathlib import Path

import numpy as np

from attacker_client.audit.targets import AnswersRecord
from attacker_client.connection import Connection
from attacker_client.dialects import V2, dialect_for
from attacker_client.journal import Journal
from attacker_client.oracle import Oracle, Queries
from attacker_client.records import ENDINGS
from mexmi_lab import preflight
from shared.answers import Indices
from shared.errors import MexmiError
from shared.files import content_key
from shared.modalities import ImageSpec, Inputs
from shared.pool import Pool
from shared.progress import track
from shared.task import Task


def api_key() -> str | None:
    return os.environ.get("MEXMI_API_KEY", "").strip() or None


def published_task(url: str) -> Task | None:
    # Reading metadata needs no task, so any will do.
    anything = Task(classes=("a", "b"), inputs=ImageSpec(height=8, width=8, channels=1))
    with Connection(url, api_key()) as connection:
        dialect = dialect_for(connection, anything)
        return dialect.published_task() if isinstance(dialect, V2) else None


def labels_from(
    url: str, task: Task, inputs: Inputs, labels: Indices | None, cache: Path
) -> Indices:
    """The service's label for each input, paid for once. True `labels` bring a preflight."""
    pool = Pool.of(task, inputs)
    folder = cache / content_key(url, pool.digest)
    if not AnswersRecord.exists(folder):
        AnswersRecord(run_id=secrets.token_hex(8), brief=pool.digest, service=None).write(folder)
    run_id, says = AnswersRecord.read(folder).run_id, []
    with (
        Connection(url, api_key()) as connection,
        track("The referee's queries", len(pool)) as advance,
    ):
        oracle = Oracle(
            [dialect_for(connection, task)], Journal(folder), pool, len(pool), run_id, advance
        )
        for name, rows in zip(
            ("preflight", "rest"), np.split(np.arange(len(pool)), [preflight.ROWS]), strict=True
        ):
            if len(rows):
                queries = Queries.from_pool(pool, rows)
                says.append(oracle.ask(name, lambda: queries).answers.labels[:, 0].astype(np.int64))  # noqa: B023
            if oracle.stop:
                raise MexmiError(
                    f"The referee needs {len(pool):,} queries, but {ENDINGS[oracle.stop]}."
                )
            if labels is not None and name == "preflight":
                preflight.check_labels(says[0], labels[rows], task.classes)
    return np.concatenate(says)
