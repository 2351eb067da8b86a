"""Boosted trees and random forests, as regressions on logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shared.modalities import Inputs, Modality
from shared.models.terms import TreeTerm
from shared.protocols.answers import Floats

FOLDS = 5
BOOSTING_ROUNDS = 120
BOOSTING_RATE = 0.1
FOREST_TREES = 20

Grow = Callable[[Floats, Floats, np.random.RandomState], tuple[list[Any], float]]
"""From vectors and targets to trees, and the weight of each."""


@dataclass(frozen=True)
class TreeFits:
    term: TreeTerm
    """The mean of the folds' models."""
    held_out: Floats

    def weighted(self, weights: Floats) -> TreeTerm:
        return replace(self.term, values=self.term.values * weights.item())


def fit_trees(
    grow: Grow, spec: Modality, inputs: Inputs, target: Floats, rng: np.random.Generator
) -> TreeFits:
    vectors, state = spec.vectors(inputs), np.random.RandomState(rng.integers(2**32))
    fold_of, held_out, trees = rng.permutation(len(inputs)) % FOLDS, np.zeros_like(target), []
    for fold in range(FOLDS):
        left_out = fold_of == fold
        grown, weight = grow(vectors[~left_out], target[~left_out], state)
        held_out[left_out] = TreeTerm.of_fitted(grown, weight, spec=spec).logits(inputs[left_out])
        trees += grown
    return TreeFits(TreeTerm.of_fitted(trees, weight / FOLDS, spec=spec), held_out[None])


def boosted(
    vectors: Floats, target: Floats, state: np.random.RandomState
) -> tuple[list[Any], float]:
    """Each tree fits all classes at once, which scikit-learn's own boosting cannot do."""
    residual, trees = target.astype(np.float64), []
    for _ in range(BOOSTING_ROUNDS):
        trees.append(_tree(vectors, residual, state.random(len(vectors)) < 0.7, 4, state))
        residual = residual - BOOSTING_RATE * trees[-1].predict(vectors).reshape(residual.shape)
    return trees, BOOSTING_RATE


def forest(
    vectors: Floats, target: Floats, state: np.random.RandomState
) -> tuple[list[Any], float]:
    draws = (state.poisson(1, len(vectors)) for _ in range(FOREST_TREES))
    return [_tree(vectors, target, counts, 24, state) for counts in draws], 1 / FOREST_TREES


def _tree(
    vectors: Floats, target: Any, counts: Any, depth: int, state: np.random.RandomState
) -> Any:
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    weights = counts.astype(np.float64) if counts.any() else None
    tree = DecisionTreeRegressor(max_depth=depth, max_features=0.3, random_state=state)
    # Checking the same arrays for every tree would take longer than growing it.
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return tree.fit(vectors, target, weights, check_input=False).tree_
