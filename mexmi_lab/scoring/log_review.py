"""What a server's ledger says about one run, which may have used several keys."""

from dataclasses import dataclass

import numpy as np

from shared.protocols.answers import Indices
from victim_service.detectors import Evidence
from victim_service.detectors.pooled import suspects
from victim_service.detectors.watcher import replay
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.detector_store import DetectorStore
from victim_service.ledger.history import History
from victim_service.settings import LastServed


@dataclass(frozen=True)
class LogReview:
    keys: int
    queries: int
    evidence: list[Evidence]
    first_alarm: tuple[int, str] | None
    """How many of the run's queries had been answered, and which detector it was."""
    flagged_as_group: bool
    """Beside whatever other keys the ledger has."""
    key_odds: tuple[float, ...]
    senders: Indices
    """The key of each query, in order."""


def evidence_of(database: Database, key_id: int) -> list[Evidence]:
    return replay(History(database), key_id, LastServed.of(database).detection.detectors)[0]


def review(database: Database, run_id: str) -> LogReview | None:
    if not (sent := History(database).sent_under(f"{run_id}/")):
        return None
    senders = np.repeat(*np.array(sent).T)
    evidence = {key: evidence_of(database, key) for key in dict.fromkeys(key for key, _ in sent)}
    alarms, odds = [], {}
    for key, found in evidence.items():
        positions = np.flatnonzero(senders == key) + 1
        for each in found:
            if each.first_alarm:
                alarms.append(
                    (int(positions[min(each.first_alarm, len(positions)) - 1]), each.detector)
                )
            if each.log_odds is not None:
                odds[key] = each.log_odds
    kinds = [detector.kind for detector in LastServed.of(database).detection.detectors]
    others = {k: v for kind in kinds for k, v in DetectorStore(database).log_odds(kind).items()}
    return LogReview(
        keys=len(evidence),
        queries=sum(Accounts(database).get(key).used for key in evidence),
        evidence=next(iter(evidence.values())),
        first_alarm=min(alarms, default=None),
        flagged_as_group=bool(odds.keys() & suspects(others | odds)),
        key_odds=tuple(odds.values()),
        senders=senders,
    )
