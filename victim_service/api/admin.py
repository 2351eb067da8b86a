"""The operator's API, behind the admin key."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request
from pydantic import BaseModel

from shared.errors import InputError
from shared.modalities.base import Preview
from victim_service.api.refusals import Reason, Refusal
from victim_service.detectors import Evidence
from victim_service.ledger.accounts import Account, Accounts, NewKey, Status, Terms, new_secret
from victim_service.ledger.detector_store import Alert, DetectorStore
from victim_service.ledger.history import History, served_answers
from victim_service.service import Service, presented_key
from victim_service.settings import Enforcement

_MAX_ID = 2**31 - 1
KeyId = Annotated[int, Path(ge=1, le=_MAX_ID)]
KeyFilter = Annotated[int | None, Query(ge=1, le=_MAX_ID)]
ACTIONS: dict[str, Status] = {"block": "blocked", "unblock": "active", "revoke": "revoked"}


class Overview(BaseModel):
    now: float
    classes: tuple[str, ...]
    answers: str
    detectors: list[str]
    enforcement: Enforcement


class ListedKey(Account):
    alerts: int


class CreatedKey(Account):
    secret: str


class KeyDetail(Account):
    evidence: list[Evidence]


class LoggedQuery(BaseModel):
    key_id: int
    query: int
    answered_at: float
    protocol: str
    label: str
    score: float
    preview: Preview | None
    """None once the input has been pruned."""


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
        alerts = detector_store.alert_counts()
        return [ListedKey(**dict(key), alerts=alerts.get(key.id, 0)) for key in accounts.all()]

    @router.post("/keys", status_code=201)
    def create_key(key: NewKey) -> CreatedKey:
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
    def change_terms(key_id: KeyId, terms: Terms) -> Account:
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

    for action, status in ACTIONS.items():
        add_action(action, status)

    @router.get("/alerts")
    def list_alerts(
        key_id: KeyFilter = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> list[Alert]:
        """Newest first."""
        return detector_store.alerts(key_id, limit)

    @router.get("/queries")
    def recent_queries(
        key_id: KeyFilter = None, limit: Annotated[int, Query(ge=1, le=100)] = 24
    ) -> list[LoggedQuery]:
        """Newest first."""
        return list(islice(_newest_queries(history, key_id, limit), limit))

    return router


def _newest_queries(history: History, key_id: int | None, limit: int) -> Iterator[LoggedQuery]:
    spec = history.task.inputs
    for request in history.latest(key_id, limit):
        answers = served_answers(request)
        inputs = None if request.inputs is None else spec.unpack(request.inputs)
        for row in reversed(range(request.query_count)):
            yield LoggedQuery(
                key_id=request.key_id,
                query=request.query_offset + row + 1,
                answered_at=request.answered_at,
                protocol=request.protocol,
                label=history.task.classes[answers.labels[row, 0]],
                score=float(str(answers.scores[row, 0])),  # As served, not widened to 64 bits.
                preview=None if inputs is None else spec.preview(inputs[row]),
            )
