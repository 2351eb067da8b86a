"""Folds the ledger's rows into each key's detectors. Live servers and offline tools share it."""

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from victim_service.detectors import Alarm, Detector, DetectorSettings, Evidence
from victim_service.detectors.pooled import explain_group, suspects
from victim_service.ledger.accounts import Accounts, Status
from victim_service.ledger.database import Database
from victim_service.ledger.detector_store import DetectorStore
from victim_service.ledger.history import History, PrunedError
from victim_service.settings import Detection, Enforcement

SNAPSHOT_EVERY = 20_000
"""The most queries of one key that a crash makes a server read again."""
WORTH_A_SNAPSHOT = 1_000
"""Fewer unsaved queries than this are quicker to read again than to save."""

_REREAD_SECONDS = 60
"""How stale the odds of keys that only other replicas serve may be."""
_PENALTIES: dict[Enforcement, Status] = {"degrade": "degraded", "block": "blocked"}
log = logging.getLogger(__name__)


@dataclass
class _Watch:
    detectors: dict[str, Detector]
    folded: int
    saved: int
    nbytes: int = 0


class Watcher:
    """Not thread-safe: one thread calls its methods. Any thread may read `folded`."""

    def __init__(self, database: Database, detection: Detection, memory_bytes: int) -> None:
        self.folded: dict[int, int] = {}
        self.nbytes = 0
        self._detection = detection
        self._memory_bytes = memory_bytes
        self._history = History(database)
        self._accounts = Accounts(database)
        self._store = DetectorStore(database)
        self._watches: OrderedDict[int, _Watch] = OrderedDict()
        self._unpublished: set[int] = set()
        self._suspected: set[int] = set()
        self._odds: dict[str, dict[int, float]] = {}
        self._odds_read_at = -math.inf

    def keys_behind(self) -> set[int]:
        """Keys with queries that no stored evidence covers, as after a crash."""
        covered = [self._store.published_through(d.kind) for d in self._detection.detectors]
        return {
            key.id
            for key in self._accounts.all()
            if key.logged > key.pruned and any(c.get(key.id, 0) < key.logged for c in covered)
        }

    def fold_page(self, key_id: int) -> bool:
        """Fold the key's next queries. Return False if there were none."""
        watch = self._watches.get(key_id) or self._load(key_id)
        self._watches.move_to_end(key_id)
        try:
            page = self._history.page(key_id, watch.folded)
        except PrunedError:
            # Another process has pruned past this point, behind a later snapshot.
            self._forget(key_id)
            return True
        if page is not None:
            features = self._history.task.inputs.features(page.inputs)
            try:
                for name, detector in watch.detectors.items():
                    if alarms := detector.observe(features, page.raw_scores):
                        self._alert(
                            key_id, name, alarms, _PENALTIES.get(self._detection.enforcement)
                        )
            except Exception:
                self._forget(key_id)  # Otherwise an alarm that was not stored would be lost.
                raise
            watch.folded += len(features)
            self._unpublished.add(key_id)
        self.folded[key_id] = watch.folded
        self.save(key_id, SNAPSHOT_EVERY)
        self._limit_memory(watch)
        return page is not None

    def publish(self) -> None:
        """Store the evidence that has changed, for the console and the referee to read."""
        if not self._unpublished:
            return
        found = [
            (key_id, detector.evidence())
            for key_id in self._unpublished
            for detector in self._watches[key_id].detectors.values()
        ]
        self._store.publish(found)
        self._unpublished.clear()
        if time.monotonic() - self._odds_read_at > _REREAD_SECONDS:
            self._odds = {d.kind: self._store.log_odds(d.kind) for d in self._detection.detectors}
            self._odds_read_at = time.monotonic()
        for key_id, evidence in found:
            if evidence.log_odds is not None:
                self._odds.setdefault(evidence.detector, {})[key_id] = evidence.log_odds
        for kind, odds in self._odds.items():
            if not (new := set(group := suspects(odds)) - self._suspected):
                continue
            names = {account.id: account.name for account in self._accounts.all()}
            detail = explain_group([names[key] for key in sorted(group, key=lambda k: -odds[k])])
            for key_id in sorted(new):
                # The evidence is against the group, so no key is penalised for it.
                self._alert(key_id, kind, [Alarm(0, "group", odds[key_id], detail)], None)
                self._suspected.add(key_id)

    def save(self, key_id: int, at_least: int = 1) -> None:
        """Snapshot a key if at least that many of its queries are not yet in a snapshot."""
        watch = self._watches[key_id]
        if watch.folded - watch.saved >= at_least:
            states = {name: detector.snapshot() for name, detector in watch.detectors.items()}
            self._store.save_snapshots(key_id, watch.folded, states)
            watch.saved = watch.folded

    def close(self) -> None:
        self.publish()
        for key_id in self._watches:
            self.save(key_id, WORTH_A_SNAPSHOT)

    def _alert(self, key_id: int, name: str, alarms: list[Alarm], penalty: Status | None) -> None:
        for alarm in self._store.raise_alerts(key_id, name, alarms, penalty):
            log.warning("alert", extra={"key_id": key_id, **vars(alarm)})

    def _load(self, key_id: int) -> _Watch:
        # Pruning saves a snapshot first, so reading in this order never finds a gap.
        pruned = self._accounts.get(key_id).pruned
        stored = self._store.snapshots(key_id)
        wanted = self._detection.detectors
        positions = {stored[d.kind][0] if d.kind in stored else -1 for d in wanted}
        if len(positions) == 1 and (at := positions.pop()) >= pruned:
            watch = _Watch({d.kind: d.resume(stored[d.kind][1]) for d in wanted}, at, at)
        else:
            watch = _Watch({d.kind: d.start(pruned) for d in wanted}, pruned, pruned)
        self._watches[key_id] = watch
        return watch

    def _limit_memory(self, current: _Watch) -> None:
        size = sum(detector.nbytes for detector in current.detectors.values())
        self.nbytes += size - current.nbytes
        current.nbytes = size
        while self.nbytes > self._memory_bytes and len(self._watches) > 1:
            idlest = next(iter(self._watches))
            if idlest in self._unpublished:
                self.publish()
            self.save(idlest, WORTH_A_SNAPSHOT)
            self._forget(idlest)

    def _forget(self, key_id: int) -> None:
        self.nbytes -= self._watches.pop(key_id).nbytes
        self._unpublished.discard(key_id)


def replay(
    history: History, key_id: int, settings: Sequence[DetectorSettings]
) -> tuple[list[Evidence], list[Alarm]]:
    """Run detectors over a key's whole log, storing nothing. Also gives each one's first alarm."""
    detectors, folded, first = [each.start() for each in settings], 0, dict[int, Alarm]()
    while detectors and (page := history.page(key_id, folded)):
        features = history.task.inputs.features(page.inputs)
        for number, detector in enumerate(detectors):
            for alarm in detector.observe(features, page.raw_scores)[:1]:
                first.setdefault(number, alarm)
        folded += len(features)
    return [detector.evidence() for detector in detectors], list(first.values())
