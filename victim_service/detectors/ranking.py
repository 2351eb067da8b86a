"""A whole log's clients, the most suspicious first, with the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

from victim_service.detectors import DetectorSettings, Evidence
from victim_service.detectors.pooled import explain_group, suspects
from victim_service.detectors.watcher import replay
from victim_service.ledger.accounts import Account
from victim_service.ledger.history import History


@dataclass(frozen=True)
class Client:
    account: Account
    evidence: list[Evidence]
    reasons: list[str]

    @property
    def first_alarm(self) -> int | None:
        return min(filter(None, (each.first_alarm for each in self.evidence)), default=None)

    @property
    def peak_suspicion(self) -> float:
        found = (each.suspicion_at(value) for each in self.evidence for _, value in each.trace)
        return max(found, default=0)


def rank(
    history: History, accounts: Sequence[Account], detectors: Sequence[DetectorSettings]
) -> list[Client]:
    clients = []
    for account in accounts:
        evidence, alarms = replay(history, account.id, detectors)
        reasons = [f"At query {alarm.query:,}: {alarm.detail or alarm.reason}" for alarm in alarms]
        clients.append(Client(account, evidence, reasons))
    odds = {
        number: each.log_odds
        for number, client in enumerate(clients)
        for each in client.evidence
        if each.log_odds is not None
    }
    group = [clients[number] for number in sorted(suspects(odds), key=lambda n: -odds[n])]
    for client in (each for each in group if not each.reasons):
        client.reasons.append(explain_group([each.account.name for each in group]))
    return sorted(clients, key=lambda c: (not c.first_alarm, not c.reasons, -c.peak_suspicion))
