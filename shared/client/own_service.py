"""Connections to the user's own service."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shared.client.connection import Auth, Connection
from shared.environment import secret_from

_auth: ContextVar[Auth | None] = ContextVar("auth", default=None)


def api_key() -> str | None:
    return secret_from("MEXMI_API_KEY")


@contextmanager
def signed_by(auth: Auth | None) -> Iterator[None]:
    """For the connections that this thread makes."""
    token = _auth.set(auth)
    try:
        yield
    finally:
        _auth.reset(token)


def connect(url: str, key: str | None = None) -> Connection:
    header = secret_from("MEXMI_KEY_HEADER")
    return Connection(url, key or api_key(), key_header=header, auth=_auth.get())
