"""The one service that a gateway sends to. Nothing that a client writes can change the host."""

import logging
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
from yarl import URL

from shared.client.connection import credentials, parse_url
from shared.environment import secret_from
from victim_service.api.protocols.base import Reply
from victim_service.api.refusals import Reason, Refusal

KEY_VARIABLE = "MEXMI_UPSTREAM_KEY"
CREDENTIAL_HEADERS = {"authorization", "x-auth-token"}
FAILING_SECONDS = 5
"""How long a failure keeps the gateway unready, unless a request succeeds."""
_PROBE_SECONDS = 1
_SHORTEST_SECRET = 8
"""A shorter value in the URL's query, such as a version, is no token."""
_OF_THIS_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "content-length", "content-encoding", "accept-encoding", "date", "server"),
    *("proxy-authorization", "proxy-authenticate", "proxy-connection"),
}
_STEERING = {
    *("forwarded", "x-forwarded-host", "x-host", "x-original-url", "x-rewrite-url"),
    *("x-forwarded-prefix", "x-http-method-override"),
}
"""A proxy behind us might route by these."""
_OF_THE_OLD_BODY = {"etag", "digest", "content-md5", "content-digest", "repr-digest"}

log = logging.getLogger(__name__)


class UpstreamService:
    def __init__(self, url: str, seconds: float, passes_failures: bool) -> None:
        self.url = parse_url(url)
        self._origin = str(self.url.copy_with(raw_path=b"")).rstrip("/")
        self._seconds, self._passes_failures = seconds, passes_failures
        key = secret_from(KEY_VARIABLE)
        self._credentials = (
            credentials(key, secret_from("MEXMI_KEY_HEADER"), self.url) if key else {}
        )
        self._credentials = {name.lower(): value for name, value in self._credentials.items()}
        tokens = [each for each in self.url.params.values() if len(each) >= _SHORTEST_SECRET]
        self._secrets = [*filter(None, [key]), *tokens]
        self._failed_at = self._probed_at = -math.inf
        self._is_reachable = False

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(self._seconds),
            skip_auto_headers=["content-type", "accept-encoding", "user-agent"],
        ) as self._session:
            yield

    async def send(
        self,
        method: str,
        path: str,
        query: str,
        headers: Mapping[str, str],
        body: bytes,
        signed: bool,
    ) -> Reply:
        """Only a `signed` request carries our credentials."""
        sent = {n: v for n, v in headers.items() if n not in _OF_THIS_HOP and n not in _STEERING}
        if signed:
            sent |= self._credentials
            query = "&".join(filter(None, [self.url.query.decode(), query]))
        try:
            reply = await self._exchange(method, path, query, sent, body)
        except TimeoutError:
            late = f"gave no answer within {self._seconds:g} seconds"
            raise self.failure(Reason.UPSTREAM_TOO_SLOW, late) from None
        except aiohttp.ClientError, ValueError:  # Their messages can hold the URL.
            raise self.failure(Reason.BAD_UPSTREAM, "cannot be reached, or hung up") from None
        if reply.status >= 500 or 300 <= reply.status < 400:
            reasons = {503: Reason.UNAVAILABLE, 504: Reason.UPSTREAM_TOO_SLOW}
            reason = reasons.get(reply.status, Reason.BAD_UPSTREAM)
            refusal = self.failure(reason, f"answered {reply.status}")
            if not self._passes_failures:
                raise refusal
        for secret in self._secrets:  # An error may quote the request.
            reply.body = reply.body.replace(secret.encode(), b"[key]")
            reply.headers = {n: v.replace(secret, "[key]") for n, v in reply.headers.items()}
        return reply

    def failure(self, reason: Reason, what: str) -> Refusal:
        if time.monotonic() - self._failed_at > FAILING_SECONDS:
            log.error("the upstream %s", what)
        self._failed_at = time.monotonic()
        return Refusal(reason, f"The service behind this gateway {what}.")

    def succeeded(self) -> None:
        self._failed_at = -math.inf

    async def is_ready(self) -> bool:
        """It is tried with a GET, which costs no query."""
        if time.monotonic() - self._probed_at > _PROBE_SECONDS:
            try:
                reply = await self._exchange("GET", self.url.path, "", {}, b"")
                self._is_reachable = reply.status not in (502, 503, 504)
            except aiohttp.ClientError, TimeoutError:
                self._is_reachable = False
            self._probed_at = time.monotonic()
        return self._is_reachable and time.monotonic() - self._failed_at > FAILING_SECONDS

    async def _exchange(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> Reply:
        url = URL(f"{self._origin}{quote(path, '/:@')}{'?' if query else ''}{query}", encoded=True)
        async with self._session.request(
            method, url, headers=headers, data=body or None, allow_redirects=False
        ) as reply:
            fields = (
                (n.decode("latin-1").lower(), v.decode("latin-1")) for n, v in reply.raw_headers
            )
            kept = {n: v for n, v in fields if n not in _OF_THIS_HOP and n not in _OF_THE_OLD_BODY}
            return Reply(await reply.read(), kept, reply.status)
