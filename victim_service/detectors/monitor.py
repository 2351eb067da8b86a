"""Keeps the detectors up with a live server, on a thread of their own."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

from victim_service.detectors.watcher import Watcher
from victim_service.ledger.database import Database, LedgerError
from victim_service.process import cores
from victim_service.settings import Detection

MAX_LAG = 10_000
"""Under `alert`, how many of a key's queries the detectors may have yet to read."""
_TICK_SECONDS = 0.1
_PUBLISH_SECONDS = 1.0
_CATCH_UP_SECONDS = 5.0
_FULL_BATCH = 200

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, database: Database, detection: Detection, memory_bytes: int) -> None:
        self.active = bool(detection.detectors)
        self.enforcing = self.active and detection.enforcement != "alert"
        self.watcher = Watcher(database, detection, memory_bytes)
        # One page is one task, so keys take turns and a long backlog holds up no other key.
        self._thread = ThreadPoolExecutor(1, "detectors", cores.place, ("anywhere",))
        self._unread = self.watcher.keys_behind()
        self._stopping = False
        self._deadline = math.inf
        self._published_at = time.monotonic()

    def is_behind(self, key_id: int, used: int) -> bool:
        allowed = 0 if self.enforcing else MAX_LAG
        return self.active and used - self.watcher.folded.get(key_id, 0) > allowed

    def notice(self, key_id: int) -> None:
        if self.active:
            self._unread.add(key_id)

    async def advance(self, key_id: int) -> bool:
        return await self._call(lambda: self.watcher.fold_page(key_id))

    async def run(self) -> None:
        """Follow the log until `stop`, then read on briefly and save. A restart reads the rest."""
        while (self._unread or not self._stopping) and time.monotonic() < self._deadline:
            keys, self._unread = self._unread, set()
            backlog = False
            try:
                for key_id in takewhile(lambda _: time.monotonic() < self._deadline, sorted(keys)):
                    before = self.watcher.folded.get(key_id, 0)
                    if await self.advance(key_id):
                        self._unread.add(key_id)
                        backlog |= self.watcher.folded.get(key_id, 0) - before >= _FULL_BATCH
                    await self._publish_if_due()
                await self._publish_if_due()
            except Exception as error:
                log.error(
                    "detectors paused: %s", error, exc_info=not isinstance(error, LedgerError)
                )
                if self._stopping:
                    break
                self._unread |= keys
                await asyncio.sleep(1)
            if not (backlog or self._stopping):
                # Waiting lets queries gather; a batch costs far less each than one at a time.
                await asyncio.sleep(_TICK_SECONDS)
        try:
            await self._call(self.watcher.close)
        except LedgerError as error:
            log.error("detector state not saved: %s", error)
        self._thread.shutdown()

    def stop(self) -> None:
        self._stopping = True
        self._deadline = time.monotonic() + _CATCH_UP_SECONDS

    async def _publish_if_due(self) -> None:
        if time.monotonic() - self._published_at >= _PUBLISH_SECONDS:
            await self._call(self.watcher.publish)
            self._published_at = time.monotonic()

    async def _call[Result](self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
