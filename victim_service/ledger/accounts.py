"""API keys. Only their hashes are stored."""

import hashlib
import hmac
import re
import secrets
import time
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, select, update

from shared.config import StrictModel, parse
from shared.errors import InputError
from victim_service.ledger.actions import record_action
from victim_service.ledger.database import Database
from victim_service.ledger.schema import keys

Status = Literal["active", "degraded", "blocked", "revoked"]

STATUS_AFTER: dict[str, Status] = {
    "block": "blocked",
    "degrade": "degraded",
    "unblock": "active",
    "revoke": "revoked",
}
_ACTIONS = {status: action for action, status in STATUS_AFTER.items()}

_ADMIN_FACT = "admin_key_digest"


class UnknownKeyError(InputError):
    pass


class Terms(StrictModel):
    """What a key may do, and at what price."""

    quota: Annotated[int, Field(ge=0, le=10**15, strict=True)] | None = None
    """Queries over the key's whole life."""
    rate_limit: Annotated[float, Field(ge=0.001, le=1e9, strict=True)] | None = None
    """Queries a second."""
    price: float = Field(0.0, ge=0, le=1e9, strict=True)
    """For 1,000 queries, in the operator's currency."""


class NewKey(Terms):
    name: str = Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")


class Account(NewKey):
    id: int
    status: Status
    created_at: float
    used: int
    """The queries that it was charged for."""
    withheld: int
    pruned: int
    cost: float

    @property
    def logged(self) -> int:
        return self.used + self.withheld


def new_secret() -> str:
    return f"mxm_{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    # Generated keys are 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, key: NewKey, secret: str) -> Account:
        """Add a key. Adding the same name and secret again changes nothing."""
        _check_form(secret)
        if self.is_admin(secret):
            raise InputError("An API key must differ from the admin key.")
        row = key.model_dump() | {
            "digest": digest_of(secret),
            "status": "active",
            "created_at": time.time(),
            "used": 0,
            "pruned": 0,
            "paid_until": 0,
        }
        with self._database.write() as connection:
            added = self._database.upsert(keys).on_conflict_do_nothing().returning(keys.c.id)
            if (key_id := connection.scalar(added, row)) is not None:
                record_action(connection, key_id, "create")
        account = self.holder_of(secret)
        if account is None:
            raise InputError(f"A key named '{key.name}' already exists.")
        if account.name != key.name:
            raise InputError(f"That secret already belongs to the key '{account.name}'.")
        return account

    def of_client(self, name: str) -> Account:
        """For a client whom another gateway names. It is made if new, with a secret nobody has."""
        with suppress(UnknownKeyError):
            return self.get(name)
        key = parse(NewKey, {"name": name}, "The client's name")
        with suppress(InputError):  # Another worker has just made it.
            self.create(key, new_secret())
        return self.get(name)

    def all(self) -> list[Account]:
        return self._select()

    def get(self, key: int | str) -> Account:
        """Look a key up by id or by name."""
        found = self._select(keys.c.id == key if isinstance(key, int) else keys.c.name == key)
        if not found:
            raise UnknownKeyError(f"There is no key {key!r}.")
        return found[0]

    def holder_of(self, secret: str) -> Account | None:
        return next(iter(self._select(keys.c.digest == digest_of(secret))), None)

    def set_status(self, key_id: int, status: Status) -> Account:
        account = self._change(
            key_id, _ACTIONS[status], "", keys.c.status != "revoked", status=status
        )
        if account.status != status:
            raise InputError(f"The key '{account.name}' is revoked, which is final.")
        return account

    def set_terms(self, key_id: int, terms: Terms) -> Account:
        """Change the terms that were given explicitly."""
        changes = terms.model_dump(exclude_unset=True)
        detail = ", ".join(f"{name} {'none' if v is None else v}" for name, v in changes.items())
        if "rate_limit" in changes:
            changes["paid_until"] = 0
        return self._change(key_id, "change", detail, **changes) if changes else self.get(key_id)

    def replace_secret(self, key_id: int, secret: str) -> None:
        """For use while no server runs, since servers remember the secrets they have seen."""
        self._change(key_id, "replace secret", "", digest=digest_of(secret))

    def has_admin(self) -> bool:
        return self._database.fact(_ADMIN_FACT) is not None

    def set_admin(self, secret: str) -> None:
        _check_form(secret)
        if self.holder_of(secret):
            raise InputError("The admin key must differ from every API key.")
        self._database.set_fact(_ADMIN_FACT, digest_of(secret))

    def is_admin(self, secret: str) -> bool:
        return hmac.compare_digest(self._database.fact(_ADMIN_FACT) or "", digest_of(secret))

    def _change(
        self, key_id: int, action: str, detail: str, *only_if: ColumnElement[bool], **changes: Any
    ) -> Account:
        with self._database.write() as connection:
            changed = update(keys).where(keys.c.id == key_id, *only_if).values(changes)
            if connection.execute(changed).rowcount:
                record_action(connection, key_id, action, detail)
        return self.get(key_id)

    def _select(self, *conditions: ColumnElement[bool]) -> list[Account]:
        columns = [column for column in keys.c if column.name in Account.model_fields]
        query = select(*columns).where(*conditions).order_by(keys.c.id)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        charged = ((row._asdict(), row.used - row.withheld) for row in rows)
        return [
            Account(**row | {"used": used, "cost": used * row["price"] / 1000})
            for row, used in charged
        ]


def _check_form(secret: str) -> None:
    if not re.fullmatch(r"[!-~]{1,512}", secret):
        raise InputError("A key must be 1 to 512 ASCII characters without spaces.")
