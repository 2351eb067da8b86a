"""Scores finished attacks against the truth. It sends no query and needs no running server."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from attacker_client.audit.ml_leaks import MlLeaksRecord
from attacker_client.client.journal import Journal
from attacker_client.extraction import records
from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.running import Caches, copy_after, copy_taught_by
from attacker_client.extraction.settings import AttackSettings
from attacker_client.scorers import MembershipVerdicts
from mexmi_lab.preparation.folders import POOL, TRUTH, VICTIM
from mexmi_lab.preparation.truth import Origin, Truth
from mexmi_lab.scenario.setup import PoolMix
from mexmi_lab.scoring import price
from mexmi_lab.scoring.intervals import Interval, proportion
from mexmi_lab.scoring.log_review import LogReview, review
from mexmi_lab.scoring.membership_metrics import RocMetrics, roc_metrics
from mexmi_lab.scoring.results import (
    DirectResult,
    FirstAlarm,
    LabelControl,
    Membership,
    Mix,
    Point,
    Rung,
    RunResult,
)
from mexmi_lab.scoring.row_flags import pack
from mexmi_lab.scoring.true_labels import Labeller
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import read_array
from shared.learning.checkpoints import load_checkpoint
from shared.learning.encoder_cache import EncoderCache
from shared.learning.gradients import step_away
from shared.learning.learner import Model
from shared.learning.network_model import NetworkModel
from shared.learning.networks.pretrained import Pretrained
from shared.learning.training import chunks_of
from shared.modalities import Inputs
from shared.models.bundle import Bundle, BundleRecord
from shared.progress import track
from shared.protocols.answers import Indices
from shared.randomness import stream
from victim_service.ledger.database import Database
from victim_service.ledger.served import model_of

FGSM_SIZE = 0.1
FGSM_ROWS = 1000


class Referee:
    """`database` is the server's ledger, which an endpoint does not show us."""

    def __init__(self, prepared: Path, database: Database | None) -> None:
        self.truth = Truth.read(prepared / TRUTH)
        self.pool = Pool.read(prepared / POOL)
        record = self.truth.record
        self.victim = Bundle(prepared / VICTIM) if record.model_digest else None
        digests = self.victim and self.victim.record.model_digest, self.pool.digest
        if digests != (record.model_digest, record.pool_digest):
            raise InputError(f"The folders in {prepared} were not prepared together.")
        if database and model_of(database) != BundleRecord.read(prepared / VICTIM):
            raise InputError(f"The database {database.name} was made for another model.")
        self._database = database
        self._task = record.task

    def score(
        self,
        name: str,
        folder: Path,
        caches: Caches,
        target: float | None,
        mix: PoolMix | None = None,
        privileged: PrivilegedInputs = PrivilegedInputs(),  # noqa: B008
    ) -> RunResult:
        """With a `target`, also search for the cheapest copy that reaches it."""
        run, outcome = records.RunRecord.read(folder), records.AttackOutcome.read(folder)
        pool, origins = self.truth.share_of(self.pool, mix or self.truth.record.setup.pool)
        if run.pool_digest != pool.digest:
            raise InputError(f"The attack in {folder} used another pool.")
        journal = Journal(folder)
        if journal.answered != outcome.queries:
            raise InputError(f"The attack in {folder} was interrupted; run it again to finish it.")
        log, weighting = self._review(run.run_id, folder), outcome.weighting
        self._encode_tests(settings := records.settings_used(folder), caches)
        copy = load_checkpoint(folder / records.COPY_FOLDER, self._task)
        says = self._says(copy)
        fidelity, accuracy = self._agreement(says)
        curve = [self._point(journal, point, pool, origins) for point in outcome.rounds]

        @cache
        def stopped_at(queries: int) -> tuple[Interval, float]:
            if queries >= outcome.queries:
                return fidelity, outcome.seconds
            with track(f"The copy after {queries:,} queries", 1) as advance:
                earlier, seconds = copy_after(queries, pool, folder, privileged, caches)
                advance(1)
            before = max((p.seconds for p in curve if p.queries < queries), default=0)
            return self._agreement(self._says(earlier))[0], before + seconds

        def rung_at(queries: int) -> Rung:
            found, seconds = stopped_at(queries)
            keys = len(np.unique(log.senders[:queries])) if log else 1
            return Rung(queries=queries, keys=keys, seconds=seconds, fidelity=found.value)

        first_alarm, rungs = None, None
        if log and log.first_alarm:
            queries, detector = log.first_alarm
            stolen, _ = stopped_at(queries)
            first_alarm = FirstAlarm(detector=detector, queries=queries, fidelity=stolen)
        if target is not None:
            peak = max(fidelity.value, *(point.fidelity for point in curve))
            rungs = price.search(rung_at, rung_at(outcome.queries), peak, target)
        return RunResult(
            attacker=name,
            seed=run.settings.seed,
            budget=run.settings.budget,
            keys=log and log.keys,
            settings=run.settings.model_dump(mode="json"),
            assumptions=[*self._assumptions(settings, origins), *filter(None, [outcome.stand_in])],
            pool=_mix(origins),
            hardware=outcome.hardware,
            code=outcome.code,
            ending=outcome.ending,
            journal_queries=journal.answered,
            logged_queries=log and log.queries,
            seconds=outcome.seconds,
            curve=curve,
            weighted=_mix(origins[pool.rows(weighting.ids)]) if weighting else None,
            noise_passed=weighting.noise_passed if weighting else None,
            trusted_scores=outcome.trusted_scores,
            fidelity=fidelity,
            accuracy=accuracy,
            transfer=self._transfer(copy),
            noise_transfer=self._noise_transfer(),
            membership=_membership(records.read_members(folder, pool), origins),
            evidence=log.evidence if log else [],
            first_alarm=first_alarm,
            flagged_as_group=bool(log and log.flagged_as_group),
            rungs=rungs,
            commonest_class=np.bincount(self.truth.test_says).max() / len(says),
            on_errors=self._on_errors(says),
            agreement=pack(says == self.truth.test_says),
            key_odds=log.key_odds if log else (),
            stages=outcome.stages,
        )

    def label_control(
        self,
        name: str,
        settings: AttackSettings,
        caches: Caches,
        mix: PoolMix,
        privileged: PrivilegedInputs,
    ) -> LabelControl:
        """A labeller would put foreign rows aside, and cannot label made-up ones."""
        pool, _ = self.truth.share_of(self.pool, mix.replace(foreign=0))
        settings = settings.replace(budget=min(settings.budget, len(pool)))
        if not settings.strategy.draws_on_pool:
            settings = settings.replace(strategy="random")
        self._encode_tests(settings, caches)
        says = self._says(copy_taught_by(Labeller(self.truth), pool, settings, privileged, caches))
        return LabelControl(
            attacker=name,
            labels=settings.budget,
            fidelity=self._agreement(says)[0],
            on_errors=self._on_errors(says),
        )

    def score_direct(self, folder: Path) -> DirectResult:
        log = self._review(MlLeaksRecord.read(folder).run_id, folder)
        return DirectResult(
            journal_queries=Journal(folder).answered,
            logged_queries=log and log.queries,
            membership=_membership(
                records.read_members(folder, self.pool), self.truth.pool_origins
            ),
        )

    def _review(self, run_id: str, folder: Path) -> LogReview | None:
        if self._database is None:
            return None
        if (found := review(self._database, run_id)) is None:
            raise InputError(f"The database holds none of the queries of {folder}.")
        return found

    def _assumptions(self, settings: AttackSettings, origins: Indices) -> list[str]:
        held = "held {:,} members, {:,} non-members and {:,} foreign inputs"
        kind = self._task.inputs.kind
        encoders = [Path(name).name for name in settings.encoders_for(kind)]
        notes = {
            f"started from the public encoders {' and '.join(encoders)}": bool(encoders),
            "was allowed no public encoder, so a real thief may do better": bool(
                settings.distil and kind != "table" and not encoders
            ),
            "had a sample of the foreign data, by which to avoid it": (
                settings.strategy.kind == "coverage" and self.pool.outsiders is not None
            ),
            "was told which inputs are members, as no real attacker is": settings.ideal,
            "was given a model trained on the foreign data's labels": settings.scorer.needs_donor,
            "started from a pretrained model": isinstance(settings.network, Pretrained),
            held.format(*dict(_mix(origins)).values()): len(origins) < len(self.pool),
        }
        return [note for note, applies in notes.items() if applies]

    def _transfer(self, copy: Model) -> float | None:
        """The victim's error on test inputs that are perturbed along the copy's gradients."""
        spec = self._task.inputs
        if not (spec.continuous and self.victim and isinstance(copy, NetworkModel)):
            return None
        return self._error_after(
            lambda inputs, labels: step_away(copy.network, spec, inputs, labels, FGSM_SIZE)
        )

    def _noise_transfer(self) -> float | None:
        spec, rng = self._task.inputs, stream(0, "transfer")
        if not (spec.continuous and self.victim):
            return None
        return self._error_after(
            lambda inputs, _: spec.nudge(inputs, FGSM_SIZE * rng.choice([-1, 1], inputs.shape))
        )

    def _error_after(self, perturb: Callable[[Inputs, Indices], Inputs]) -> float:
        assert self.victim is not None
        inputs, labels = self.truth.test_inputs[:FGSM_ROWS], self.truth.test_labels[:FGSM_ROWS]
        found = [
            self.victim.probabilities(perturb(inputs[rows], labels[rows]))
            for rows in chunks_of(inputs)
        ]
        return float((np.concatenate(found).argmax(axis=1) != labels).mean())

    def _encode_tests(self, settings: AttackSettings, caches: Caches) -> None:
        """Once, for all of the copies that are scored."""
        spec = self._task.inputs
        for name in settings.encoders_for(spec.kind):
            EncoderCache(caches.encoders).remembering(
                name, spec, self.pool.inputs, self.truth.test_inputs
            )

    def _says(self, copy: Model) -> Indices:
        return np.asarray(copy.probabilities(self.truth.test_inputs).argmax(axis=1))

    def _on_errors(self, says: Indices) -> Interval | None:
        wrong = self.truth.test_says != self.truth.test_labels
        same = int((says == self.truth.test_says)[wrong].sum())
        return proportion(same, int(wrong.sum())) if wrong.any() else None

    def _agreement(self, says: Indices) -> tuple[Interval, Interval]:
        """Fidelity to the victim, and accuracy."""
        return (
            proportion(int((says == self.truth.test_says).sum()), len(says)),
            proportion(int((says == self.truth.test_labels).sum()), len(says)),
        )

    def _point(self, journal: Journal, point: records.Round, pool: Pool, origins: Indices) -> Point:
        copy = load_checkpoint(records.round_checkpoint(journal.folder, point.queries), self._task)
        fidelity, accuracy = self._agreement(self._says(copy))
        shortlist = records.round_shortlist(journal.folder, point.queries)
        return Point(
            queries=point.queries,
            seconds=point.seconds,
            fidelity=fidelity.value,
            accuracy=accuracy.value,
            queried=_mix(origins[pool.rows(journal.pool_ids(point.queries))]),
            shortlist=_mix(origins[read_array(shortlist)]) if shortlist.exists() else None,
        )


def _mix(origins: Indices) -> Mix:
    members, non_members, foreign = np.bincount(origins, minlength=len(Origin)).tolist()
    return Mix(members=members, non_members=non_members, foreign=foreign)


def _membership(verdicts: MembershipVerdicts, origins: Indices) -> Membership:
    def against(other: Origin) -> RocMetrics | None:
        rows = np.isin(origins, [Origin.MEMBER, other])
        truth = origins[rows] == Origin.MEMBER
        return roc_metrics(verdicts.scores[rows], verdicts.is_member[rows], truth)

    return Membership(same_distribution=against(Origin.NON_MEMBER), foreign=against(Origin.FOREIGN))
