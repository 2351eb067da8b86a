"""Noticing that an API perturbs its scores, and finding out whether they still help."""

from dataclasses import replace

import numpy as np
from scipy import special

from shared.learning.training_job import CheckpointCache, TrainingJob
from shared.protocols.answers import Answers
from shared.randomness import stream

ROWS_A_CLASS_TO_JUDGE = 40
VALIDATION_SHARE = 0.15


def looks_perturbed(answers: Answers, classes: int) -> bool:
    """A real model is sometimes sure, and its second choice depends on its first."""
    if answers.are_labels_only:
        return False
    if np.quantile(answers.scores[:, 0], 0.99) < 0.98:
        return True
    if answers.labels.shape[1] < 2 or classes < 3 or len(answers) < ROWS_A_CLASS_TO_JUDGE * classes:
        return False
    first, second = answers.labels[:, :2].T
    rivals = np.zeros((classes, classes))
    np.add.at(rivals, (first, second), 1)
    expected = rivals.sum(axis=1, keepdims=True) / (classes - 1) * (1 - np.eye(classes))
    cells = expected > 0
    surprise = (np.square(rivals - expected)[cells] / expected[cells]).sum()
    return bool(special.chdtrc(cells.sum(), surprise) > 1e-6)


def scores_help(job: TrainingJob, cache: CheckpointCache) -> bool:
    """Whether a draft agrees with more held-out labels if it learns from the scores too."""
    examples = job.examples
    if (count := int(VALIDATION_SHARE * len(examples))) == 0:
        return False
    order = stream(job.seed, "adapt").permutation(len(examples))
    validation, rest = map(examples.take, np.split(order, [count]))

    def agreement(answers: Answers) -> float:
        draft = replace(job, learner=job.learner.draft, examples=replace(rest, answers=answers))
        found = cache.model(draft).probabilities(validation.inputs)
        return float((found.argmax(axis=1) == validation.answers.labels[:, 0]).mean())

    return agreement(rest.answers) > agreement(rest.answers.label_only())
