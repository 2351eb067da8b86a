"""Model, then ledger, each on threads of its own. A batch is whatever is waiting, with no timer."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import numpy as np

from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers, Floats
from victim_service.api.refusals import Reason, Refusal, ledger_unavailable
from victim_service.ledger.charging import Charged, Charger, ChargeResult, ScoredRequest
from victim_service.ledger.database import LedgerError
from victim_service.policy import AnswerPolicy
from victim_service.policy.base import key_seeds
from victim_service.process import cores

SMALL_BATCH_ROWS = 12
"""Small requests move on in groups of this size, so that HTTP, model and ledger overlap.

If all that wait moved as one batch, two of the three would always be idle.
"""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Job:
    key_id: int
    protocol: str
    idempotency_key: str | None
    inputs: Inputs
    result: asyncio.Future[ChargeResult]
    claimed: int = 0
    scored: int = 0
    pieces: dict[int, Floats] = field(default_factory=dict)


class Pipeline:
    def __init__(
        self, model: Bundle, policy: AnswerPolicy, charger: Charger, threads: int, secret: bytes
    ) -> None:
        """`secret` seeds the perturbations that differ between keys."""
        self.ledger_failing = False
        self._secret = secret
        self._model = model
        self._policy = policy
        self._charger = charger
        self._threads = threads
        self._arrived: list[tuple[_Job, Floats | None]] = []
        # Separate lanes keep small requests from waiting behind large ones.
        self._small: SimpleQueue[_Job] = SimpleQueue()
        self._large: SimpleQueue[_Job] = SimpleQueue()
        self._scored: SimpleQueue[list[tuple[_Job, int, Floats]]] = SimpleQueue()

    def start(self) -> None:
        """The threads last as long as the process, which drains its requests before it ends."""
        self._loop = asyncio.get_running_loop()
        cores.place("interpreter")
        # Small requests keep the event loop and the ledger busy, so those are left a core.
        lanes = [(self._small, SMALL_BATCH_ROWS)] * max(self._threads - 1, 1)
        for lane in lanes + [(self._large, self._model.record.runtime.chunk_rows)] * self._threads:
            threading.Thread(target=self._score_forever, args=lane, daemon=True).start()
        threading.Thread(target=self._commit_forever, daemon=True).start()

    def submit(
        self,
        key_id: int,
        protocol: str,
        idempotency_key: str | None,
        inputs: Inputs,
        scores: Floats | None = None,
    ) -> asyncio.Future[ChargeResult]:
        """With `scores`, the model is not asked."""
        if not self._arrived:
            # Waking a thread once the loop has read all it can spares a fight for the interpreter.
            self._loop.call_soon(self._hand_over)
        job = _Job(key_id, protocol, idempotency_key, inputs, self._loop.create_future())
        self._arrived.append((job, scores))
        return job.result

    def _hand_over(self) -> None:
        for job in (job for job, scores in self._arrived if scores is None):
            (self._small if len(job.inputs) <= SMALL_BATCH_ROWS else self._large).put(job)
        if scored := [(job, 0, scores) for job, scores in self._arrived if scores is not None]:
            self._scored.put(scored)
        self._arrived.clear()

    def _score_forever(self, lane: SimpleQueue[_Job], batch_rows: int) -> None:
        cores.place("model" if lane is self._small else "anywhere")
        while True:
            jobs, offsets, slices, room = [], [], [], batch_rows
            with suppress(Empty):
                while room:
                    job = lane.get(block=room == batch_rows)
                    jobs.append(job)
                    offsets.append(job.claimed)
                    slices.append(job.inputs[job.claimed : job.claimed + room])
                    room -= len(slices[-1])
                    job.claimed += len(slices[-1])
                    if job.claimed < len(job.inputs):
                        lane.put(job)  # Requests take turns, and other threads can help.
            self._scored.put(list(zip(jobs, offsets, self._score(slices), strict=True)))

    def _score(self, slices: Sequence[Inputs]) -> list[Floats]:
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
        while True:
            if not (jobs := self._finished_jobs()):
                continue
            try:
                settled = self._commit(jobs)
                self.ledger_failing &= not any(isinstance(o, Charged) for _, o in settled)
            except Exception as error:
                log.error("commit failed: %s", error, exc_info=not isinstance(error, LedgerError))
                self.ledger_failing = True
                settled = [(job, ledger_unavailable(error)) for job in jobs]
            self._loop.call_soon_threadsafe(_deliver, settled)

    def _finished_jobs(self) -> list[_Job]:
        pieces, finished = self._scored.get(), []
        while not self._scored.empty():
            pieces += self._scored.get()
        for job, offset, scores in pieces:
            job.pieces[offset] = scores
            job.scored += len(scores)
            # A request that ran out of time has been refused, so it must not be charged.
            if job.scored == len(job.inputs) and not job.result.cancelled():
                finished.append(job)
        return finished

    def _commit(self, jobs: list[_Job]) -> list[tuple[_Job, ChargeResult]]:
        raw = np.concatenate([job.pieces[at] for job in jobs for at in sorted(job.pieces)])
        try:
            served = self._served(jobs, raw)
        except Exception as error:  # A plug-in can raise anything.
            if jobs[1:]:
                return [settled for job in jobs for settled in self._commit([job])]
            log.error("the answer policy failed: %s", error, exc_info=True)
            return [(jobs[0], Refusal(Reason.NO_ANSWER, "The answer policy failed on this input."))]
        finite = (np.isfinite(raw).all(axis=1) & np.isfinite(served.scores).all(axis=1)).tolist()
        pack = self._model.task.inputs.pack
        failed: list[tuple[_Job, ChargeResult]] = []
        sound, entries, end = [], [], 0
        for job in jobs:
            rows = slice(end, end := end + job.scored)
            if not all(finite[rows]):
                message = (
                    f"The model gave no finite scores for row {finite[rows].index(False)}, or "
                    "refused a value in the request."
                )
                failed.append((job, Refusal(Reason.NO_ANSWER, message)))
                continue
            inputs = pack(job.inputs).tobytes()
            sound.append(job)
            entries.append(
                ScoredRequest(
                    job.key_id, job.protocol, job.idempotency_key, inputs, raw[rows], served[rows]
                )
            )
        return failed + list(zip(sound, self._charger.commit(entries), strict=True))

    def _served(self, jobs: list[_Job], raw: Floats) -> Answers:
        def seeds() -> list[bytes]:
            return self._model.seeds(np.concatenate([job.inputs for job in jobs]))

        def seeds_by_key() -> list[bytes]:
            spec, secret = self._model.task.inputs, self._secret
            return [s for job in jobs for s in key_seeds(secret, job.key_id, spec, job.inputs)]

        with np.errstate(invalid="ignore"):  # Rows that are not finite are refused afterwards.
            return self._policy.apply(raw, seeds, seeds_by_key)


def _deliver(settled: list[tuple[_Job, ChargeResult]]) -> None:
    for job, outcome in settled:
        if not job.result.cancelled():
            job.result.set_result(outcome)
