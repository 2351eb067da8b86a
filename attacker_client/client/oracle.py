"""The only way to the victim. It owns the budget, and pays for no query twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from attacker_client.client.journal import Journal
from shared.client.connection import Stopped, TooLarge
from shared.client.dialects import Dialect
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import read_array, write_array
from shared.modalities import Inputs
from shared.protocols.answers import Answers, Indices

Stop = Literal["quota_spent", "blocked"]
Ending = Literal["budget_spent", "pool_spent"] | Stop
ENDINGS: dict[Ending, str] = {
    "budget_spent": "the budget was used up",
    "pool_spent": "the pool ran out",
    "quota_spent": "the key's quota ran out",
    "blocked": "the service blocked the key",
}


@dataclass(frozen=True)
class Queries:
    inputs: Inputs
    rows: Indices
    """The pool rows that the inputs are, or none if the attacker made them up."""

    @classmethod
    def from_pool(cls, pool: Pool, rows: Indices) -> Queries:
        return cls(pool.inputs[rows], rows)

    @classmethod
    def made_up(cls, inputs: Inputs) -> Queries:
        return cls(inputs, np.empty(0, np.int64))


@dataclass(frozen=True)
class Answered(Queries):
    answers: Answers

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: slice | Indices) -> Answered:
        """For answers to pool rows."""
        return Answered(self.inputs[rows], self.rows[rows], self.answers[rows])

    def __add__(self, more: Answered) -> Answered:
        return Answered(
            np.concatenate([self.inputs, more.inputs]),
            np.concatenate([self.rows, more.rows]),
            Answers.join([self.answers, more.answers]),
        )


class Oracle:
    """Each dialect is one API key. With none, only the journal answers."""

    def __init__(
        self,
        dialects: Sequence[Dialect],
        journal: Journal,
        pool: Pool,
        budget: int,
        run_id: str,
        on_answers: Callable[[int], None],
        spare_keys: bool = False,
    ) -> None:
        self.spent = 0
        self.stop: Stop | None = None
        self._dialects = dialects
        self._refused: set[int] = set()
        self._share = budget if spare_keys else -(-budget // max(len(dialects), 1))
        self._journal = journal
        self._pool = pool
        self._budget = budget
        self._run_id = run_id
        self._on_answers = on_answers
        self._batch_rows = budget

    @property
    def remaining(self) -> int:
        return 0 if self.stop else self._budget - self.spent

    def ask(self, name: str, choose: Callable[[], Queries]) -> Answered:
        """Answer the queries that `choose` gives, or as many as the budget and service allow.

        If the journal already has a plan of this name, that plan is used and `choose` is not run.
        """
        queries = self._planned(name, choose)
        ask = self._journal.asks[name]
        self._on_answers(ask.answered)
        retry = ask.in_flight
        wanted = min(len(queries.inputs), self._budget - self.spent)
        while ask.answered < wanted and not self.stop:
            waiting, turn = queries.inputs[ask.answered :], self._turn()
            own = self._share - self._journal.answered % self._share
            count = min(
                len(waiting), own, self._batch_rows, self._dialects[turn].batch_rows(waiting)
            )
            count, key = retry or (count, f"{self._run_id}/{name}/{ask.answered}+{count}")
            retry = None
            self._send(turn, name, waiting[:count], key)
        done = slice(min(ask.answered, wanted))
        self.spent += done.stop
        return Answered(queries.inputs[done], queries.rows[done], Answers.join(ask.parts)[done])

    def _turn(self) -> int:
        """Keys take equal shares of the budget in order. The next stands in for a refused one."""
        if not self._dialects:
            raise InputError(
                f"{self._journal.folder} lacks some answers; give the service's --url."
            )
        first, keys = self._journal.answered // self._share, len(self._dialects)
        return next(t % keys for t in range(first, first + keys) if t % keys not in self._refused)

    def _planned(self, name: str, choose: Callable[[], Queries]) -> Queries:
        spec, file = self._pool.task.inputs, self._journal.folder / "made-up" / f"{name}.npy"
        if name not in self._journal.asks:
            chosen, affordable = choose(), slice(self._budget - self.spent)
            if len(chosen.rows):
                self._journal.plan(name, self._pool.ids(chosen.rows[affordable]))
            else:
                write_array(file, spec.pack(chosen.inputs[affordable]))
                self._journal.plan(name, None)
        ids = self._journal.asks[name].ids
        if ids is None:
            return Queries.made_up(spec.unpack(read_array(file)))
        return Queries.from_pool(self._pool, self._pool.rows(ids))

    def _send(self, turn: int, name: str, inputs: Inputs, key: str) -> None:
        self._journal.sending(name, len(inputs), key)
        try:
            answers = self._dialects[turn].ask(inputs, key)
        except (TooLarge, Stopped) as refusal:
            # A batch is refused whole, so a smaller one may fit the limit or the last of a quota.
            if len(inputs) > 1 and (isinstance(refusal, TooLarge) or refusal.out_of_quota):
                self._batch_rows = len(inputs) // 2
            elif isinstance(refusal, TooLarge):
                raise
            elif self._journal.answered == 0:
                raise InputError(f"The service refused the very first query: {refusal}") from None
            else:
                self._refused.add(turn)
                self._batch_rows = self._budget
                if len(self._refused) == len(self._dialects):
                    self.stop = "quota_spent" if refusal.out_of_quota else "blocked"
        else:
            self._journal.received(name, answers)
            self._on_answers(len(answers))
