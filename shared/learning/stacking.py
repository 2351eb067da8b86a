"""Many quick learners at once, weighed by how well each predicts answers that it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special

from shared.learning.kernel_ridge import KernelFits, fit_kernels
from shared.learning.learner import Examples, Learner, Model
from shared.learning.targets import targets_from
from shared.learning.trees import FOLDS, TreeFits, boosted, fit_trees, forest
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.feature_maps import FeatureMap
from shared.models.runtimes.additive import Additive, probabilities_of
from shared.models.runtimes.base import in_chunks
from shared.models.runtimes.blend import logits_of
from shared.models.terms import Term
from shared.protocols.answers import Floats

MAX_ROWS = 20_000
TEMPERATURE = 4
JUDGING_TEMPERATURE = 2
LEAST_WEIGHT = 1e-3
LEAST_SHARE = 0.02
"""A member with less of the weight is left out, which can spare the copy a whole encoder."""


@dataclass(frozen=True)
class AdditiveModel(Model):
    task: Task
    terms: Sequence[Term]

    def probabilities(self, inputs: Inputs) -> Floats:
        return in_chunks(partial(probabilities_of, self.terms), inputs, Additive.chunk_rows)

    def save_bundle(self, folder: Path) -> None:
        BundleRecord.seal(folder, self.task, Additive.write(self.terms, folder))


@dataclass(frozen=True)
class Stack(Learner):
    features: tuple[FeatureMap, ...]
    """Each gets a linear and a Gaussian kernel."""
    with_trees: bool = False

    def fit(self, examples: Examples, rng: np.random.Generator) -> AdditiveModel:
        examples = examples.take(np.sort(rng.permutation(len(examples))[:MAX_ROWS]))
        task, inputs = examples.task, examples.inputs
        targets = _regression_targets(examples)
        fits: list[KernelFits | TreeFits] = [
            fit_kernels(each, inputs, targets, rng) for each in self.features
        ]
        if self.with_trees and len(examples) >= FOLDS:
            # Trees are slower, so they skip the tempered scores.
            for target in (targets[0], *targets[2:]):
                fits += [fit_trees(g, task.inputs, inputs, target, rng) for g in (boosted, forest)]
        weights = best_weights(np.concatenate([fit.held_out for fit in fits]), examples)
        shares = np.split(weights, np.cumsum([len(fit.held_out) for fit in fits])[:-1])
        terms = [
            fit.weighted(share)
            for fit, share in zip(fits, shares, strict=True)
            if share.sum() >= LEAST_SHARE * weights.sum()
        ]
        return AdditiveModel(task, terms)


def best_weights(logits: Floats, examples: Examples) -> Floats:
    """Weights for `[members, rows, classes]`, whose sum then gives the likeliest answers.

    They are drawn towards each other, so that a few rows cannot decide much.
    """
    answers, classes = examples.answers, len(examples.task.classes)
    if answers.are_labels_only or examples.look_perturbed:
        temperature, truth = 1, targets_from(answers.label_only(), classes, smoothing=0.02)
    else:
        temperature = JUDGING_TEMPERATURE
        truth = targets_from(answers, classes, temperature)
    flat = logits.reshape(len(logits), -1).astype(np.float64)

    def loss(weights: Any) -> tuple[float, Any]:
        logs = special.log_softmax((weights @ flat).reshape(truth.shape), axis=1)
        apart = weights - weights.mean()
        slope = flat @ (np.exp(logs) - truth).ravel() + 2 * apart
        return apart @ apart - (truth * logs).sum(), slope

    start, bounds = np.full(len(flat), 1 / len(flat)), [(LEAST_WEIGHT, None)] * len(flat)
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return np.asarray(temperature * found.x, np.float32)


def _regression_targets(examples: Examples) -> list[Floats]:
    """Logits, tempered scores, and labels too if the scores are suspect. All have one scale."""
    answers, classes, targets = examples.answers, len(examples.task.classes), []
    if not answers.are_labels_only:
        targets += [logits_of(targets_from(answers, classes, 1))]
        targets += [targets_from(answers, classes, TEMPERATURE) - 1 / classes]
    if answers.are_labels_only or examples.look_perturbed:
        targets += [targets_from(answers.label_only(), classes) - 1 / classes]
    return [target / max(float(target.std()), 1e-6) for target in targets]
