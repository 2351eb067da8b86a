"""Remove old inputs from the log. Answers and usage counts stay."""

from sqlalchemy import delete, func, select, update

from victim_service.detectors.watcher import Watcher
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.schema import keys, requests, snapshots
from victim_service.settings import LastServed

_QUERIES_AT_ONCE = 5_000
"""Short transactions let a running server go on answering."""


def prune(database: Database, before: float, forget: bool) -> int:
    """Drop the inputs of queries answered before that time, and return how many there were.

    Detectors' snapshots hold inputs too. `forget` drops those, so detection starts afresh.
    """
    detection = LastServed.of(database).detection
    watcher = Watcher(database, detection, memory_bytes=0)
    removed = 0
    for key in Accounts(database).all():
        end = requests.c.query_offset + requests.c.query_count
        with database.read() as connection:
            old = connection.scalar(
                select(func.max(end)).where(
                    requests.c.key_id == key.id,
                    requests.c.query_offset >= key.pruned,
                    requests.c.answered_at < before,
                )
            )
        if old is None:
            continue
        if detection.detectors and not forget:
            # Detectors can no longer read these queries afterwards, so they must have done so.
            while watcher.fold_page(key.id) and watcher.folded.get(key.id, 0) < old:
                pass
            watcher.save(key.id)
        _drop_inputs(database, key.id, key.pruned, old)
        removed += old - key.pruned
    watcher.publish()
    if forget:
        with database.write() as connection:
            pruned_keys = select(keys.c.id).where(keys.c.pruned > 0)
            connection.execute(delete(snapshots).where(snapshots.c.key_id.in_(pruned_keys)))
    return removed


def _drop_inputs(database: Database, key_id: int, start: int, stop: int) -> None:
    for first in range(start, stop, _QUERIES_AT_ONCE):
        span = (
            requests.c.key_id == key_id,
            requests.c.query_offset.between(first, min(first + _QUERIES_AT_ONCE, stop) - 1),
        )
        end = select(func.max(requests.c.query_offset + requests.c.query_count)).where(*span)
        with database.write() as connection:
            if (reached := connection.scalar(end)) is not None:
                connection.execute(update(requests).where(*span).values(inputs=None))
                connection.execute(
                    update(keys)
                    .where(keys.c.id == key_id, keys.c.pruned < reached)
                    .values(pruned=reached)
                )
