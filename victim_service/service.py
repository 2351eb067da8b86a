"""The one path behind every protocol: authenticate, score, charge, log, detect."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from shared.errors import LimitError
from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from victim_service.api.refusals import Reason, Refusal
from victim_service.detectors.monitor import Monitor
from victim_service.ledger.accounts import Accounts, digest_of
from victim_service.ledger.charging import Charger, DetectorsBehind
from victim_service.ledger.database import Database, LedgerError
from victim_service.pipeline import Pipeline
from victim_service.settings import ServiceSettings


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
        charger = Charger(self.database, self.monitor.is_behind)
        self._pipeline = Pipeline(self.model, settings.policy, charger, settings.threads)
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

    async def authenticate(self, headers: Mapping[str, str]) -> int:
        secret = presented_key(headers)
        digest = digest_of(secret)
        if digest not in self._key_ids:
            account = await asyncio.to_thread(self.accounts.holder_of, secret)
            if account is None or account.status == "revoked":
                raise Refusal(Reason.KEY_INVALID, "The API key is not valid.")
            self._key_ids[digest] = account.id
        return self._key_ids[digest]

    async def answer(
        self, key_id: int, protocol: str, idempotency_key: str | None, inputs: Inputs
    ) -> Answers:
        if len(inputs) > (limit := self.settings.limits.max_rows):
            raise LimitError(f"The request has {len(inputs)} rows; the limit is {limit}. Split it.")
        if not self.monitor.enforcing:
            return await self._submit(key_id, protocol, idempotency_key, inputs)
        # Each request must be judged before the key's next one is answered.
        async with self._turns[key_id]:
            await self.monitor.advance(key_id)
            return await self._submit(key_id, protocol, idempotency_key, inputs)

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

    async def _submit(
        self, key_id: int, protocol: str, idempotency_key: str | None, inputs: Inputs
    ) -> Answers:
        while True:
            outcome = await self._pipeline.submit(key_id, protocol, idempotency_key, inputs)
            if isinstance(outcome, Answers):
                self.monitor.notice(key_id)
                return outcome
            if not isinstance(outcome, DetectorsBehind):
                if isinstance(outcome, Refusal) and outcome.reason is Reason.KEY_INVALID:
                    # A revoked key's next bodies are then refused unread.
                    self._key_ids = {d: i for d, i in self._key_ids.items() if i != key_id}
                raise outcome
            await self.monitor.advance(key_id)
