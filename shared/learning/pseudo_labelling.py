"""Semi-supervised learning for models without gradients."""

from dataclasses import dataclass

import numpy as np

from shared.learning.learner import Examples, Learner, Model, StagedLearner
from shared.protocols.answers import Answers


@dataclass(frozen=True)
class PseudoLabelling(StagedLearner):
    """Fits again, on the examples and as many unlabelled rows that the first model has labelled."""

    supervised: Learner

    @property
    def base(self) -> Learner:
        return self.supervised

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        if not examples.unlabelled:
            return model
        extra = examples.unlabelled.inputs(
            rng.permutation(len(examples.unlabelled))[: len(examples)]
        )
        guesses = Answers.of_labels(model.probabilities(extra).argmax(axis=1))
        both = Examples(
            examples.task,
            np.concatenate([examples.inputs, extra]),
            Answers.join([examples.answers, guesses]),
            np.concatenate([examples.weights, np.ones(len(extra), np.float32)]),
        )
        return self.supervised.fit(both, rng)
