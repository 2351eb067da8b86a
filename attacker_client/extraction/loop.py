"""The one loop: seed, then [ask, weigh, train, shortlist, select]*, then finish the copy."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from attacker_client.client.oracle import Answered, Oracle, Queries
from attacker_client.extraction import records
from attacker_client.extraction.filters import Filters
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stages import StageNote
from attacker_client.extraction.toolkit import Toolkit
from attacker_client.scorers import ScorerContext
from attacker_client.scorers.outsiders import outsiders_of
from attacker_client.strategies import Knowledge
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import write_array
from shared.learning.encoder_cache import EncoderCache
from shared.learning.learner import Model, Unlabelled
from shared.learning.network_model import borrow_early_layers
from shared.learning.supervised import NetworkLearner
from shared.learning.training_job import CheckpointCache, TrainingJob
from shared.modalities.task import Task
from shared.protocols.answers import Answers, Indices
from shared.randomness import stream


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
            learner = settings.supervised_learner(task.inputs)
            assert isinstance(learner, NetworkLearner)
            borrow_early_layers(learner.architecture.build(task, stream(0)), self.donor)


@dataclass(frozen=True)
class RoundState:
    """The answers held after a round. Its copy is trained only if something reads it."""

    held: Answered
    learn: Callable[[], Knowledge]

    @cached_property
    def knowledge(self) -> Knowledge:
        return self.learn()


class ExtractionLoop:
    """Shortlists are written to `folder`, if there is one."""

    def __init__(
        self,
        oracle: Oracle,
        pool: Pool,
        settings: AttackSettings,
        privileged: PrivilegedInputs,
        cache: CheckpointCache,
        encoders: EncoderCache,
        folder: Path | None = None,
    ) -> None:
        self._oracle = oracle
        self._pool = pool
        self._settings = settings
        self._privileged = privileged
        self._cache = cache
        self._folder = folder
        self._toolkit = Toolkit(settings, pool, encoders)
        # Made now, so that a missing encoder stops the attack before it pays for anything.
        self._learner = self._toolkit.learner
        # Each purpose and round draws from a stream of its own, so a run resumes exactly.
        self._stream = partial(stream, settings.seed)
        self._answered: list[Answered] = []
        self._boosting: StageNote | None = None

    def rounds(self) -> Iterator[RoundState]:
        oracle, strategy = self._oracle, self._settings.strategy
        held = self._initial
        self._answered[:] = [held]
        _ = self.filters  # Their calibration is bought before the first copy is trained.
        for number in itertools.count(1):
            has_more = len(held.rows) < len(self._pool) or strategy.makes_up(self._pool.task.inputs)
            is_last = not (has_more and oracle.remaining)
            learn = partial(self._knowledge, held, is_draft=not is_last)
            yield (state := RoundState(held, learn))
            if is_last:
                return
            more = self._ask(f"round-{number}", partial(self._next_queries, state))
            if len(more) == 0:
                return
            self._answered.append(more)
            held += more

    def final_copy(self, last: RoundState) -> Model:
        """Made with full effort, even if the service stopped the attack after a draft."""
        supervised = self._job(last.held, is_draft=False)
        examples = replace(supervised.examples, unlabelled=self._unlabelled(last))
        return self._cache.model(
            TrainingJob(self._learner, examples, self._settings.seed, ("boost",), supervised)
        )

    def trusts_scores(self, held: Answered) -> bool:
        """A portfolio doubts scores that look perturbed, which the paper's attackers do not."""
        return not (self._settings.distil and self.filters.examples(held).look_perturbed)

    def final_notes(self, last: RoundState) -> list[StageNote]:
        notes = self.filters.post_filter_note(last.held), self._boost_note(last)
        return [note for note in notes if note]

    @cached_property
    def filters(self) -> Filters:
        settings = self._settings
        context = ScorerContext(
            self._pool,
            self._initial,
            self._outsider_answers(),
            settings.supervised_learner(self._pool.task.inputs),
            settings.seed,
            self._privileged.donor,
            is_filter=settings.pre_filter or settings.boost,
            as_published=not settings.stages_on_trial,
        )
        return Filters(settings, context, self._answered, self._learner, self._cache)

    @cached_property
    def _initial(self) -> Answered:
        def choose() -> Queries:
            count, rng = self._settings.initial_queries, self._stream("initial")
            rows = self._settings.strategy.first_rows(
                self._pool, self._toolkit.similarity, count, rng
            )
            return Queries.from_pool(self._pool, rows)

        return self._ask("initial", choose)

    def _outsider_answers(self) -> Answers:
        """They calibrate the Post-Filter, which answers without scores leave nothing to read."""
        count, seed = self._settings.noise_queries, self._settings.seed
        if self._initial.answers.are_labels_only or not (count and self._oracle.remaining):
            return Answers.join([])
        return self._oracle.ask(
            "noise", lambda: Queries.made_up(outsiders_of(self._pool, count, seed))
        ).answers

    def _ask(self, name: str, choose: Callable[[], Queries]) -> Answered:
        answered = self._oracle.ask(name, choose)
        if self._settings.labels_only:
            return replace(answered, answers=answered.answers.label_only())
        return answered

    def _next_queries(self, state: RoundState) -> Queries:
        rng, knowledge = self._stream("select", self._oracle.spent), state.knowledge
        settings, held = self._settings, len(state.held)
        wanted = held if settings.doubling else settings.round_size
        size = settings.strategy.round_size(wanted, held, settings.budget)
        count = min(size, self._oracle.remaining)
        return settings.strategy.propose(
            knowledge, self._candidates(knowledge, size, rng), count, rng
        )

    def _candidates(self, knowledge: Knowledge, size: int, rng: np.random.Generator) -> Indices:
        settings, unqueried = self._settings, knowledge.unqueried
        if settings.ideal and self._privileged.members is not None:
            shortlist = np.intersect1d(unqueried, self._privileged.members)
        elif settings.pre_filter:
            shortlist = self.filters.candidates(knowledge, size, rng)
        else:
            return unqueried
        if (missing := size - len(shortlist)) > 0:
            others = rng.permutation(np.setdiff1d(unqueried, shortlist))
            shortlist = np.concatenate([shortlist, others[:missing]])
        if self._folder:
            write_array(records.round_shortlist(self._folder, self._oracle.spent), shortlist)
        return shortlist

    def _unlabelled(self, last: RoundState) -> Unlabelled:
        """Boosting learns from the inferred members, and other methods from every unqueried row."""
        rows = np.setdiff1d(np.arange(len(self._pool)), last.held.rows)
        if not (self._settings.boost and len(rows)):
            return Unlabelled(self._pool, rows)
        if (note := self._boost_note(last)) and note.stood_down:
            return Unlabelled(self._pool, rows[:0])
        return self.filters.unlabelled(last.knowledge)

    def _boost_note(self, last: RoundState) -> StageNote | None:
        if len(last.held.rows) == len(self._pool):
            return None
        if self._boosting is None and self._settings.stages_on_trial:
            self._boosting = self.filters.boost_note(last.knowledge)
        return self._boosting

    def _knowledge(self, held: Answered, is_draft: bool) -> Knowledge:
        copy = self._cache.model(self._job(held, is_draft))
        return Knowledge(self._pool, held, copy, self._toolkit.similarity, self._settings.budget)

    def _job(self, held: Answered, is_draft: bool) -> TrainingJob:
        learner = self._learner.base.draft if is_draft else self._learner.base
        examples = self.filters.examples(held)
        return TrainingJob(learner, examples, self._settings.seed, ("train", len(held)))
