"""What operators have done to keys, from the console, the admin API or the command line."""

import time

from sqlalchemy import Connection, func, insert, select

from shared.config import StrictModel
from victim_service.ledger.database import Database
from victim_service.ledger.schema import actions, keys


class Action(StrictModel):
    key_id: int
    key_name: str
    done_at: float
    action: str
    detail: str


def record_action(connection: Connection, key_id: int, action: str, detail: str = "") -> None:
    row = {"key_id": key_id, "done_at": time.time(), "action": action, "detail": detail}
    connection.execute(insert(actions), row)


def latest_actions(database: Database, key_id: int | None, limit: int) -> list[Action]:
    query = select(
        *actions.c["key_id", "done_at", "action", "detail"], keys.c.name.label("key_name")
    )
    query = query.join(keys).order_by(actions.c.id.desc()).limit(limit)
    if key_id is not None:
        query = query.where(actions.c.key_id == key_id)
    with database.read() as connection:
        return [Action(**row._asdict()) for row in connection.execute(query)]


def watched_keys(database: Database) -> set[int]:
    """A key is watched until its alerts are next dismissed."""
    latest = select(func.max(actions.c.id)).where(actions.c.action.in_(["watch", "dismiss"]))
    query = select(actions.c.key_id).where(
        actions.c.id.in_(latest.group_by(actions.c.key_id)), actions.c.action == "watch"
    )
    with database.read() as connection:
        return set(connection.scalars(query))
