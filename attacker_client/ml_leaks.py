"""ML-Leaks' adversary 3 (Salem et al. 2019), run on the victim itself at one query a candidate.

It is the yardstick for MExMI's claim that a copy gives membership away for nothing more.
"""

import secrets
from pathlib import Path
from typing import ClassVar

import numpy as np

from attacker_client.connection import Connection
from attacker_client.dialects import dialect_for
from attacker_client.journal import Journal
from attacker_client.oracle import Oracle, Queries
from attacker_client.records import ENDINGS, write_members
from attacker_client.scorers.unsupervised import judge_by_threshold
from shared.errors import MexmiError
from shared.files import Record, sole_use
from shared.pool import Pool
from shared.progress import track
from shared.randomness import stream

NOISE_QUERIES = 1000
TOLERANCE = 0.1


class MlLeaksRecord(Record):
    filename: ClassVar[str] = "ml-leaks.json"
    describes: ClassVar[str] = "an ML-Leaks run's folder"

    run_id: str


def infer_members(connection: Connection, pool: Pool, folder: Path) -> None:
    """Write a verdict for every pool row. Run again, it resumes."""
    with sole_use(folder):
        if not MlLeaksRecord.exists(folder):
            MlLeaksRecord(run_id=secrets.token_hex(8)).write(folder)
        run_id, cost = MlLeaksRecord.read(folder).run_id, NOISE_QUERIES + len(pool)
        noise = Queries.made_up(pool.task.inputs.noise(NOISE_QUERIES, stream(0, "ml-leaks")))
        with track("ML-Leaks on the victim", cost) as advance:
            dialect = dialect_for(connection, pool.task)
            oracle = Oracle([dialect], Journal(folder), pool, cost, run_id, advance)
            outsiders = oracle.ask("noise", lambda: noise).answers
            candidates = oracle.ask(
                "pool", lambda: Queries.from_pool(pool, np.arange(len(pool)))
            ).answers
        if oracle.stop:
            raise MexmiError(f"ML-Leaks could not query the whole pool: {ENDINGS[oracle.stop]}.")
        write_members(
            folder,
            pool,
            judge_by_threshold(candidates.scores[:, 0], outsiders.scores[:, 0], TOLERANCE),
        )
