"""Getting a target's answers: from a service, from a journal, or from a model at hand."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from attacker_client.audit.audit_set import Brief
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.client.query_all import survey
from attacker_client.extraction.records import ServiceMark
from shared.errors import InputError
from shared.files import Record, sole_use
from shared.modalities import Inputs
from shared.protocols.answers import Answers


@dataclass(frozen=True)
class Heard:
    views: list[Answers]
    noise: Answers
    already_held: int = 0
    """How many of these answers the journal had beforehand."""


class AnswersRecord(Record):
    filename: ClassVar[str] = "answers.json"
    describes: ClassVar[str] = "a folder of saved answers"

    run_id: str
    brief: str
    service: ServiceMark | None


def from_model(brief: Brief, answer: Callable[[Inputs], Answers]) -> Heard:
    return Heard([answer(brief.view(number)) for number in range(brief.views)], answer(brief.noise))


def from_service(
    brief: Brief, connection: Connection, folder: Path, service: ServiceMark | None = None
) -> Heard:
    """Ask for what the journal in `folder` does not yet hold."""
    with sole_use(folder):
        journal = Journal(folder)
        if not (AnswersRecord.exists(folder) and journal.answered):
            journal.discard()  # Nothing was paid for.
            AnswersRecord(run_id=secrets.token_hex(8), brief=brief.key, service=service).write(
                folder
            )
        earlier = AnswersRecord.read(folder).service
        if earlier and service and earlier.is_unlike(service):
            raise InputError(f"{folder} holds answers of {earlier.url}; use another --out.")
        return from_journal(brief, journal, connection)


def from_journal(brief: Brief, journal: Journal, connection: Connection | None = None) -> Heard:
    record, held = AnswersRecord.read(journal.folder), journal.answered
    if record.brief != brief.key:
        raise InputError(
            f"{journal.folder} holds answers about other candidates; give the same --candidates, "
            "--views, --budget and --seed as then, or use another folder."
        )
    with survey("The audit", brief.queries, brief.task, connection, journal, record.run_id) as ask:
        views = [ask(f"view-{number}", brief.view(number)) for number in range(brief.views)]
        return Heard(views, ask("noise", brief.noise), held)
