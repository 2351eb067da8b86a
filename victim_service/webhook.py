"""Sends each alert to the operator's URL, from the ledger, until it is taken."""

import asyncio
import base64
import hmac
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import aiohttp
import orjson

from shared.client.connection import parse_url
from shared.environment import secret_from
from shared.errors import InputError
from shared.files import content_key
from victim_service.ledger.database import LedgerError
from victim_service.ledger.detector_store import Alert, DetectorStore

GIVE_UP_SECONDS = 86_400
_LONGEST_WAIT = 600
_TIMEOUT = 10

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        self._url = str(parse_url(url))
        self._secret = secret.encode()

    @classmethod
    def from_environment(cls) -> Self | None:
        url, secret = secret_from("MEXMI_WEBHOOK_URL"), secret_from("MEXMI_WEBHOOK_SECRET")
        if url and not secret:
            raise InputError("MEXMI_WEBHOOK_URL needs MEXMI_WEBHOOK_SECRET, to sign the alerts.")
        return cls(url, secret) if url and secret else None

    @asynccontextmanager
    async def running(self, store: DetectorStore) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT)) as session:
            sending = asyncio.create_task(self._send_forever(store, session))
            try:
                yield
            finally:
                sending.cancel()

    async def _send_forever(self, store: DetectorStore, session: aiohttp.ClientSession) -> None:
        while True:
            with suppress(LedgerError):  # Readiness reports that.
                oldest = time.time() - GIVE_UP_SECONDS
                while alert := await asyncio.to_thread(
                    store.claim_for_webhook, oldest, 3 * _TIMEOUT
                ):
                    is_taken, now = await self._send(alert, session), time.time()
                    # Each wait is as long as all before it.
                    due = None if is_taken else now + min(now - alert.raised_at, _LONGEST_WAIT)
                    await asyncio.to_thread(store.set_webhook_due, alert, due)
            await asyncio.sleep(1)

    async def _send(self, alert: Alert, session: aiohttp.ClientSession) -> bool:
        body = orjson.dumps({"type": "alert", "data": alert.model_dump()})
        name = content_key(alert.key_id, alert.detector, alert.query, alert.reason, alert.raised_at)
        moment = str(int(time.time()))
        signature = hmac.digest(self._secret, f"{name}.{moment}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": moment,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            async with session.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                problem = None if reply.status < 300 else f"it answered {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:  # Its message can hold the URL.
            problem = type(error).__name__
        if problem:
            log.warning("the webhook did not take an alert: %s", problem)
        return problem is None
