"""Asking about inputs that are fixed in advance, all of which must be answered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np

from attacker_client.client.journal import Journal
from attacker_client.client.oracle import ENDINGS, Oracle, Queries
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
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
    """Yield `ask(name, inputs)`. A row that the journal holds is not asked again."""
    dialects = [dialect_for(connection, task)] if connection else []
    with track(f"{asker} is asking", queries) as advance:

        def ask(name: str, inputs: Inputs) -> Answers:
            pool = Pool.of(task, inputs)
            ids = pool.ids(np.arange(len(pool)))
            # An interrupted plan goes on, so that a batch in flight keeps its idempotency key.
            name, held = f"{name}-{pool.digest[:8]}", journal.answers_by_id()[0]
            missing = [row for each, row in dict(zip(ids, count())).items() if each not in held]
            if missing:
                oracle = Oracle(dialects, journal, pool, len(pool), run_id, advance)
                oracle.ask(name, partial(Queries.from_pool, pool, np.array(missing)))
                if oracle.stop:
                    raise MexmiError(
                        f"{asker} needs {queries:,} queries, but {ENDINGS[oracle.stop]} "
                        f"after {journal.answered:,}; run it again to go on."
                    )
            position, answers = journal.answers_by_id()
            return answers[np.array([position[each] for each in ids], np.int64)]

        yield ask
