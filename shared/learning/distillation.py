"""Our attacker's way of learning: read more from each answer, then teach itself on the pool."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import special, stats
from torch import nn

from attacker_client.client.oracle import Answered
from shared.config import StrictModel
from shared.datasets.pool import Pool
from shared.learning.networks import Classifier, Network
from shared.learning.ranking import highest
from shared.learning.recipes import FastRecipe, Recipe
from shared.learning.targets import decimals_of, imputed
from shared.learning.training import Examples, fit, predict, train, weighted_cross_entropy
from shared.modalities import Inputs
from shared.protocols.answers import Answers

LABEL_SMOOTHING = 0.3
SHARPENING = 1.4
KEPT_SHARE = 0.45
"""Of the pool, the share that the copy is surest of and so teaches itself on."""
MAX_CONSIDERED = 50_000
MIN_STEPS_FACTOR = 3
"""Soft targets hold more than labels do, and take longer to learn."""
QUICK_SHARE = 0.3
"""Of the steps, what a copy gets that is not the last."""
VALIDATION_SHARE = 0.15
ROWS_A_CLASS_TO_JUDGE = 40


class Distillation(StrictModel):
    temperature: float = Field(4, ge=1, le=20)
    self_training: int = Field(1, ge=0, le=20)
    """How many times the copy labels the pool and learns from that."""
    self_training_on_labels: int = Field(4, ge=0, le=20)
    """The same without usable scores, when each further turn still gains."""


@dataclass(frozen=True)
class Student:
    settings: Distillation
    pool: Pool
    network: Network
    recipe: Recipe
    effort: float
    trusts_scores: bool = True

    def first(self, held: Answered, rng: np.random.Generator, quick: bool = False) -> Classifier:
        """A copy that has learned from the answers alone."""
        network, recipe = self.network.build(self.pool.task, rng), self._recipe(held, quick)
        fit(network, self._examples(held), self.pool.task.inputs, recipe, rng)
        return _scaled(network, self._temperature(held))

    def final(self, first: Classifier, held: Answered, rng: np.random.Generator) -> Classifier:
        spec, recipe, settings = self.pool.task.inputs, self._recipe(held), self.settings
        network = _scaled(copy.deepcopy(first), 1 / self._temperature(held))
        rows = rng.permutation(np.setdiff1d(np.arange(len(self.pool)), held.rows))[:MAX_CONSIDERED]
        half, kept = recipe.batch_size // 2, math.ceil(KEPT_SHARE * len(rows))
        paid = self._examples(held).batches(spec, half, rng)
        recipe = recipe.replace(learning_rate=recipe.learning_rate / 2)
        turns = (
            settings.self_training if self._reads_scores(held) else settings.self_training_on_labels
        )
        for _ in range(turns if len(rows) else 0):
            surest = rows[highest(self._sureness(network, self.pool.inputs[rows]), kept, rng)]
            free = self._self_labelled(network, self.pool.inputs[surest]).batches(spec, half, rng)

            def objective(
                network: Classifier, done: float, free: Any = free, recipe: Recipe = recipe
            ) -> torch.Tensor:
                encoded, targets, weights = map(torch.cat, zip(next(paid), next(free), strict=True))
                logits = network(spec.augment(encoded, recipe.augmentation, rng))
                return weighted_cross_entropy(logits, targets, weights)

            train(network, objective, recipe.min_steps, spec, recipe, "Teaching itself")
            # Later turns get harder views, so that the copy does more than repeat itself.
            recipe = recipe.replace(augmentation=self.recipe.augmentation)
        return _scaled(network, self._temperature(held))

    def adapted_to(
        self, held: Answered, rng: np.random.Generator, quick: bool = False
    ) -> "Student":
        """If the scores look perturbed, try going without them, and keep what validates better."""
        trusting, wary = (replace(self, trusts_scores=trusts) for trusts in (True, False))
        if not looks_perturbed(held.answers, len(self.pool.task.classes)):
            return trusting
        if quick or (count := int(VALIDATION_SHARE * len(held))) == 0:
            return wary
        validation, rest = (
            Answered(held.inputs[rows], rows, held.answers[rows])
            for rows in np.split(rng.permutation(len(held)), [count])
        )

        def agreement(student: Student) -> float:
            network = student.first(rest, rng, quick=True)
            says = predict(network, self.pool.task.inputs, validation.inputs).argmax(axis=1)
            return float((says == validation.answers.labels[:, 0]).mean())

        return max([wary, trusting], key=agreement)

    def _reads_scores(self, held: Answered) -> bool:
        return self.trusts_scores and not held.answers.are_labels_only

    def _temperature(self, held: Answered) -> float:
        return self.settings.temperature if self._reads_scores(held) else 1

    def _examples(self, held: Answered) -> Examples:
        classes, answers = len(self.pool.task.classes), held.answers
        if self._reads_scores(held):
            targets = imputed(answers, classes, decimals_of(answers)) ** (
                1 / self.settings.temperature
            )
        else:
            targets = (
                answers.label_only().dense(classes) * (1 - LABEL_SMOOTHING)
                + LABEL_SMOOTHING / classes
            )
        return Examples(
            held.inputs,
            targets / targets.sum(axis=1, keepdims=True),
            np.ones(len(held), np.float32),
        )

    def _recipe(self, held: Answered, quick: bool = False) -> FastRecipe:
        """Soft targets regularise, so they can take a higher rate and less augmentation."""
        recipe = self.recipe
        assert isinstance(recipe, FastRecipe)
        usual = recipe.steps(len(held), self.pool.task.inputs)
        steps = max(usual, MIN_STEPS_FACTOR * recipe.min_steps) * self.effort
        if quick:
            steps = max(QUICK_SHARE * steps, min(steps, recipe.min_steps))
        return recipe.replace(
            epochs=1,
            min_steps=math.ceil(steps),
            learning_rate=2 * recipe.learning_rate,
            augmentation="light" if recipe.augmentation == "standard" else recipe.augmentation,
        )

    def _logits(self, network: Classifier, inputs: Inputs) -> NDArray[Any]:
        return np.asarray(np.log(predict(network, self.pool.task.inputs, inputs) + 1e-30))

    def _sureness(self, network: Classifier, inputs: Inputs) -> NDArray[Any]:
        logits = self._logits(network, inputs)
        return np.asarray(logits.max(axis=1) - logits.mean(axis=1))

    def _self_labelled(self, network: Classifier, inputs: Inputs) -> Examples:
        spec = self.pool.task.inputs
        views = [self._logits(network, spec.view(inputs, n)) for n in range(min(spec.views, 2))]
        targets = special.softmax(SHARPENING * np.mean(views, axis=0), axis=1)
        return Examples(inputs, targets, np.ones(len(inputs), np.float32))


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
    return bool(stats.chi2.sf(surprise, cells.sum()) > 1e-6)


@torch.no_grad()
def _scaled(network: Classifier, factor: float) -> Classifier:
    """Multiply its logits, so that a copy trained at a temperature answers like the victim."""
    *_, head = (layer for layer in network.modules() if isinstance(layer, nn.Linear))
    for values in head.parameters():
        values.mul_(factor)
    return network
