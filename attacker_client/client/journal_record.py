"""Starting a journal, or resuming one only if it answers the same questions."""

import hashlib
import secrets
from pathlib import Path
from typing import ClassVar, Self

from attacker_client.client.journal import JOURNAL_FILE, Journal
from shared.client.connection import without_query
from shared.config import StrictModel
from shared.errors import InputError
from shared.files import Record


class ServiceMark(StrictModel):
    """Tells services apart. A server may move or a key be replaced, but hardly both at once."""

    url: str
    key_check: str
    """Sixteen bits of the key's hash: enough to compare, too few to recover it from."""

    @classmethod
    def of(cls, url: str, api_key: str | None) -> ServiceMark:
        check = hashlib.sha256((api_key or "").encode()).hexdigest()[:4]
        return cls(url=without_query(url), key_check=check)


def service_changes(earlier: ServiceMark | None, now: ServiceMark | None) -> list[str]:
    if earlier and now and earlier.url != now.url and earlier.key_check != now.key_check:
        return [f"it queried {earlier.url} with another key"]
    return []


def new_run_id() -> str:
    return secrets.token_hex(8)


class JournalRecord(Record):
    """Lies beside a journal, and is written before its first query."""

    run_id: str
    """Begins each of the journal's idempotency keys."""

    def changes_since(self, earlier: Self) -> list[str]:
        """What keeps this run from using the earlier one's answers."""
        return []

    def begin(self, folder: Path) -> Self:
        """Return the record in force: an earlier one that matches, or else this one."""
        if self.exists(folder):
            earlier = self.read(folder)
            if not (changes := self.changes_since(earlier)):
                return earlier
            if (journal := Journal(folder)).answered:
                raise InputError(
                    f"{folder} holds a different run ({'; '.join(changes)}); use another --out."
                )
            journal.discard()  # Nothing was paid for.
        elif (folder / JOURNAL_FILE).exists():
            raise InputError(f"{folder} has a journal but no {self.filename}; use another --out.")
        self.write(folder)
        return self


class AnswersRecord(JournalRecord):
    """For queries that are fixed in advance."""

    filename: ClassVar[str] = "answers.json"
    describes: ClassVar[str] = "a folder of saved answers"

    brief: str | None = None
    """Stored records hold this key of their rows. Answers are matched by id."""
    service: ServiceMark | None

    def changes_since(self, earlier: Self) -> list[str]:
        return service_changes(earlier.service, self.service)
