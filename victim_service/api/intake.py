"""Bounds on what is let in: body size, and how much may wait."""

import zlib
from collections import Counter
from collections.abc import Mapping

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from shared.errors import InputError, LimitError
from victim_service.api.refusals import Reason, Refusal
from victim_service.settings import Limits

BODIES_PER_KEY = 16
"""One key's waiting requests may hold as many bytes as this many of the largest bodies."""
SHARES = 4
"""All keys together may have this many times what one may, so one key cannot crowd others out."""


class Intake:
    def __init__(self, limits: Limits) -> None:
        self.requests = 0
        self.max_body = limits.max_body_mb << 20
        self._max_queue = limits.max_queue
        self._max_bytes = BODIES_PER_KEY * self.max_body
        self._bytes = 0
        self._requests_of: Counter[int] = Counter()
        self._bytes_of: Counter[int] = Counter()

    def hold(self, key_id: int, requests: int, size: int) -> None:
        """Count requests and bytes in, or out if negative. Refuse what would not fit."""
        own_requests, own_bytes = (
            self._requests_of[key_id] + requests,
            self._bytes_of[key_id] + size,
        )
        if own_requests > self._max_queue or own_bytes > self._max_bytes:
            raise self._full("for one key", 1)
        if (
            self.requests + requests > SHARES * self._max_queue
            or self._bytes + size > SHARES * self._max_bytes
        ):
            raise self._full("for all keys", SHARES)
        self._requests_of[key_id], self._bytes_of[key_id] = own_requests, own_bytes
        self.requests += requests
        self._bytes += size

    def too_large(self, what: str) -> LimitError:
        return LimitError(f"{what} is larger than the limit of {self.max_body >> 20} MiB.")

    def _full(self, scope: str, shares: int) -> Refusal:
        limit = f"{shares * self._max_queue} requests or {shares * self._max_bytes >> 20} MiB"
        return Refusal(Reason.UNAVAILABLE, f"The queue is at its limit of {limit} {scope}.", 1)


class Ticket:
    """One request's place in the queue."""

    __slots__ = ("_bytes", "_intake", "_key_id")

    def __init__(self, intake: Intake, key_id: int) -> None:
        self._intake, self._key_id, self._bytes = intake, key_id, 0

    def __enter__(self) -> Ticket:
        self._intake.hold(self._key_id, 1, 0)
        return self

    def __exit__(self, *_: object) -> None:
        self._intake.hold(self._key_id, -1, -self._bytes)

    def grow_to(self, size: int) -> None:
        if size > self._bytes:
            self._intake.hold(self._key_id, 0, size - self._bytes)
            self._bytes = size

    async def read_body(self, receive: Receive, headers: Mapping[str, str]) -> bytes:
        if float(headers.get("content-length", 0)) > self._intake.max_body:
            raise self._intake.too_large("The body")
        chunks, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message["body"])
            if (size := size + len(chunks[-1])) > self._intake.max_body:
                raise self._intake.too_large("The body")
            self.grow_to(size)
            more = message["more_body"]
        return b"".join(chunks)


def decompress(body: bytes, encoding: str, intake: Intake) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise InputError("Content-Encoding must be gzip or deflate.")
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # Reads either header.
    try:
        content = inflater.decompress(body, intake.max_body + 1)
    except zlib.error as error:
        raise InputError(f"The body is not valid {encoding}: {error}.") from None
    if len(content) > intake.max_body:
        raise intake.too_large("The decompressed body")
    if not inflater.eof or inflater.unused_data:
        raise InputError(f"The body is not exactly one whole {encoding} stream.")
    return content
