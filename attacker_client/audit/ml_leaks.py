"""ML-Leaks' adversary 3 (Salem et al. 2019), run on the victim itself at one query a candidate.

It is the yardstick for MExMI's claim that a copy gives membership away for nothing more.
"""

from pathlib import Path
from typing import ClassVar

from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import JournalRecord, new_run_id
from attacker_client.client.query_all import query_all
from attacker_client.extraction.records import write_members
from attacker_client.scorers.unsupervised import judge_by_threshold
from shared.client.connection import Connection
from shared.datasets.pool import Pool
from shared.files import sole_use
from shared.randomness import stream

NOISE_QUERIES = 1000
TOLERANCE = 0.1


class MlLeaksRecord(JournalRecord):
    filename: ClassVar[str] = "ml-leaks.json"
    describes: ClassVar[str] = "an ML-Leaks run's folder"


def infer_members(connection: Connection, pool: Pool, folder: Path) -> None:
    """Write a verdict for every pool row. Run again, it resumes."""
    with sole_use(folder):
        run_id = MlLeaksRecord(run_id=new_run_id()).begin(folder).run_id
        cost = NOISE_QUERIES + len(pool)
        noise = pool.task.inputs.noise(NOISE_QUERIES, stream(0, "ml-leaks"))
        with query_all("ML-Leaks", cost, pool.task, connection, Journal(folder), run_id) as ask:
            outsiders, candidates = ask("noise", noise), ask("pool", pool.inputs)
        write_members(
            folder,
            pool,
            judge_by_threshold(candidates.scores[:, 0], outsiders.scores[:, 0], TOLERANCE),
        )
