"""The one loop: seed, then [ask, weigh, train, shortlist, select]*, infer members, boost."""

from functools import partial
from pathlib import Path

import numpy as np

from attacker_client import records
from attacker_client.boosting import boost
from attacker_client.connection import Connection
from attacker_client.dialects import dialect_for
from attacker_client.journal import Journal
from attacker_client.oracle import Answered, Oracle, Queries
from attacker_client.records import Outcome, Round, RunRecord
from attacker_client.scorers import Start, Verdicts
from attacker_client.settings import AttackSettings
from attacker_client.strategies import Knowledge
from shared import hardware
from shared.answers import Answers, Indices
from shared.checkpoints import load_weights, save_bundle, save_weights
from shared.files import sole_use, write_array
from shared.networks import Classifier, default_network
from shared.pool import Pool
from shared.progress import track
from shared.randomness import stream
from shared.training import Examples, fit

BOOST_STEPS = 15
"""Boosting's unlabelled set is topped up to this many steps' worth of rows."""


def attack(
    connection: Connection,
    pool: Pool,
    settings: AttackSettings,
    folder: Path,
    description: str = "Attacking",
) -> Outcome:
    """Run an attack, or resume the one in `folder`."""
    with sole_use(folder):
        run = RunRecord.begin(folder, settings, pool)
        if Outcome.exists(folder):
            earlier = Outcome.read(folder)
            if earlier.ending in ("budget_spent", "pool_spent"):
                return earlier
            (folder / Outcome.filename).unlink()  # The service may have relented since.
        with track(description, settings.budget) as advance:
            dialect = dialect_for(connection, pool.task)
            oracle = Oracle(dialect, Journal(folder), pool, settings.budget, run.run_id, advance)
            outcome = _Extraction(oracle, pool, settings, folder).run()
        outcome.write(folder)
        return outcome


class _Extraction:
    def __init__(self, oracle: Oracle, pool: Pool, settings: AttackSettings, folder: Path) -> None:
        self._oracle = oracle
        self._pool = pool
        self._task = pool.task
        self._settings = settings
        self._folder = folder
        self._network = settings.network or default_network(pool.task.inputs)
        # Each purpose and round draws from a stream of its own, so a run resumes exactly.
        self._stream = partial(stream, settings.seed)

    def run(self) -> Outcome:
        oracle, settings = self._oracle, self._settings
        held = oracle.ask("initial", self._initial_queries)
        noise = Answers.join([])
        if settings.noise_queries:
            noise = oracle.ask("noise", self._noise_queries).answers
        start = Start(self._pool, held, noise, self._network, settings.recipe, settings.seed)
        self._judge = settings.scorer.build(start)

        rounds = []
        while True:
            knowledge = Knowledge(self._pool, held, self._train(held))
            rounds.append(Round(queries=oracle.spent))
            if not oracle.remaining or (
                settings.strategy.draws_on_pool and len(knowledge.unqueried) == 0
            ):
                break
            more = oracle.ask(f"round-{len(rounds)}", partial(self._next_queries, knowledge))
            if len(more) == 0:
                break
            held += more

        verdicts = self._judge.of_copy(knowledge)
        records.write_members(self._folder, self._pool, verdicts)
        copy = self._final_copy(knowledge, verdicts)
        save_bundle(self._folder / records.COPY_FOLDER, self._task, self._network, copy)
        return Outcome(
            ending=oracle.stop or ("pool_spent" if oracle.remaining else "budget_spent"),
            queries=oracle.spent,
            rounds=rounds,
            hardware=hardware.describe(),
        )

    def _initial_queries(self) -> Queries:
        rows = self._stream("initial").permutation(len(self._pool))
        return Queries.from_pool(self._pool, rows[: self._settings.initial_queries])

    def _noise_queries(self) -> Queries:
        count = self._settings.noise_queries
        return Queries.made_up(self._task.inputs.noise(count, self._stream("paid noise")))

    def _next_queries(self, knowledge: Knowledge) -> Queries:
        rng = self._stream("select", self._oracle.spent)
        count = min(self._settings.round_size, self._oracle.remaining)
        return self._settings.strategy.propose(
            knowledge, self._candidates(knowledge, rng), count, rng
        )

    def _candidates(self, knowledge: Knowledge, rng: np.random.Generator) -> Indices:
        if not self._settings.pre_filter:
            return knowledge.unqueried
        shortlist = self._judge.shortlist(knowledge, self._settings.round_size, rng)
        write_array(records.round_shortlist(self._folder, self._oracle.spent), shortlist)
        return shortlist

    def _examples(self, held: Answered) -> Examples:
        """Turn answers into targets, and weigh inferred members up (the Post-Filter)."""
        targets = held.answers.dense(len(self._task.classes))
        # Rounding can leave nothing but the order of the labels.
        blank = np.flatnonzero(targets.sum(axis=1) == 0)
        targets[blank, held.answers.labels[blank, 0]] = 1
        weights = np.ones(len(held), np.float32)
        if self._settings.post_filter:
            weights[self._judge.of_victim(held.answers).is_member] = self._settings.member_weight
        return Examples(held.inputs, targets / targets.sum(axis=1, keepdims=True), weights)

    def _train(self, held: Answered) -> Classifier:
        path = records.round_weights(self._folder, self._oracle.spent)
        if not path.exists():
            rng = self._stream("train", len(held))
            copy = self._network.build(self._task, rng)
            fit(copy, self._examples(held), self._task.inputs, self._settings.recipe, rng)
            save_weights(path, self._network, copy)
        return load_weights(path, self._task)

    def _final_copy(self, knowledge: Knowledge, verdicts: Verdicts) -> Classifier:
        if not self._settings.boost or len(knowledge.unqueried) == 0:
            return knowledge.copy
        rng = self._stream("boost")
        unlabelled = verdicts.members_by_class(
            knowledge, BOOST_STEPS * self._settings.round_size, rng
        )
        fresh, examples = self._network.build(self._task, rng), self._examples(knowledge.held)
        return boost(fresh, examples, self._pool, unlabelled, self._settings.recipe, rng)
