"""Noticing that an API perturbs its scores."""

import numpy as np
from scipy import special

from shared.protocols.answers import Answers

ROWS_A_CLASS_TO_JUDGE = 40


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
