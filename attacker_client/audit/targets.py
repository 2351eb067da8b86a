"""Getting a target's answers: from a service, from a journal, or from a model at hand."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from attacker_client.audit.brief import Brief
from attacker_client.connection import Connection
from attacker_client.dialects import dialect_for
from attacker_client.journal import JOURNAL_FILE, Journal
from attacker_client.oracle import Oracle, Queries
from attacker_client.records import ENDINGS, ServiceMark
from shared.answers import Answers
from shared.errors import InputError, MexmiError
from shared.files import Record, sole_use
from shared.modalities import Inputs
from shared.pool import Pool
from shared.progress import track


@dataclass(frozen=True)
class Heard:
    views: list[Answers]
    noise: Answers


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
        if not (AnswersRecord.exists(folder) and Journal(folder).answered):
            (folder / JOURNAL_FILE).unlink(missing_ok=True)  # Nothing was paid for.
            AnswersRecord(run_id=secrets.token_hex(8), brief=brief.key, service=service).write(
                folder
            )
        earlier = AnswersRecord.read(folder).service
        if earlier and service and earlier.is_unlike(service):
            raise InputError(f"{folder} holds answers of {earlier.url}; use another --out.")
        return from_journal(brief, folder, connection)


def from_journal(brief: Brief, folder: Path, connection: Connection | None = None) -> Heard:
    record, journal = AnswersRecord.read(folder), Journal(folder)
    if record.brief != brief.key:
        raise InputError(
            f"{folder} holds answers about other candidates; give the same --candidates, "
            "--views, --budget and --seed as then, or use another folder."
        )
    dialects = [dialect_for(connection, brief.task)] if connection else []
    with track("Asking about the candidates", brief.queries) as advance:

        def ask(name: str, inputs: Inputs) -> Answers:
            pool = Pool.of(brief.task, inputs)
            oracle = Oracle(dialects, journal, pool, len(pool), record.run_id, advance)
            answered = oracle.ask(name, partial(Queries.from_pool, pool, np.arange(len(pool))))
            if oracle.stop:
                raise MexmiError(
                    f"The audit needs {brief.queries:,} queries, but {ENDINGS[oracle.stop]} "
                    f"after {journal.answered:,}; run it again to go on."
                )
            return answered.answers

        views = [ask(f"view-{number}", brief.view(number)) for number in range(brief.views)]
        return Heard(views, ask("noise", brief.noise))
