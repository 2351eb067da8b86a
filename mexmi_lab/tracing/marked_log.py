"""A key's marked queries, with the signs that its answers carried."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from sqlalchemy import select

from shared.errors import InputError
from shared.modalities import Inputs
from shared.protocols.answers import Answers, Floats, Indices
from victim_service.ledger.database import Database
from victim_service.ledger.history import History, served_answers
from victim_service.ledger.schema import requests
from victim_service.marks import MarkSecrets, in_marked_periods, periods_of
from victim_service.policy.base import key_seeds
from victim_service.policy.mark import near_ties, signs_of

BEST_CLASSES = 5
CONTESTED_ODDS = 10
MOST_QUERIES = 20_000
"""Of a key's first distinct ones. Each adds about as much evidence as the last."""


@dataclass(frozen=True)
class Marked:
    """Distinct queries in the log's order. Columns are the clean model's best classes."""

    numbers: Indices
    inputs: Inputs
    classes: Indices
    clean: Floats
    signs: NDArray[np.int8]
    """Zero where the key was given no scores."""
    coins: NDArray[np.int8]
    """Zero where the best two were not nearly tied."""

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Any) -> Marked:
        return Marked(*(values[rows] for values in vars(self).values()))

    def contested(self) -> Marked:
        """The queries on which a label alone can show the mark."""
        return self.take((self.coins != 0) | (self.clean[:, 0] < CONTESTED_ODDS * self.clean[:, 1]))


class MarkedLog:
    def __init__(self, database: Database, secrets: MarkSecrets) -> None:
        self._database, self._periods = database, periods_of(database)
        self._secrets, self.task = secrets.by_commitment, History(database).task
        self.commitments = list(dict.fromkeys(filter(None, (p.commitment for p in self._periods))))
        if missing := [each for each in self.commitments if each not in self._secrets]:
            raise InputError(f"The secrets' file has none that fits the commitment {missing[0]}.")

    def key_ids(self) -> list[int]:
        marked = select(requests.c.key_id).where(in_marked_periods(self._periods)).distinct()
        with self._database.read() as connection:
            return sorted(connection.scalars(marked))

    def of(self, key_id: int) -> Marked | None:
        """Only the rows that carry a mark. None if all were pruned."""
        rows = list(islice(self._distinct(key_id), MOST_QUERIES))
        if not rows:
            return None
        numbers, seeds, packed, raw, had_scores, gaps = zip(*rows, strict=True)
        best = Answers.best_of(raw_scores := np.array(raw), BEST_CLASSES)
        signs = signs_of(list(seeds), raw_scores.shape[1])
        marked = Marked(
            np.array(numbers),
            self.task.inputs.unpack(b"".join(packed)),
            best.labels.astype(np.int64),
            best.scores,
            np.take_along_axis(signs, best.labels, axis=1) * np.array(had_scores)[:, None],
            signs[:, -1] * (near_ties(raw_scores)[1] < gaps),
        )
        return marked.take(marked.signs.any(axis=1) | (marked.coins != 0))

    def _distinct(self, key_id: int) -> Iterator[tuple[Any, ...]]:
        own = requests.c.key_id == key_id, requests.c.inputs.is_not(None)
        query = select(requests).where(*own, in_marked_periods(self._periods))
        starts, spec, seen = [period.since for period in self._periods], self.task.inputs, set()
        with self._database.read() as connection:
            in_order = query.order_by(requests.c.query_offset).execution_options(yield_per=256)
            for request in connection.execute(in_order):
                period = self._periods[bisect_right(starts, request.answered_at) - 1]
                secret, inputs = self._secrets[str(period.commitment)], spec.unpack(request.inputs)
                raw = np.frombuffer(request.raw_scores, np.float32).reshape(len(inputs), -1)
                had_scores = not served_answers(request).are_labels_only
                for at, seed in enumerate(key_seeds(secret, key_id, spec, inputs)):
                    if (name := xxhash.xxh3_128_intdigest(seed)) not in seen:
                        seen.add(name)
                        number, packed = (
                            request.query_offset + at + 1,
                            spec.pack(inputs[at : at + 1]),
                        )
                        yield number, seed, packed.tobytes(), raw[at], had_scores, period.gap
