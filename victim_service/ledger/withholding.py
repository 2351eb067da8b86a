"""Enforcement on the very request that trips an alarm, so that batching gains a thief nothing."""

from sqlalchemy import select, update

from shared.protocols.answers import Answers
from victim_service.api.refusals import Reason, Refusal
from victim_service.ledger.charging import Charged
from victim_service.ledger.database import Database
from victim_service.ledger.schema import WITHHELD, alerts, keys, requests


def after_judgement(database: Database, key_id: int, charged: Charged) -> Answers | Refusal:
    """What may be given of a logged request, once the detectors have read it."""
    answers, offset = charged
    within = alerts.c.query.between(offset + 1, offset + len(answers))
    penalised = select(keys.c.status).join(alerts).where(keys.c.id == key_id, within)
    with database.read() as connection:
        status = connection.scalar(penalised.limit(1))
    if status not in ("degraded", "blocked"):
        return answers
    row = update(requests).where(requests.c.key_id == key_id, requests.c.query_offset == offset)
    with database.write() as connection:
        if status == "degraded":
            given = answers.label_only()
            connection.execute(
                row.values(labels=given.labels.tobytes(), scores=given.scores.tobytes())
            )
            return given
        marked = row.where(requests.c.protocol != WITHHELD)
        if connection.execute(marked.values(protocol=WITHHELD, idempotency_key=None)).rowcount:
            refund = {"withheld": keys.c.withheld + len(answers)}
            connection.execute(update(keys).where(keys.c.id == key_id).values(refund))
    return Refusal(Reason.KEY_BLOCKED, "The API key is blocked.")
