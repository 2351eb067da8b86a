"""The operator's API, behind the admin key."""

import time
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Path, Query, Request
from pydantic import BaseModel, Field

from shared.config import StrictModel
from shared.errors import InputError
from victim_service.api.logged_queries import LoggedQuery, newest_queries
from victim_service.api.refusals import Reason, Refusal
from victim_service.detectors import Evidence
from victim_service.ledger.accounts import (
    STATUS_AFTER,
    Account,
    Accounts,
    NewKey,
    Status,
    Terms,
    new_secret,
)
from victim_service.ledger.actions import Action, latest_actions, record_action, watched_keys
from victim_service.ledger.detector_store import Alert, DetectorStore
from victim_service.ledger.history import History
from victim_service.service import Service, presented_key
from victim_service.settings import Enforcement

_MAX_ID = 2**31 - 1
KeyId = Annotated[int, Path(ge=1, le=_MAX_ID)]
KeyFilter = Annotated[int | None, Query(ge=1, le=_MAX_ID)]
Limit = Annotated[int, Query(ge=1, le=1000)]


class Overview(BaseModel):
    now: float
    classes: tuple[str, ...]
    answers: str
    detectors: list[str]
    enforcement: Enforcement


class ListedKey(Account):
    alerts: int
    open_alerts: int
    suspicion: float
    """How the detectors see it now: from 0, and 1 or more during an alarm."""
    watched: bool


class CreatedKey(Account):
    secret: str


class KeyDetail(Account):
    evidence: list[Evidence]


class Dismissal(StrictModel):
    note: str = Field(min_length=1, max_length=1000, pattern=r"^[^\x00]+$")
    raised_by: float | None = None
    """Later alerts stay open, since the operator has not seen them. Left out: now."""


def require_admin(accounts: Accounts, request: Request) -> None:
    if not accounts.is_admin(presented_key(request.headers)):
        raise Refusal(Reason.KEY_INVALID, "This needs the admin key.")


def admin_routes(service: Service) -> APIRouter:
    accounts, detector_store = service.accounts, DetectorStore(service.database)
    history = History(service.database)

    def operator(request: Request) -> None:
        require_admin(accounts, request)

    router = APIRouter(prefix="/admin", tags=["admin"], dependencies=[Depends(operator)])

    @router.get("/overview")
    def overview() -> Overview:
        return Overview(
            now=time.time(),
            classes=service.task.classes,
            answers=service.settings.policy.describe(),
            detectors=[detector.kind for detector in service.settings.detection.detectors],
            enforcement=service.settings.detection.enforcement,
        )

    @router.get("/keys")
    def list_keys() -> list[ListedKey]:
        alerts, unhandled = (detector_store.alert_counts(only_open) for only_open in (False, True))
        suspicions, watched = detector_store.suspicions(), watched_keys(service.database)
        return [
            ListedKey(
                **dict(key),
                alerts=alerts.get(key.id, 0),
                open_alerts=unhandled.get(key.id, 0),
                suspicion=suspicions.get(key.id) or 0,
                watched=key.id in watched,
            )
            for key in accounts.all()
        ]

    @router.post("/keys", status_code=201)
    def create_key(key: Annotated[NewKey, Body(examples=[{"name": "example"}])]) -> CreatedKey:
        """The secret is shown here and never again."""
        secret = new_secret()
        try:
            return CreatedKey(**dict(accounts.create(key, secret)), secret=secret)
        except InputError as error:
            raise Refusal(Reason.CONFLICT, str(error)) from None

    @router.get("/keys/{key_id}")
    def show_key(key_id: KeyId) -> KeyDetail:
        return KeyDetail(**dict(accounts.get(key_id)), evidence=detector_store.evidence(key_id))

    @router.patch("/keys/{key_id}")
    def change_terms(
        key_id: KeyId, terms: Annotated[Terms, Body(examples=[{"quota": 1_000_000}])]
    ) -> Account:
        """Change the fields given. Null removes a quota or a rate limit."""
        return accounts.set_terms(key_id, terms)

    def add_action(action: str, status: Status) -> None:
        @router.post(f"/keys/{{key_id}}/{action}", name=f"{action}_key")
        def act(key_id: KeyId) -> Account:
            accounts.get(key_id)
            try:
                return accounts.set_status(key_id, status)
            except InputError as error:
                raise Refusal(Reason.CONFLICT, str(error)) from None

    for action, status in STATUS_AFTER.items():
        add_action(action, status)

    @router.post("/keys/{key_id}/watch")
    def watch_key(key_id: KeyId) -> Account:
        """Mark it in the console, until its alerts are dismissed. The client sees no change."""
        account = accounts.get(key_id)
        with service.database.write() as connection:
            record_action(connection, key_id, "watch")
        return account

    @router.post("/keys/{key_id}/dismiss")
    def dismiss_alerts(
        key_id: KeyId, dismissal: Annotated[Dismissal, Body(examples=[{"note": "A load test."}])]
    ) -> Account:
        account = accounts.get(key_id)
        detector_store.dismiss(key_id, dismissal.note, dismissal.raised_by or time.time())
        return account

    @router.get("/alerts")
    def list_alerts(
        key_id: KeyFilter = None,
        limit: Limit = 100,
        offset: Annotated[int, Query(ge=0, le=_MAX_ID)] = 0,
    ) -> list[Alert]:
        """Newest first."""
        return detector_store.alerts(key_id, limit, offset)

    @router.get("/actions")
    def list_actions(key_id: KeyFilter = None, limit: Limit = 100) -> list[Action]:
        """What operators have done, newest first."""
        return latest_actions(service.database, key_id, limit)

    @router.get("/queries")
    def recent_queries(
        key_id: KeyFilter = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 24,
        before: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}\.[0-9]{1,9}$")] = None,
        until_query: Annotated[int | None, Query(ge=1, le=10**15)] = None,
    ) -> list[LoggedQuery]:
        """Newest first. `before` is a query's cursor, and `until_query` a key's query number."""
        detectors = service.settings.detection.detectors
        found = newest_queries(history, detectors, key_id, limit, before, until_query)
        return list(islice(found, limit))

    return router
