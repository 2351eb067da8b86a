"""Asking about inputs that are fixed in advance, all of which must be answered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from attacker_client.client.connection import Connection
from attacker_client.client.dialects import dialect_for
from attacker_client.client.journal import Journal
from attacker_client.client.oracle import ENDINGS, Oracle, Queries
from shared.datasets.pool import Pool
from shared.errors import MexmiError
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.progress import track
from shared.protocols.answers import Answers


@contextmanager
def query_all(
    asker: str,
    queries: int,
    task: Task,
    connection: Connection | None,
    journal: Journal,
    run_id: str,
) -> Iterator[Callable[[str, Inputs], Answers]]:
    """Yield `ask(name, inputs)`. What the journal holds under that name is not asked again."""
    dialects = [dialect_for(connection, task)] if connection else []
    with track(f"{asker} is asking", queries) as advance:

        def ask(name: str, inputs: Inputs) -> Answers:
            pool = Pool.of(task, inputs)
            oracle = Oracle(dialects, journal, pool, len(pool), run_id, advance)
            answered = oracle.ask(name, partial(Queries.from_pool, pool, np.arange(len(pool))))
            if oracle.stop:
                raise MexmiError(
                    f"{asker} needs {queries:,} queries, but {ENDINGS[oracle.stop]} "
                    f"after {journal.answered:,}; run it again to go on."
                )
            return answered.answers

        yield ask
