"""Model, then ledger, each on its own thread. A batch is whatever is waiting, with no timer."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np

from shared.answers import Answers, Floats
from shared.bundle import CHUNK_ROWS, Bundle
from shared.modalities import Inputs
from victim_service.ledger.charging import Entry, Outcome, commit
from victim_service.ledger.database import Database, LedgerError
from victim_service.policy import AnswerPolicy
from victim_service.refusals import Reason, Refusal, ledger_unavailable

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Job:
    key_id: int
    protocol: str
    idempotency_key: str | None
    inputs: Inputs
    result: asyncio.Future[Outcome]
    scored: int = 0
    pieces: list[Floats] = field(default_factory=list)


class Pipeline:
    def __init__(
        self,
        model: Bundle,
        policy: AnswerPolicy,
        database: Database,
        is_behind: Callable[[int, int], bool],
    ) -> None:
        self.ledger_failing = False
        self._model = model
        self._policy = policy
        self._database = database
        self._is_behind = is_behind
        self._to_score: SimpleQueue[_Job | None] = SimpleQueue()
        self._to_commit: SimpleQueue[list[_Job] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._score_forever, name="model", daemon=True),
            threading.Thread(target=self._commit_forever, name="ledger", daemon=True),
        ]

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._to_score.put(None)
        for thread in self._threads:
            thread.join()

    def submit(
        self, key_id: int, protocol: str, idempotency_key: str | None, inputs: Inputs
    ) -> asyncio.Future[Outcome]:
        job = _Job(key_id, protocol, idempotency_key, inputs, self._loop.create_future())
        self._to_score.put(job)
        return job.result

    def _score_forever(self) -> None:
        turns: deque[_Job] = deque()
        while True:
            while not turns or not self._to_score.empty():
                if (job := self._to_score.get()) is None:
                    self._to_commit.put(None)
                    return
                turns.append(job)
            # A large request is scored a chunk a turn, so small ones get past it.
            jobs, slices, room = [], [], CHUNK_ROWS
            while turns and room:
                job = turns.popleft()
                slices.append(job.inputs[job.scored : job.scored + room])
                jobs.append(job)
                room -= len(slices[-1])
            finished: list[_Job] = []
            for job, piece in zip(jobs, self._score(slices), strict=True):
                job.pieces.append(piece)
                job.scored += len(piece)
                (finished if job.scored == len(job.inputs) else turns).append(job)
            if finished:
                self._to_commit.put(finished)

    def _score(self, slices: list[Inputs]) -> list[Floats]:
        """Score slices together. One that breaks the model gets NaN and spares the others."""
        try:
            scores = self._model.probabilities(np.concatenate(slices))
        except Exception as error:
            if len(slices) > 1:
                return [self._score([inputs])[0] for inputs in slices]
            log.error("the model failed: %s", error)
            scores = np.full((len(slices[0]), len(self._model.task.classes)), np.nan, np.float32)
        end = 0
        return [scores[end : (end := end + len(inputs))] for inputs in slices]

    def _commit_forever(self) -> None:
        while (jobs := self._to_commit.get()) is not None:
            while not self._to_commit.empty():
                if (more := self._to_commit.get()) is None:
                    self._to_commit.put(None)
                    break
                jobs += more
            try:
                settled = self._commit(jobs)
                self.ledger_failing = False
            except Exception as error:
                log.error("commit failed: %s", error, exc_info=not isinstance(error, LedgerError))
                self.ledger_failing = True
                settled = [(job, ledger_unavailable()) for job in jobs]
            self._loop.call_soon_threadsafe(_deliver, settled)

    def _commit(self, jobs: list[_Job]) -> list[tuple[_Job, Outcome]]:
        raw = np.concatenate([piece for job in jobs for piece in job.pieces])
        served: Answers = self._policy.apply(raw)
        finite = np.isfinite(raw).all(axis=1).tolist()
        pack = self._model.task.inputs.pack
        failed: list[tuple[_Job, Outcome]] = []
        sound, entries, end = [], [], 0
        for job in jobs:
            rows = slice(end, end := end + job.scored)
            if not all(finite[rows]):
                message = f"The model gave no finite scores for row {finite[rows].index(False)}."
                failed.append((job, Refusal(Reason.NO_ANSWER, message)))
                continue
            inputs = pack(job.inputs).tobytes()
            sound.append(job)
            entries.append(
                Entry(
                    job.key_id, job.protocol, job.idempotency_key, inputs, raw[rows], served[rows]
                )
            )
        outcomes = commit(self._database, entries, self._is_behind)
        return failed + list(zip(sound, outcomes, strict=True))


def _deliver(settled: list[tuple[_Job, Outcome]]) -> None:
    for job, outcome in settled:
        if not job.result.cancelled():
            job.result.set_result(outcome)
