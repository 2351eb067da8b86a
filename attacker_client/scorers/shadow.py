"""MExMI's adaptive shadow model. It needs no further queries and no true labels."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from attacker_client.scorers.base import BaseScorer, FittedScorer, MembershipVerdicts, ScorerContext
from attacker_client.strategies import Knowledge
from shared.config import is_unset
from shared.learning.learner import Examples
from shared.learning.supervised import NetworkLearner
from shared.protocols.answers import Answers, Floats, Indices
from shared.randomness import stream

MAX_ROWS = 2000
VICTIM_THRESHOLD = 0.65
COPY_THRESHOLD = 0.5
L2_PENALTY = 1e-6


class Shadow(BaseScorer):
    kind: Literal["shadow"] = "shadow"
    few_shot: Literal["none", "augmented", "transferred"] = "none"
    """How to make up for few examples: double them with rich augmentation, or use a donor."""
    epochs: PositiveInt | None = Field(None, exclude_if=is_unset)
    """Left out: the copy's. A shadow imitates a victim best when its loss is as low."""

    @property
    def needs_network(self) -> bool:
        return self.few_shot != "none" or self.epochs is not None

    @property
    def needs_donor(self) -> bool:
        return self.few_shot == "transferred"

    def build(self, context: ScorerContext) -> FittedShadow:
        from sklearn.linear_model import LogisticRegression

        task, spec, rng = (
            context.pool.task,
            context.pool.task.inputs,
            stream(context.seed, "shadow"),
        )
        inputs, labels = (
            context.initial.inputs[:MAX_ROWS],
            context.initial.answers.labels[:MAX_ROWS, 0],
        )
        examples, learner = Examples.labelled(task, inputs, labels), context.learner
        if self.needs_network:
            assert isinstance(learner, NetworkLearner)
            if self.epochs:
                learner = replace(learner, recipe=learner.recipe.replace(epochs=self.epochs))
            if self.needs_donor:
                learner = replace(learner, donor=context.donor)
            elif self.few_shot == "augmented":
                examples = examples.take(np.tile(np.arange(len(examples)), 2))
                learner = replace(learner, recipe=learner.recipe.replace(augmentation="rich"))
        shadow = learner.fit(examples, rng)

        unqueried = np.setdiff1d(np.arange(len(context.pool)), context.initial.rows)
        outsiders = context.pool.inputs[rng.permutation(unqueried)[: len(inputs)]]
        if len(outsiders) == 0:
            outsiders = spec.noise(len(inputs), rng)  # The first queries took the whole pool.
        inside, outside = shadow.probabilities(inputs), shadow.probabilities(outsiders)
        features = top_three(np.concatenate([inside, outside]))
        # The paper's linear two-way softmax is a logistic regression, here solved to convergence.
        classifier = LogisticRegression(alpha=L2_PENALTY * len(features), max_iter=1000)
        classifier.fit(features, np.arange(len(features)) < len(inside))
        return FittedShadow(classifier, inside)


def top_three(scores: Floats) -> Floats:
    """The largest scores, descending, with zeros where there are fewer than three."""
    return -np.sort(-np.pad(scores, ((0, 0), (0, 2))), axis=1)[:, :3]


@dataclass(frozen=True)
class FittedShadow(FittedScorer):
    classifier: Any
    training_outputs: Floats
    """The shadow's outputs on the rows that it was trained on."""

    def of_victim(self, answers: Answers) -> MembershipVerdicts:
        return self._judge(answers.scores, VICTIM_THRESHOLD)

    def of_copy(self, knowledge: Knowledge) -> MembershipVerdicts:
        return self._judge(knowledge.probabilities, COPY_THRESHOLD)

    def shortlist(self, knowledge: Knowledge, step: int, rng: np.random.Generator) -> Indices:
        return self.of_copy(knowledge).members_by_class(knowledge, step, rng)

    def _judge(self, outputs: Floats, threshold: float) -> MembershipVerdicts:
        scores = self.classifier.predict_proba(top_three(outputs))[:, 1].astype(np.float32)
        return MembershipVerdicts(scores, scores > threshold)
