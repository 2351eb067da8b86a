"""Uvicorn's HTTP parser, which on its own would wait for a request's head without any limit."""

import asyncio
import logging
import resource
import time
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
HEAD_SECONDS = 10
IDLE_SECONDS = 75
"""Longer than clients keep idle connections, so they never reuse one as it closes."""
_SPARE_FILES = 0.3
"""The share of the limit that is left for the ledger, an upstream and a burst of connections."""
_MOST_FILES = 1 << 16

log = logging.getLogger(__name__)


@cache
def most_connections() -> int:
    """Raises the process's limit on open files, where it may."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return int((1 - _SPARE_FILES) * resource.getrlimit(resource.RLIMIT_NOFILE)[0])


class BoundedHead(HttpToolsProtocol):
    _waiting: ClassVar[dict[BoundedHead, float]] = {}
    """Connections that have no whole request in hand, oldest first, and when each is closed."""
    _is_swept: ClassVar[bool] = False
    _closed: ClassVar[int] = 0
    _head_bytes: int | None = None
    """What has arrived of an unfinished head, apart from the packet that began it."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > most_connections() and self._waiting:
            next(iter(self._waiting))._give_up()
        self._wait(HEAD_SECONDS)
        if not BoundedHead._is_swept:
            BoundedHead._is_swept = True
            self._sweep(self.loop)

    def connection_lost(self, exc: Exception | None) -> None:
        self._waiting.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        if self in self._waiting:
            self._waiting[self] = min(self._waiting[self], time.monotonic() + HEAD_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._wait(float("inf"))  # The routes limit the time for a body.
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not (self.cycle and self.cycle.response_complete):
            self._waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not (self.pipeline or self.transport.is_closing()):
            self._wait(IDLE_SECONDS + 1)
        super().on_response_complete()

    def _wait(self, seconds: float) -> None:
        self._waiting.pop(self, None)
        self._waiting[self] = time.monotonic() + seconds

    def _give_up(self) -> None:
        del self._waiting[self]
        BoundedHead._closed += 1
        self.transport.abort()

    @classmethod
    def _sweep(cls, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        for connection in [each for each, deadline in cls._waiting.items() if deadline < now]:
            connection._give_up()
        if BoundedHead._closed:
            log.warning("closed %d connections that sent no whole request", BoundedHead._closed)
            BoundedHead._closed = 0
        loop.call_later(1, cls._sweep, loop)
