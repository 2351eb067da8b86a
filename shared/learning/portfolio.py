"""The learners that suit an input, compared and blended on the paid answers alone."""

from dataclasses import dataclass, replace

import numpy as np

from shared.learning.comparison import lead_of
from shared.learning.ensemble import BlendedModel
from shared.learning.learner import Examples, Learner, Model, StagedLearner
from shared.learning.stacking import LEAST_SHARE, Stack, best_weights
from shared.models.runtimes.blend import logits_of
from shared.protocols.answers import Floats

VALIDATION_SHARE = 0.15
MIN_ROWS = 100
"""With fewer, the validation rows cannot tell a slow learner's worth."""
HOPELESS_GAP = 0.15
"""A draft whose agreement lies this far below the stack's is not trained in full."""


@dataclass(frozen=True)
class Portfolio(StagedLearner):
    """Rounds fit the quick stack. The slow learners, such as networks, join the final copy."""

    stack: Stack | None
    slow: tuple[Learner, ...]

    @property
    def base(self) -> Learner:
        return self.stack or self.slow[0].base

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        if self.stack is None:
            return _finish_alone(self.slow[0], model, examples, rng)
        if not self.slow or len(examples) < MIN_ROWS:
            return model
        validation, training = _split(examples, rng)
        rival = self.stack.fit(training, rng)
        members, votes = [model], [rival.probabilities(validation.inputs)]
        hopeless = _agreement(votes[0], validation) - HOPELESS_GAP
        for learner in self.slow:
            first, on_labels, vote = _best_draft(learner, training, validation, rng)
            if _agreement(vote, validation) < hopeless:
                continue
            if (base := learner.base).draft is not base:
                first = base.fit(_without_scores(training) if on_labels else training, rng)
                vote = first.probabilities(validation.inputs)
            behind, error = lead_of(votes[0], vote, validation.answers)
            # Such a member can still fit foreign rows' scores, and so win weight that does harm.
            if behind > 2 * error:
                continue
            votes.append(vote)
            everything = _without_scores(examples) if on_labels else examples
            members.append(learner.finish(first, everything, rng))
        if len(members) == 1:
            return model
        weights = best_weights(logits_of(np.array(votes)), validation)
        kept = np.flatnonzero(weights >= LEAST_SHARE * weights.sum())
        return BlendedModel([members[i] for i in kept], weights[kept].tolist(), "logits")


def _finish_alone(
    learner: Learner, model: Model, examples: Examples, rng: np.random.Generator
) -> Model:
    if examples.look_perturbed:
        validation, training = _split(examples, rng)
        if len(validation) == 0 or _best_draft(learner, training, validation, rng)[1]:
            return learner.fit(_without_scores(examples), rng)
    return learner.finish(model, examples, rng)


def _best_draft(
    learner: Learner, training: Examples, validation: Examples, rng: np.random.Generator
) -> tuple[Model, bool, Floats]:
    """Suspect scores must prove better than labels alone.

    Also returns whether they did not, and the draft's answers to the validation rows.
    """
    drafts = []
    for on_labels in [True, False] if training.look_perturbed else [False]:
        draft = learner.base.draft.fit(_without_scores(training) if on_labels else training, rng)
        drafts.append((draft, on_labels, draft.probabilities(validation.inputs)))
    return max(drafts, key=lambda draft: _agreement(draft[2], validation))


def _split(examples: Examples, rng: np.random.Generator) -> list[Examples]:
    """Validation rows come from the first half. Later ones are picked for being hard."""
    half, count = len(examples) // 2, int(VALIDATION_SHARE * len(examples))
    order = np.concatenate([rng.permutation(half), np.arange(half, len(examples))])
    return [examples.take(rows) for rows in np.split(order, [count])]


def _without_scores(examples: Examples) -> Examples:
    return replace(examples, answers=examples.answers.label_only())


def _agreement(vote: Floats, examples: Examples) -> float:
    return float((vote.argmax(axis=1) == examples.answers.labels[:, 0]).mean())
