"""An append-only record of every query: what was planned, what was sent, and what came back."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from shared.errors import InputError
from shared.files import open_to_append
from shared.protocols.answers import Answers

JOURNAL_FILE = "journal.jsonl"


@dataclass
class Ask:
    """One planned list of queries, such as a round's."""

    ids: list[str] | None
    """None for inputs that the attacker made up, which lie in a file beside the journal."""
    parts: list[Answers] = field(default_factory=list)
    answered: int = 0
    in_flight: tuple[int, str] | None = None
    """The size and idempotency key of a batch that may have been charged but has no answer yet."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.asks: dict[str, Ask] = {}
        self.answered = 0
        self._path = folder / JOURNAL_FILE
        self._length = 0
        if self._path.exists():
            self._load()

    def plan(self, ask: str, ids: list[str] | None) -> None:
        self._append({"event": "plan", "ask": ask, "ids": ids})

    def sending(self, ask: str, count: int, idempotency_key: str) -> None:
        self._append({"event": "send", "ask": ask, "count": count, "key": idempotency_key})

    def received(self, ask: str, answers: Answers) -> None:
        content = {"labels": answers.labels, "scores": answers.scores}
        arrays = {name: np.ascontiguousarray(values) for name, values in content.items()}
        self._append({"event": "answer", "ask": ask, **arrays})

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.asks, self.answered, self._length = {}, 0, 0

    def pool_ids(self, queries: int) -> list[str]:
        """The pool rows among the first `queries` answered queries."""
        ids = []
        for ask in self.asks.values():
            count = min(ask.answered, queries)
            ids += (ask.ids or [])[:count]
            queries -= count
        return ids

    def answers_by_id(self) -> tuple[dict[str, int], Answers]:
        """Every answer about a pool row, with each id's position among them."""
        asks = [ask for ask in self.asks.values() if ask.ids]
        ids = (each for ask in asks for each in (ask.ids or [])[: ask.answered])
        answers = Answers.join([part for ask in asks for part in ask.parts])
        return {each: position for position, each in enumerate(ids)}, answers

    def _load(self) -> None:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return  # Cut short by a crash; the next write replaces it.
                try:
                    self._apply(orjson.loads(line))
                except ValueError, LookupError, TypeError:
                    raise InputError(f"Line {number} of {self._path} is damaged.") from None
                self._length += len(line)

    def _append(self, event: dict[str, Any]) -> None:
        line = orjson.dumps(event, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
        with open_to_append(self._path) as file:
            file.truncate(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self._apply(event)

    def _apply(self, event: dict[str, Any]) -> None:
        if event["event"] == "plan":
            self.asks[event["ask"]] = Ask(event["ids"])
            return
        ask = self.asks[event["ask"]]
        if event["event"] == "send":
            ask.in_flight = (event["count"], event["key"])
            return
        answers = Answers(
            np.array(event["labels"], np.int32), np.array(event["scores"], np.float32)
        )
        ask.parts.append(answers)
        ask.answered += len(answers)
        ask.in_flight = None
        self.answered += len(answers)
