"""Scores finished attacks against the truth. It sends no query and needs no running server."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from attacker_client import records
from attacker_client.journal import Journal
from attacker_client.scorers import Verdicts
from mexmi_lab.membership_metrics import proportion, separation
from mexmi_lab.preparation import POOL, TRUTH, VICTIM
from mexmi_lab.results import DirectResult, Interval, Membership, Mix, Point, Results, RunResult
from mexmi_lab.scenario import PoolMix
from mexmi_lab.truth import Origin, Truth
from shared.answers import Indices
from shared.bundle import Bundle
from shared.checkpoints import load_bundled, load_weights
from shared.errors import InputError
from shared.files import read_array
from shared.gradients import step_away
from shared.pool import Pool
from shared.progress import track
from shared.randomness import stream
from shared.training import predict
from victim_service.detectors import Evidence
from victim_service.ledger.accounts import Account, Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.history import History, model_of
from victim_service.settings import LastServed
from victim_service.watcher import replay

FGSM_SIZE = 0.1
FGSM_ROWS = 1000


class Entrant(NamedTuple):
    name: str
    folder: Path
    pool: PoolMix | None = None
    """None for the whole prepared pool."""


def score(
    prepared: Path, entrants: Sequence[Entrant], database: Database, ml_leaks: Path | None = None
) -> Results:
    referee = _Referee(prepared, database)
    results = []
    with track("Scoring", len(entrants)) as advance:
        for entrant in entrants:
            results.append(referee.score(*entrant))
            advance(1)
    return Results(
        version=version("mexmi-lab"),
        prepared=referee.truth.record,
        policy=referee.served.policy,
        test_rows=len(referee.truth.test_labels),
        runs=results,
        honest_evidence=referee.honest_client(max(run.journal_queries for run in results)),
        noise_transfer=referee.transfer(None),
        ml_leaks=referee.score_direct(ml_leaks) if ml_leaks else None,
    )


class _Referee:
    def __init__(self, prepared: Path, database: Database) -> None:
        self.truth = Truth.read(prepared / TRUTH)
        self._pool = Pool.read(prepared / POOL)
        self._victim = Bundle(prepared / VICTIM)
        record = self.truth.record
        if (self._victim.record.model_digest, self._pool.digest) != (
            record.model_digest,
            record.pool_digest,
        ):
            raise InputError(f"The folders in {prepared} were not prepared together.")
        if model_of(database) != self._victim.record:
            raise InputError(f"The database {database.name} was made for another model.")
        self.served = LastServed.of(database)
        self._history = History(database)
        self._task = record.task
        self._victim_says = self._victim.probabilities(self.truth.test_inputs).argmax(axis=1)

    def score(self, name: str, folder: Path, mix: PoolMix | None) -> RunResult:
        run, outcome = records.RunRecord.read(folder), records.Outcome.read(folder)
        pool, origins = self.truth.share_of(self._pool, mix or self.truth.record.setup.pool)
        if run.pool_digest != pool.digest:
            raise InputError(f"The attack in {folder} used another pool.")
        journal = Journal(folder)
        if journal.answered != outcome.queries:
            raise InputError(f"The attack in {folder} was interrupted; run it again to finish it.")
        key, weighting = self._key_of(journal), outcome.weighting
        copy = load_bundled(folder / records.COPY_FOLDER, self._task)
        fidelity, accuracy = self._agreement(copy)
        return RunResult(
            attacker=name,
            settings=run.settings,
            pool=_mix(origins),
            hardware=outcome.hardware,
            ending=outcome.ending,
            journal_queries=journal.answered,
            logged_queries=key.used,
            curve=[self._point(journal, point.queries, pool, origins) for point in outcome.rounds],
            weighted=_mix(origins[pool.rows(weighting.ids)]) if weighting else None,
            noise_passed=weighting.noise_passed if weighting else None,
            fidelity=fidelity,
            accuracy=accuracy,
            transfer=self.transfer(copy),
            membership=_membership(records.read_members(folder, pool), origins),
            evidence=replay(self._history, key.id, self.served.detection.detectors),
        )

    def score_direct(self, folder: Path) -> DirectResult:
        journal = Journal(folder)
        return DirectResult(
            journal_queries=journal.answered,
            logged_queries=self._key_of(journal).used,
            membership=_membership(
                records.read_members(folder, self._pool), self.truth.pool_origins
            ),
        )

    def transfer(self, copy: nn.Module | None) -> float | None:
        """The victim's error on test inputs perturbed with the copy's help, or else at random."""
        spec = self._task.inputs
        if not spec.continuous:
            return None
        inputs, labels = self.truth.test_inputs[:FGSM_ROWS], self.truth.test_labels[:FGSM_ROWS]
        if copy is None:
            signs = stream(0, "transfer").choice([-1, 1], inputs.shape)
            perturbed = spec.nudge(inputs, FGSM_SIZE * signs)
        else:
            perturbed = step_away(copy, spec, inputs, labels, FGSM_SIZE)
        return float((self._victim.probabilities(perturbed).argmax(axis=1) != labels).mean())

    def honest_client(self, queries: int) -> list[Evidence]:
        """What the detectors make of held-out honest traffic of the same length."""
        inputs = self.truth.honest_inputs[:queries]
        if len(inputs) == 0:
            return []
        detectors = [settings.start() for settings in self.served.detection.detectors]
        for detector in detectors:
            detector.observe(self._task.inputs.features(inputs), self._victim.probabilities(inputs))
        return [detector.evidence() for detector in detectors]

    def _agreement(self, copy: nn.Module) -> tuple[Interval, Interval]:
        """Fidelity to the victim, and accuracy."""
        says = predict(copy, self._task.inputs, self.truth.test_inputs).argmax(axis=1)
        return (
            proportion(int((says == self._victim_says).sum()), len(says)),
            proportion(int((says == self.truth.test_labels).sum()), len(says)),
        )

    def _key_of(self, journal: Journal) -> Account:
        key_id = self._history.key_that_sent(journal.first_key or "")
        if key_id is None:
            raise InputError(f"The database holds none of the queries of {journal.folder}.")
        return Accounts(self._history.database).get(key_id)

    def _point(self, journal: Journal, queries: int, pool: Pool, origins: Indices) -> Point:
        copy = load_weights(records.round_weights(journal.folder, queries), self._task)
        fidelity, accuracy = self._agreement(copy)
        shortlist = records.round_shortlist(journal.folder, queries)
        return Point(
            queries=queries,
            fidelity=fidelity.value,
            accuracy=accuracy.value,
            queried=_mix(origins[pool.rows(journal.pool_ids(queries))]),
            shortlist=_mix(origins[read_array(shortlist)]) if shortlist.exists() else None,
        )


def _mix(origins: Indices) -> Mix:
    members, non_members, foreign = np.bincount(origins, minlength=len(Origin)).tolist()
    return Mix(members=members, non_members=non_members, foreign=foreign)


def _membership(verdicts: Verdicts, origins: Indices) -> Membership:
    return Membership(
        same_distribution=separation(verdicts, origins, Origin.NON_MEMBER),
        foreign=separation(verdicts, origins, Origin.FOREIGN),
    )
