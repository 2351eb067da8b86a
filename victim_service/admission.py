"""A key's status, quota and rate are checked before a backend does any work for it.

The commit checks them again, and has the last word.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from victim_service.ledger.charging import Balance, Charger


class Admission:
    def __init__(self, charger: Charger, is_local: bool) -> None:
        self._charger = charger
        self._is_local = is_local
        self._in_flight: Counter[int] = Counter()
        self._settled: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    @asynccontextmanager
    async def admitted(
        self, key_id: int, count: int, idempotency_key: str | None
    ) -> AsyncIterator[None]:
        while not await self._has_room(key_id, count, idempotency_key):
            await self._settled[key_id].wait()
        self._in_flight[key_id] += count
        try:
            yield
        finally:
            self._in_flight[key_id] -= count
            if (settled := self._settled.pop(key_id, None)) is not None:
                settled.set()

    async def _has_room(self, key_id: int, count: int, idempotency_key: str | None) -> bool:
        """False while that depends on requests which have yet to be charged or refused."""
        if (balance := await self._balance(key_id, idempotency_key)) is None:
            return True
        if refusal := balance.refusal(count, now := time.time()):
            raise refusal
        if not (pending := self._in_flight[key_id]):
            return True
        balance.charge(pending, now)
        return balance.refusal(count, now) is None

    async def _balance(self, key_id: int, idempotency_key: str | None) -> Balance | None:
        if self._is_local:  # SQLite answers sooner than a thread wakes.
            return self._charger.balance(key_id, idempotency_key)
        return await asyncio.to_thread(self._charger.balance, key_id, idempotency_key)
