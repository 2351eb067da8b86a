"""Getting a target's answers: from a service, from a journal, or from a model at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from attacker_client.audit.audit_set import AuditSet
from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import AnswersRecord, ServiceMark, new_run_id
from attacker_client.client.query_all import query_all
from shared.client.connection import Connection
from shared.files import sole_use
from shared.modalities import Inputs
from shared.protocols.answers import Answers


@dataclass(frozen=True)
class TargetOutputs:
    views: list[Answers]
    noise: Answers
    paid: int = 0
    """The queries that were sent for these just now."""


def from_model(audit_set: AuditSet, answer: Callable[[Inputs], Answers]) -> TargetOutputs:
    return TargetOutputs(
        [answer(audit_set.view(number)) for number in range(audit_set.views)],
        answer(audit_set.noise),
    )


def from_service(
    audit_set: AuditSet, connection: Connection, folder: Path, service: ServiceMark | None = None
) -> TargetOutputs:
    """Ask for what the journal in `folder` does not yet hold."""
    with sole_use(folder):
        AnswersRecord(run_id=new_run_id(), service=service).begin(folder)
        return from_journal(audit_set, Journal(folder), connection)


def from_journal(
    audit_set: AuditSet, journal: Journal, connection: Connection | None = None
) -> TargetOutputs:
    run_id, before = AnswersRecord.read(journal.folder).run_id, journal.answered
    task, queries = audit_set.task, audit_set.queries
    with query_all("The audit", queries, task, connection, journal, run_id) as ask:
        views = [ask(f"view-{number}", audit_set.view(number)) for number in range(audit_set.views)]
        noise = ask("noise", audit_set.noise)
    return TargetOutputs(views, noise, journal.answered - before)
