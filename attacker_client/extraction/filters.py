"""MExMI's use of membership: the Pre-Filter, the Post-Filter and boosting."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from attacker_client.client.oracle import Answered
from attacker_client.extraction.records import Weighting
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stages import (
    HELD_OUT_SHARE,
    StageNote,
    Trial,
    unsound_threshold,
    untried,
)
from attacker_client.scorers import FittedScorer, ScorerContext
from attacker_client.strategies import Knowledge
from shared.learning.learner import Examples, Learner, Model, Unlabelled
from shared.learning.training_job import CheckpointCache, TrainingJob
from shared.protocols.answers import Indices
from shared.randomness import stream

BOOST_STEPS = 15
"""Boosting's unlabelled set is topped up to this many steps' worth of rows."""


class Filters:
    """`rounds` holds each round's answers, and grows as the attack goes on."""

    def __init__(
        self,
        settings: AttackSettings,
        context: ScorerContext,
        rounds: Sequence[Answered],
        learner: Learner,
        cache: CheckpointCache,
    ) -> None:
        self._settings = settings
        self._context = context
        self._pool = context.pool
        self._rounds = rounds
        self._learner = learner
        self._cache = cache
        # Answers without scores leave the Post-Filter nothing to read.
        self._has_post_filter = settings.post_filter and not context.initial.answers.are_labels_only
        self._pre_filter_result: StageNote | None = None

    @cached_property
    def scorer(self) -> FittedScorer:
        return self._settings.scorer.build(self._context)

    def candidates(self, knowledge: Knowledge, size: int, rng: np.random.Generator) -> Indices:
        """Standing down leaves the choice to chance, since uncertainty favours foreign rows."""
        note = self.pre_filter_note(knowledge)
        if not (note and note.stood_down):
            return self.scorer.shortlist(knowledge, size, rng)
        unqueried = knowledge.unqueried
        return unqueried if note.finding == "no outsiders" else rng.permutation(unqueried)[:size]

    def pre_filter_note(self, knowledge: Knowledge) -> StageNote | None:
        may_stand_down, pool = self._settings.stages_on_trial, self._pool
        if not self._settings.pre_filter:
            return None
        if may_stand_down and pool.outsiders is None and pool.task.inputs.kind == "table":
            return StageNote(stage="Pre-Filter", finding="no outsiders", stood_down=True)
        if may_stand_down and not self._has_post_filter:
            return StageNote(stage="Pre-Filter", finding="no scores", stood_down=True)
        passed = self.scorer.for_shortlist(knowledge).is_member
        if note := unsound_threshold("Pre-Filter", passed, may_stand_down):
            return note
        if not self._is_tried(knowledge.held):
            return None
        self._pre_filter_result = self._pre_filter_result or self._pre_filter_trial(knowledge)
        return self._pre_filter_result

    def post_filter_note(self, held: Answered) -> StageNote | None:
        if not self._has_post_filter:
            return None
        may_stand_down = self._settings.stages_on_trial
        passed = self.scorer.of_victim(held.answers).is_member
        if (note := unsound_threshold("Post-Filter", passed, may_stand_down)) or not may_stand_down:
            return note
        return self._post_filter_trial if self._is_tried(held) else untried("Post-Filter")

    def boost_note(self, last: Knowledge) -> StageNote | None:
        if not self._settings.stages_on_trial:
            return None
        if not self._is_tried(last.held):
            return untried("boosting")
        # Its gain shrinks as answers grow, so one on few must be shown again on nearly all.
        note = self._boost_trial(last, 1)
        if note.stood_down or len(self._rounds) == 2:
            return note
        return self._boost_trial(last, len(self._rounds) - 1)

    def examples(self, held: Answered) -> Examples:
        note = self.post_filter_note(held)
        return self._examples(held, self._has_post_filter and not (note and note.stood_down))

    def unlabelled(self, knowledge: Knowledge) -> Unlabelled:
        """The inferred members that have not been queried."""
        wanted = BOOST_STEPS * self._settings.round_size
        rng = stream(self._settings.seed, "members")
        rows = self.scorer.of_copy(knowledge).members_by_class(knowledge, wanted, rng)
        return Unlabelled(self._pool, rows)

    def weighting(self, held: Answered) -> Weighting | None:
        if not self._has_post_filter:
            return None
        # Made-up inputs come after the pool rows.
        taken = self.scorer.of_victim(held.answers).is_member[: len(held.rows)]
        outside = self._context.outsider_answers
        passed = float(self.scorer.of_victim(outside).is_member.mean()) if len(outside) else None
        return Weighting(ids=self._pool.ids(held.rows[taken]), noise_passed=passed)

    def _is_tried(self, held: Answered) -> bool:
        return self._settings.stages_on_trial and len(held) > len(self._rounds[0])

    def _boost_trial(self, last: Knowledge, rounds: int) -> StageNote:
        """Learns from that many rounds, and is judged on the next."""
        earlier, following = reduce(add, self._rounds[:rounds]), self._rounds[rounds]
        plain = self._job(self._examples(earlier, False))
        known = replace(last, held=earlier + following, copy=self._cache.model(plain))
        examples = replace(plain.examples, unlabelled=self.unlabelled(known))
        boosted = TrainingJob(self._learner, examples, plain.seed, ("trial", "boost"), plain)
        return Trial("boosting", self._model(boosted), self._model(plain), following).run()

    @cached_property
    def _post_filter_trial(self) -> StageNote:
        first, second = self._rounds[:2]
        weighted, plain = (self._job(self._examples(first, way)) for way in (True, False))
        return Trial("Post-Filter", self._model(weighted), self._model(plain), second).run()

    def _pre_filter_trial(self, knowledge: Knowledge) -> StageNote:
        """Half of the first, random answers are swapped for as many filtered ones."""
        first, second = self._rounds[:2]
        count = int(HELD_OUT_SHARE * len(first))
        held_out, random = first.take(slice(count)), first.take(slice(count, None))
        swapped = min(len(random) // 2, len(second))
        order = stream(self._settings.seed, "trial").permutation(len(second))
        mixed = random.take(slice(swapped, None)) + second.take(order[:swapped])
        filtered, plain = (self._job(self._examples(each, False)) for each in (mixed, random))
        # Agreement on foreign rows is of no use, and the victim's surest rows are only easy ones.
        unbiased = replace(knowledge, held=random, copy=self._cache.model(plain))
        is_own = self.scorer.for_shortlist(unbiased).is_member[held_out.rows]
        is_own |= self.scorer.of_victim(held_out.answers).is_member
        held_out = held_out.take(np.flatnonzero(is_own))
        return Trial("Pre-Filter", self._model(filtered), self._model(plain), held_out).run()

    def _examples(self, held: Answered, weigh_members: bool) -> Examples:
        weights = np.ones(len(held), np.float32)
        if weigh_members:
            weights[self.scorer.of_victim(held.answers).is_member] = self._settings.member_weight
        if self._settings.mean_one_weights:
            weights /= weights.mean()
        return Examples(self._pool.task, held.inputs, held.answers, weights)

    def _job(self, examples: Examples) -> TrainingJob:
        """Not a round's own copy, which chose the next rows for being unsure of them."""
        return TrainingJob(self._learner.base, examples, self._settings.seed, ("trial",))

    def _model(self, job: TrainingJob) -> Callable[[], Model]:
        return partial(self._cache.model, job)
