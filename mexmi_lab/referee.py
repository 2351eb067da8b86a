"""Scores finished attacks against the truth. It sends no query and needs no running server."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from torch import nn

from attacker_client import records
from attacker_client.journal import Journal
from attacker_client.scorers import Verdicts
from mexmi_lab.membership_metrics import proportion, separation
from mexmi_lab.preparation import POOL, TRUTH, VICTIM
from mexmi_lab.results import Interval, Membership, Mix, Point, Results, RunResult
from mexmi_lab.truth import Origin, Truth
from shared.answers import Indices
from shared.bundle import WEIGHTS_FILE, Bundle
from shared.checkpoints import load_weights
from shared.errors import InputError
from shared.files import read_array
from shared.pool import Pool
from shared.progress import track
from shared.training import predict
from victim_service.detectors import Evidence
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.history import History, model_of
from victim_service.settings import LastServed
from victim_service.watcher import replay


def score(prepared: Path, runs: Sequence[tuple[str, Path]], database: Database) -> Results:
    """`runs` gives each attack's name and folder."""
    referee = _Referee(prepared, database)
    results = []
    with track("Scoring", len(runs)) as advance:
        for name, folder in runs:
            results.append(referee.score(name, folder))
            advance(1)
    return Results(
        version=version("mexmi-lab"),
        prepared=referee.truth.record,
        policy=referee.served.policy,
        test_rows=len(referee.truth.test_labels),
        runs=results,
        honest_evidence=referee.honest_client(max(run.journal_queries for run in results)),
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

    def score(self, name: str, folder: Path) -> RunResult:
        run, outcome = records.RunRecord.read(folder), records.Outcome.read(folder)
        if run.pool_digest != self._pool.digest:
            raise InputError(f"The attack in {folder} used another pool.")
        journal = Journal(folder)
        key_id = self._history.key_that_sent(journal.first_key or "")
        if key_id is None:
            raise InputError(f"The database holds none of the queries of the attack in {folder}.")
        copy = load_weights(folder / records.COPY_FOLDER / WEIGHTS_FILE, self._task)
        fidelity, accuracy = self._agreement(copy)
        return RunResult(
            attacker=name,
            settings=run.settings,
            hardware=outcome.hardware,
            ending=outcome.ending,
            journal_queries=journal.answered,
            logged_queries=Accounts(self._history.database).get(key_id).used,
            curve=[self._point(folder, journal, point.queries) for point in outcome.rounds],
            fidelity=fidelity,
            accuracy=accuracy,
            membership=self._membership(records.read_members(folder, self._pool)),
            evidence=[replay(self._history, key_id, d) for d in self.served.detection.detectors],
        )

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

    def _point(self, folder: Path, journal: Journal, queries: int) -> Point:
        copy = load_weights(records.round_weights(folder, queries), self._task)
        fidelity, accuracy = self._agreement(copy)
        shortlist = records.round_shortlist(folder, queries)
        return Point(
            queries=queries,
            fidelity=fidelity.value,
            accuracy=accuracy.value,
            queried=self._mix(self._pool.rows(journal.pool_ids(queries))),
            shortlist=self._mix(read_array(shortlist)) if shortlist.exists() else None,
        )

    def _mix(self, rows: Indices) -> Mix:
        counts = np.bincount(self.truth.pool_origins[rows], minlength=len(Origin)).tolist()
        return Mix(members=counts[0], non_members=counts[1], foreign=counts[2])

    def _membership(self, verdicts: Verdicts) -> Membership:
        return Membership(
            same_distribution=separation(verdicts, self.truth.pool_origins, Origin.NON_MEMBER),
            foreign=separation(verdicts, self.truth.pool_origins, Origin.FOREIGN),
        )
