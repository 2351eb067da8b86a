"""Getting a target's answers: from a service, from a journal, or from a model at hand."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from attacker_client.audit.audit_set import AuditSet
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.client.query_all import query_all
from attacker_client.extraction.records import ServiceMark
from shared.errors import InputError
from shared.files import Record, sole_use
from shared.modalities import Inputs
from shared.protocols.answers import Answers


@dataclass(frozen=True)
class TargetOutputs:
    views: list[Answers]
    noise: Answers
    already_held: int = 0
    """How many of these answers the journal had beforehand."""


class AnswersRecord(Record):
    filename: ClassVar[str] = "answers.json"
    describes: ClassVar[str] = "a folder of saved answers"

    run_id: str
    brief: str
    """The key of the rows that were asked about."""
    service: ServiceMark | None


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
        journal = Journal(folder)
        if not (AnswersRecord.exists(folder) and journal.answered):
            journal.discard()  # Nothing was paid for.
            AnswersRecord(run_id=secrets.token_hex(8), brief=audit_set.key, service=service).write(
                folder
            )
        earlier = AnswersRecord.read(folder).service
        if earlier and service and earlier.is_unlike(service):
            raise InputError(f"{folder} holds answers of {earlier.url}; use another --out.")
        return from_journal(audit_set, journal, connection)


def from_journal(
    audit_set: AuditSet, journal: Journal, connection: Connection | None = None
) -> TargetOutputs:
    record, held = AnswersRecord.read(journal.folder), journal.answered
    if record.brief != audit_set.key:
        raise InputError(
            f"{journal.folder} holds answers about other candidates; give the same --candidates, "
            "--views, --budget and --seed as then, or use another folder."
        )
    with query_all(
        "The audit", audit_set.queries, audit_set.task, connection, journal, record.run_id
    ) as ask:
        views = [ask(f"view-{number}", audit_set.view(number)) for number in range(audit_set.views)]
        return TargetOutputs(views, ask("noise", audit_set.noise), held)
