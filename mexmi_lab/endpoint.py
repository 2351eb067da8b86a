"""The user's own running service as the victim."""

import secrets
from functools import partial
from pathlib import Path

import numpy as np

from attacker_client.audit.targets import AnswersRecord
from attacker_client.connection import Connection
from attacker_client.dialects import V2, dialect_for
from attacker_client.journal import Journal
from attacker_client.oracle import Oracle, Queries
from attacker_client.records import ENDINGS
from mexmi_lab import preflight
from mexmi_lab.environment import secret_from
from shared.answers import Indices
from shared.errors import MexmiError
from shared.files import content_key
from shared.modalities import ImageSpec, Inputs
from shared.pool import Pool
from shared.progress import track
from shared.task import Task


def api_key() -> str | None:
    return secret_from("MEXMI_API_KEY")


def published_task(url: str) -> Task | None:
    # Reading metadata needs no task, so any will do.
    anything = Task(classes=("a", "b"), inputs=ImageSpec(height=8, width=8, channels=1))
    with Connection(url, api_key()) as connection:
        dialect = dialect_for(connection, anything)
        return dialect.published_task() if isinstance(dialect, V2) else None


def labels_from(
    url: str, task: Task, inputs: Inputs, labels: Indices, checked: bool, cache: Path
) -> Indices:
    """The service's label for each input, paid for once. The first few are a preflight."""
    pool, says = Pool.of(task, inputs), np.empty_like(labels)
    folder = cache / content_key(url, pool.digest, labels)
    if not AnswersRecord.exists(folder):
        AnswersRecord(run_id=secrets.token_hex(8), brief=pool.digest, service=None).write(folder)
    first, rest = np.split(preflight.in_checking_order(labels), [preflight.ROWS])
    with (
        Connection(url, api_key()) as connection,
        track("The referee's queries", len(pool)) as advance,
    ):
        dialects, run_id = [dialect_for(connection, task)], AnswersRecord.read(folder).run_id
        oracle = Oracle(dialects, Journal(folder), pool, len(pool), run_id, advance)

        def ask(name: str, rows: Indices) -> None:
            answered = oracle.ask(name, partial(Queries.from_pool, pool, rows))
            if oracle.stop:
                raise MexmiError(
                    f"The referee needs {len(pool):,} queries: {ENDINGS[oracle.stop]}."
                )
            says[rows] = answered.answers.labels[:, 0]

        ask("preflight", first)
        if checked:
            preflight.check_labels(says[first], labels[first], task.classes)
        if len(rest):
            ask("rest", rest)
    return says
