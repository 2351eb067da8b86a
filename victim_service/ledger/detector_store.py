"""What detectors store. Replicas reach the same findings, so writing one twice is harmless."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from sqlalchemy import ColumnElement, Table, func, select, update

from shared.config import StrictModel
from victim_service.detectors import Alarm, Evidence
from victim_service.ledger.accounts import Status
from victim_service.ledger.actions import record_action
from victim_service.ledger.database import Database
from victim_service.ledger.schema import alerts, evidence, keys, snapshots


class Alert(StrictModel):
    key_id: int
    key_name: str
    detector: str
    query: int
    reason: str
    value: float
    raised_at: float
    detail: str | None
    dismissal: str | None
    """The operator's note, once they have dismissed it."""


_ALERTS = select(
    *(column for column in alerts.c if column.name in Alert.model_fields),
    keys.c.name.label("key_name"),
).join(keys)


class DetectorStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def raise_alerts(
        self, key_id: int, detector: str, alarms: Sequence[Alarm], penalty: Status | None
    ) -> list[Alarm]:
        """Store alarms and return the new ones. Only those bring the penalty.

        An operator's unblocking therefore outlasts a restart that reads the same queries again.
        """
        insert = self._database.upsert(alerts).on_conflict_do_nothing().returning(alerts.c.query)
        common = {
            "key_id": key_id,
            "detector": detector,
            "raised_at": (now := time.time()),
            "webhook_due": now,
        }
        with self._database.write() as connection:
            new = [a for a in alarms if connection.execute(insert, common | asdict(a)).first()]
            if new and penalty:
                served = keys.c.status.in_(["active", "degraded"])
                connection.execute(
                    update(keys).where(keys.c.id == key_id, served).values(status=penalty)
                )
        return new

    def alerts(
        self, key_id: int | None = None, limit: int | None = None, offset: int = 0
    ) -> list[Alert]:
        """Newest first."""
        query = _ALERTS.order_by(alerts.c.raised_at.desc(), alerts.c.query.desc())
        if key_id is not None:
            query = query.where(alerts.c.key_id == key_id)
        with self._database.read() as connection:
            rows = connection.execute(query.limit(limit).offset(offset))
            return [Alert(**row._asdict()) for row in rows]

    def alert_counts(self, only_open: bool = False) -> dict[int, int]:
        query = select(alerts.c.key_id, func.count()).group_by(alerts.c.key_id)
        if only_open:
            query = query.where(alerts.c.dismissal.is_(None))
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def dismiss(self, key_id: int, note: str, raised_by: float) -> None:
        own = alerts.c.key_id == key_id, alerts.c.raised_at <= raised_by
        with self._database.write() as connection:
            still_open = update(alerts).where(*own, alerts.c.dismissal.is_(None))
            connection.execute(still_open.values(dismissal=note))
            record_action(connection, key_id, "dismiss", note)

    def claim_for_webhook(self, newer_than: float, seconds: float) -> Alert | None:
        """The alert that is longest due. No other worker takes it for so many seconds."""
        now = time.time()
        due = alerts.c.webhook_due <= now, alerts.c.raised_at > newer_than
        with self._database.read() as connection:
            row = connection.execute(_ALERTS.where(*due).order_by(alerts.c.webhook_due)).first()
        alert = row and Alert(**row._asdict())
        return alert if alert and self.set_webhook_due(alert, now + seconds, *due) else None

    def set_webhook_due(
        self, alert: Alert, due: float | None, *only_if: ColumnElement[bool]
    ) -> bool:
        same = (column == getattr(alert, column.name) for column in alerts.primary_key)
        with self._database.write() as connection:
            changed = update(alerts).where(*same, *only_if).values(webhook_due=due)
            return bool(connection.execute(changed).rowcount)

    def suspicions(self) -> dict[int, float | None]:
        query = select(evidence.c.key_id, func.max(evidence.c.suspicion)).group_by(
            evidence.c.key_id
        )
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def publish(self, summaries: Iterable[tuple[int, Evidence]]) -> None:
        rows = [
            (key, e.detector, e.queries, e.log_odds, e.suspicion, e.model_dump_json().encode())
            for key, e in summaries
        ]
        self._advance(evidence, rows)

    def log_odds(self, detector: str) -> dict[int, float]:
        query = select(evidence.c.key_id, evidence.c.log_odds).where(
            evidence.c.detector == detector, evidence.c.log_odds.is_not(None)
        )
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def evidence(self, key_id: int) -> list[Evidence]:
        query = select(evidence.c.summary).where(evidence.c.key_id == key_id)
        query = query.order_by(evidence.c.detector.desc())
        with self._database.read() as connection:
            return [Evidence.model_validate_json(row) for row in connection.scalars(query)]

    def published_through(self, detector: str) -> dict[int, int]:
        """How many of each key's queries the stored evidence covers."""
        query = select(evidence.c.key_id, evidence.c.folded).where(evidence.c.detector == detector)
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def save_snapshots(self, key_id: int, folded: int, states: dict[str, bytes]) -> None:
        self._advance(snapshots, [(key_id, name, folded, state) for name, state in states.items()])

    def snapshots(self, key_id: int) -> dict[str, tuple[int, bytes]]:
        with self._database.read() as connection:
            rows = connection.execute(select(snapshots).where(snapshots.c.key_id == key_id))
            return {row.detector: (row.folded, row.state) for row in rows}

    def _advance(self, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        """Write rows, unless another replica has already written later ones."""
        if not rows:
            return
        insert = self._database.upsert(table)
        names = table.c.keys()
        statement = insert.on_conflict_do_update(
            index_elements=names[:2],
            set_={name: insert.excluded[name] for name in names[2:]},
            where=table.c.folded < insert.excluded.folded,
        )
        with self._database.write() as connection:
            connection.execute(statement, [dict(zip(names, r, strict=True)) for r in sorted(rows)])
