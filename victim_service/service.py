"""The one path behind every protocol: authenticate, admit, score, charge, log, detect."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from shared.errors import LimitError
from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers, Floats
from victim_service.admission import Admission
from victim_service.api.refusals import Reason, Refusal
from victim_service.detectors.monitor import Monitor
from victim_service.ledger.accounts import Accounts, digest_of
from victim_service.ledger.charging import Charged, Charger, DetectorsBehind
from victim_service.ledger.database import Database, LedgerError
from victim_service.ledger.withholding import after_judgement
from victim_service.marks import MarkSecrets
from victim_service.pipeline import SMALL_BATCH_ROWS, Pipeline
from victim_service.settings import UNJUDGED_ROWS, ServiceSettings

Peer = Sequence[Any] | None
"""The address and port that a request came from."""
Backend = Callable[[], Awaitable[Floats]]
"""Gets a request's scores from elsewhere than the bundle."""


def presented_key(headers: Mapping[str, str]) -> str:
    if secret := headers.get("x-auth-token"):
        return secret
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secret:
        return secret.strip()
    raise Refusal(Reason.KEY_MISSING, "Send a key in X-Auth-Token or Authorization: Bearer.")


class Service:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.model = Bundle(settings.victim)
        self.task = self.model.task.as_served(settings.publish)
        self.database = Database.open(settings.database)
        self.accounts = Accounts(self.database)
        memory_bytes = settings.limits.detector_memory_mb << 20
        self.monitor = Monitor(self.database, settings.detection, memory_bytes)
        self.watch_only = bool(settings.gateway and settings.gateway.watch_only)
        charger = Charger(self.database, self.monitor.is_behind, refuses=not self.watch_only)
        self._admission = Admission(charger, self.database.is_sqlite)
        # Only these keys' small requests are checked before a local model, which is as quick.
        self._refused: set[int] = set()
        secret = MarkSecrets.load(settings.mark_secrets).latest if settings.mark_secrets else b""
        self._pipeline = Pipeline(self.model, settings.policy, charger, settings.threads, secret)
        self._client_ids: dict[str, int] = {}
        # Safe to keep: the ledger checks a key's status again in every commit.
        self._key_ids: dict[str, int] = {}
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._pipeline.start()
        following = asyncio.create_task(self.monitor.run())
        try:
            yield
        finally:
            self.monitor.stop()
            await following
            self.database.close()

    def client_name(self, headers: Mapping[str, str], peer: Peer) -> str | None:
        """As the owner's own gateway states it."""
        clients = self.settings.clients
        if not (clients and peer and (name := headers.get(clients.header))):
            return None
        return name if _is_among(peer[0], clients.trusted) else None

    async def client_id(self, name: str) -> int:
        if name not in self._client_ids:
            self._client_ids[name] = (await asyncio.to_thread(self.accounts.of_client, name)).id
        return self._client_ids[name]

    async def authenticate(self, headers: Mapping[str, str], peer: Peer = None) -> int:
        if name := self.client_name(headers, peer):
            return await self.client_id(name)
        secret = presented_key(headers)
        digest = digest_of(secret)
        if digest not in self._key_ids:
            account = await asyncio.to_thread(self.accounts.holder_of, secret)
            if account is None or account.status == "revoked":
                raise Refusal(Reason.KEY_INVALID, "The API key is not valid.")
            self._key_ids[digest] = account.id
        return self._key_ids[digest]

    async def answer(
        self,
        key_id: int,
        protocol: str,
        idempotency_key: str | None,
        inputs: Inputs,
        backend: Backend | None = None,
    ) -> Answers:
        if len(inputs) > (limit := self.settings.limits.max_rows) and not self.watch_only:
            raise LimitError(f"The request has {len(inputs)} rows; the limit is {limit}. Split it.")
        request = key_id, protocol, idempotency_key, inputs, backend
        if not self.monitor.enforcing:
            return (await self._admit(*request)).answers
        # Each request must be judged before the key's next one is answered.
        async with self._turns[key_id]:
            await self.monitor.advance(key_id)
            charged = await self._admit(*request)
            if len(inputs) <= UNJUDGED_ROWS:
                return charged.answers
            while await self.monitor.advance(key_id):
                pass
            given = await asyncio.to_thread(after_judgement, self.database, key_id, charged)
            if isinstance(given, Refusal):
                raise given
            return given

    async def check_standing(self, key_id: int) -> None:
        """For what is no query, but is still only for keys in good standing."""
        if not self.watch_only:
            async with self._admission.admitted(key_id, 0, None):
                pass

    def is_ready(self) -> bool:
        try:
            if self._pipeline.ledger_failing:
                # A full disk still reads, and no traffic may come to show that it has recovered.
                self.database.probe_writing()
                self._pipeline.ledger_failing = False
            self.accounts.has_admin()
        except LedgerError:
            return False
        return True

    async def _admit(
        self,
        key_id: int,
        protocol: str,
        idempotency_key: str | None,
        inputs: Inputs,
        backend: Backend | None,
    ) -> Charged:
        is_costly = backend or len(inputs) > SMALL_BATCH_ROWS or key_id in self._refused
        if self.watch_only or not is_costly:
            scores = await backend() if backend else None
            return await self._submit(key_id, protocol, idempotency_key, inputs, scores)
        # A retry gets its stored answer from a local model's ledger, whatever the key's state.
        async with self._admission.admitted(
            key_id, len(inputs), None if backend else idempotency_key
        ):
            self._refused.discard(key_id)
            scores = await backend() if backend else None
            return await self._submit(key_id, protocol, idempotency_key, inputs, scores)

    async def _submit(
        self,
        key_id: int,
        protocol: str,
        idempotency_key: str | None,
        inputs: Inputs,
        scores: Floats | None,
    ) -> Charged:
        while True:
            outcome = await self._pipeline.submit(key_id, protocol, idempotency_key, inputs, scores)
            if isinstance(outcome, Charged):
                self.monitor.notice(key_id)
                return outcome
            if not isinstance(outcome, DetectorsBehind):
                self._refused.add(key_id)
                raise outcome
            await self.monitor.advance(key_id)

    def forget_secret(self, key_id: int) -> None:
        """A revoked key's next bodies are then refused unread."""
        self._key_ids = {digest: i for digest, i in self._key_ids.items() if i != key_id}


@lru_cache(1024)
def _is_among(address: str, networks: tuple[IPv4Network | IPv6Network, ...]) -> bool:
    parsed = ip_address(address)
    return any((getattr(parsed, "ipv4_mapped", None) or parsed) in each for each in networks)
