"""The one loop: seed, then [ask, weigh, train, shortlist, select]*, infer members, boost."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from attacker_client.client.connection import Connection
from attacker_client.client.dialects import dialect_for
from attacker_client.client.journal import Journal
from attacker_client.client.oracle import Answered, Oracle, Queries
from attacker_client.extraction import records
from attacker_client.extraction.records import (
    AttackOutcome,
    Round,
    RunRecord,
    ServiceMark,
    Weighting,
)
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stopwatch import Stopwatch
from attacker_client.scorers import ScorerContext
from attacker_client.strategies import Knowledge
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import sole_use, write_array
from shared.learning import hardware
from shared.learning.checkpoints import borrow_early_layers, load_weights, save_bundle, save_weights
from shared.learning.distillation import Student
from shared.learning.mixmatch import boost
from shared.learning.networks import Classifier, default_network
from shared.learning.networks.ensemble import Ensemble
from shared.learning.training import Examples, fit
from shared.modalities.task import Task
from shared.progress import track
from shared.protocols.answers import Answers, Indices
from shared.randomness import stream

BOOST_STEPS = 15
"""Boosting's unlabelled set is topped up to this many steps' worth of rows."""


@dataclass(frozen=True)
class PrivilegedInputs:
    """What an attack may be handed beyond its pool. Results say when it was."""

    members: Indices | None = None
    """The pool rows that truly are members, for the ideal attacker."""
    donor: Path | None = None
    """Weights of a network trained on other data, for the transferred shadow."""

    def check(self, settings: AttackSettings, task: Task) -> None:
        if settings.ideal and self.members is None:
            raise InputError("The ideal attacker needs the true members: use `mexmi evaluate`.")
        if settings.scorer.needs_donor:
            if self.donor is None:
                raise InputError("A transferred shadow needs a model to start from: pass --donor.")
            network = settings.network or default_network(task.inputs)
            borrow_early_layers(network.build(task, np.random.default_rng(0)), self.donor)


def attack(
    connections: Sequence[Connection],
    pool: Pool,
    settings: AttackSettings,
    folder: Path,
    given: PrivilegedInputs | None = None,
    description: str = "Attacking",
    service: ServiceMark | None = None,
) -> AttackOutcome:
    """Run an attack, or resume the one in `folder`. Each connection has a key of its own."""
    given = given or PrivilegedInputs()
    settings.check(pool.task.inputs.kind)
    given.check(settings, pool.task)
    with sole_use(folder):
        run = RunRecord.begin(folder, settings, pool, given.donor, service)
        earlier = AttackOutcome.read(folder) if AttackOutcome.exists(folder) else None
        # A run that the service stopped goes on, in case the service has relented.
        if earlier and earlier.ending in ("budget_spent", "pool_spent"):
            return earlier
        with track(description, settings.budget) as advance:
            dialects = [dialect_for(connection, pool.task) for connection in connections]
            oracle = Oracle(dialects, Journal(folder), pool, settings.budget, run.run_id, advance)
            outcome = _Extraction(oracle, pool, settings, folder, given).run()
        outcome.write(folder)
        return outcome


def copy_after(queries: int, pool: Pool, folder: Path, given: PrivilegedInputs) -> nn.Module:
    """The copy that the attack in `folder` would have made, had it been stopped that early."""
    run = RunRecord.read(folder)
    oracle = Oracle([], Journal(folder), pool, queries, run.run_id, lambda _: None)
    extraction = _Extraction(oracle, pool, run.settings, folder, given, read_only=True)
    *_, knowledge = extraction.rounds()
    return extraction.final_copy(knowledge)


class _Extraction:
    def __init__(
        self,
        oracle: Oracle,
        pool: Pool,
        settings: AttackSettings,
        folder: Path,
        given: PrivilegedInputs,
        read_only: bool = False,
    ) -> None:
        self._read_only = read_only
        self._oracle = oracle
        self._given = given
        self._pool = pool
        self._task = pool.task
        self._settings = settings
        self._folder = folder
        self._network = settings.network or default_network(pool.task.inputs)
        # Each purpose and round draws from a stream of its own, so a run resumes exactly.
        self._stream = partial(stream, settings.seed)
        self._student = None
        if settings.distil:
            given_to_it = pool, self._network, settings.recipe, settings.effort
            self._student = Student(settings.distil, *given_to_it)

    def run(self) -> AttackOutcome:
        oracle, stopwatch, rounds = self._oracle, Stopwatch(self._folder), []
        for knowledge in self.rounds():  # noqa: B007
            rounds.append(Round(queries=oracle.spent, seconds=stopwatch.lap(f"{oracle.spent}")))
        copy = self.final_copy(knowledge)
        seconds = stopwatch.lap(f"{oracle.spent} final")
        records.write_members(self._folder, self._pool, self._judge.of_copy(knowledge))
        save_bundle(self._folder / records.COPY_FOLDER, self._task, self._network, copy)
        return AttackOutcome(
            ending=oracle.stop or ("pool_spent" if oracle.remaining else "budget_spent"),
            queries=oracle.spent,
            seconds=seconds,
            rounds=rounds,
            trusted_scores=self._student is None or self._student.trusts_scores,
            hardware=hardware.describe(),
            weighting=self._weighting(knowledge.held) if self._weighs else None,
        )

    def rounds(self) -> Iterator[Knowledge]:
        oracle, settings = self._oracle, self._settings
        held = self._ask("initial", self._initial_queries)
        self._noise = Answers.join([])
        # Answers without scores leave the Post-Filter nothing to read or to calibrate.
        self._weighs = settings.post_filter and not held.answers.are_labels_only
        if self._weighs and settings.noise_queries and oracle.remaining:
            self._noise = oracle.ask("noise", self._noise_queries).answers
        given = self._network, settings.recipe, settings.seed, self._given.donor
        self._judge = settings.scorer.build(ScorerContext(self._pool, held, self._noise, *given))
        for number in itertools.count(1):
            pool_spent = settings.strategy.draws_on_pool and len(held.rows) == len(self._pool)
            self._is_last = pool_spent or not oracle.remaining
            yield (knowledge := Knowledge(self._pool, held, self._train(held)))
            if self._is_last:
                return
            more = self._ask(f"round-{number}", partial(self._next_queries, knowledge))
            if len(more) == 0:
                return
            held += more

    def final_copy(self, knowledge: Knowledge) -> nn.Module:
        size = self._settings.ensemble
        streams = [self._stream("boost"), *(self._stream("ensemble", n) for n in range(1, size))]
        members = [self._final_member(knowledge, rng, rng is streams[0]) for rng in streams]
        return Ensemble(members) if size > 1 else members[0]

    def _weighting(self, held: Answered) -> Weighting:
        noise = self._noise
        # Made-up inputs come after the pool rows.
        taken = self._judge.of_victim(held.answers).is_member[: len(held.rows)]
        passed = float(self._judge.of_victim(noise).is_member.mean()) if len(noise) else None
        return Weighting(ids=self._pool.ids(held.rows[taken]), noise_passed=passed)

    def _ask(self, name: str, choose: Callable[[], Queries]) -> Answered:
        answered = self._oracle.ask(name, choose)
        if self._settings.labels_only:
            return replace(answered, answers=answered.answers.label_only())
        return answered

    def _initial_queries(self) -> Queries:
        rows = self._stream("initial").permutation(len(self._pool))
        return Queries.from_pool(self._pool, rows[: self._settings.initial_queries])

    def _noise_queries(self) -> Queries:
        count = self._settings.noise_queries
        return Queries.made_up(self._task.inputs.noise(count, self._stream("paid noise")))

    def _next_queries(self, knowledge: Knowledge) -> Queries:
        rng = self._stream("select", self._oracle.spent)
        size = len(knowledge.held) if self._settings.doubling else self._settings.round_size
        count = min(size, self._oracle.remaining)
        return self._settings.strategy.propose(
            knowledge, self._candidates(knowledge, size, rng), count, rng
        )

    def _candidates(self, knowledge: Knowledge, size: int, rng: np.random.Generator) -> Indices:
        settings, unqueried = self._settings, knowledge.unqueried
        if settings.ideal and self._given.members is not None:
            shortlist = np.intersect1d(unqueried, self._given.members)
        elif settings.pre_filter:
            shortlist = self._judge.shortlist(knowledge, size, rng)
        else:
            return unqueried
        if (missing := size - len(shortlist)) > 0:
            others = rng.permutation(np.setdiff1d(unqueried, shortlist))
            shortlist = np.concatenate([shortlist, others[:missing]])
        write_array(records.round_shortlist(self._folder, self._oracle.spent), shortlist)
        return shortlist

    def _examples(self, held: Answered) -> Examples:
        """Turn answers into targets, and weigh inferred members up (the Post-Filter)."""
        targets = held.answers.dense(len(self._task.classes))
        # Rounding can leave nothing but the order of the labels.
        blank = np.flatnonzero(targets.sum(axis=1) == 0)
        targets[blank, held.answers.labels[blank, 0]] = 1
        weights = np.ones(len(held), np.float32)
        if self._weighs:
            weights[self._judge.of_victim(held.answers).is_member] = self._settings.member_weight
        if self._settings.mean_one_weights:
            weights /= weights.mean()
        return Examples(held.inputs, targets / targets.sum(axis=1, keepdims=True), weights)

    def _train(self, held: Answered) -> Classifier:
        path = records.round_weights(self._folder, self._oracle.spent)
        if self._student:
            self._student = self._student.adapted_to(held, self._stream("adapt"), not self._is_last)
        if not path.exists():
            network = self._fit(held, self._stream("train", len(held)))
            if self._read_only:
                return network
            save_weights(path, self._network, network)
        return load_weights(path, self._task)

    def _fit(self, held: Answered, rng: np.random.Generator) -> Classifier:
        if self._student:
            return self._student.first(held, rng, quick=not self._is_last)
        fresh = self._network.build(self._task, rng)
        return fit(fresh, self._examples(held), self._task.inputs, self._settings.recipe, rng)

    def _final_member(
        self, knowledge: Knowledge, rng: np.random.Generator, reuse: bool
    ) -> Classifier:
        """`reuse` says that the last round's copy is not yet part of the ensemble."""
        held, settings = knowledge.held, self._settings
        if settings.boost and len(knowledge.unqueried):
            verdicts = self._judge.of_copy(knowledge)
            unlabelled = verdicts.members_by_class(
                knowledge, BOOST_STEPS * settings.round_size, rng
            )
            fresh = self._network.build(self._task, rng)
            return boost(fresh, self._examples(held), self._pool, unlabelled, settings.recipe, rng)
        if self._student and not self._is_last:  # The service stopped it between two rounds.
            self._student = self._student.adapted_to(held, self._stream("adapt"))
            self._is_last, reuse = True, False
        network = knowledge.copy if reuse else self._fit(held, rng)
        return self._student.final(network, held, rng) if self._student else network
