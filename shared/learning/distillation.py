"""Distillation from imputed scores, then self-training on the rows that the copy is surest of."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import special

from shared.config import StrictModel
from shared.learning.learner import Examples, Learner, Model, StagedLearner
from shared.learning.network_model import NetworkModel, head_of, network_of
from shared.learning.networks import Classifier
from shared.learning.ranking import highest
from shared.learning.recipes import FastRecipe, Schedule
from shared.learning.supervised import NetworkLearner
from shared.learning.targets import targets_from
from shared.learning.training import TrainingSet, predict, train_supervised
from shared.modalities import Inputs, Modality

LABEL_SMOOTHING = 0.3
SHARPENING = 1.4
KEPT_SHARE = 0.45
"""The share of the unlabelled rows, surest first, that self-training uses."""
MAX_CONSIDERED = 50_000
MIN_STEPS_FACTOR = 3
"""Soft targets hold more than labels do, and take longer to learn."""
DRAFT_SHARE = 0.3
"""Share of the training steps used in rounds before the last."""


class DistillationSettings(StrictModel):
    temperature: float = Field(4, ge=1, le=20)
    self_training: int = Field(1, ge=0, le=20)
    """How many times the copy labels the pool and learns from that."""
    self_training_on_labels: int = Field(4, ge=0, le=20)
    """The same without usable scores, when each further turn still gains."""


@dataclass(frozen=True)
class Distillation(Learner):
    supervised: NetworkLearner
    temperature: float
    effort: float = 1
    is_draft: bool = False

    @property
    def draft(self) -> Distillation:
        return replace(self, is_draft=True)

    def fit(self, examples: Examples, rng: np.random.Generator) -> NetworkModel:
        task, architecture = examples.task, self.supervised.architecture
        network, sets = architecture.build(task, rng), [self.training_set(examples)]
        train_supervised(network, sets, task.inputs, self.recipe, self.schedule(examples), rng)
        return NetworkModel(task, architecture, _scaled(network, self.temperature_for(examples)))

    def temperature_for(self, examples: Examples) -> float:
        return 1 if examples.answers.are_labels_only else self.temperature

    def training_set(self, examples: Examples) -> TrainingSet:
        answers, classes = examples.answers, len(examples.task.classes)
        if answers.are_labels_only:
            targets = targets_from(answers, classes, smoothing=LABEL_SMOOTHING)
        else:
            targets = targets_from(answers, classes, self.temperature)
        return TrainingSet(examples.inputs, targets, examples.weights)

    @property
    def recipe(self) -> FastRecipe:
        """Soft targets regularise, so they can take a higher rate and less augmentation."""
        recipe = self.supervised.recipe
        assert isinstance(recipe, FastRecipe)
        return recipe.replace(
            learning_rate=2 * recipe.learning_rate,
            augmentation="light" if recipe.augmentation == "standard" else recipe.augmentation,
        )

    def schedule(self, examples: Examples) -> Schedule:
        full = self.recipe.schedule(len(examples), examples.task.inputs, MIN_STEPS_FACTOR)
        steps = full.steps * self.effort
        if self.is_draft:
            steps = max(DRAFT_SHARE * steps, min(steps, self.recipe.min_steps))
        return replace(full, steps=math.ceil(steps))


@dataclass(frozen=True)
class SelfTraining(StagedLearner):
    """Goes on training a distilled network, on the answers and on its own labels together."""

    distillation: Distillation
    turns_with_scores: int
    turns_with_labels: int

    @property
    def base(self) -> Learner:
        return self.distillation

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        labels_only, distillation = examples.answers.are_labels_only, self.distillation
        turns = self.turns_with_labels if labels_only else self.turns_with_scores
        if not (turns and (unlabelled := examples.unlabelled)):
            return model
        spec, temperature = examples.task.inputs, distillation.temperature_for(examples)
        network = _scaled(copy.deepcopy(network_of(model)), 1 / temperature)
        considered = unlabelled.pool.affordable(MAX_CONSIDERED)
        inputs = unlabelled.inputs(rng.permutation(len(unlabelled))[:considered])
        answered, schedule = distillation.training_set(examples), distillation.schedule(examples)
        plain = distillation.supervised.recipe
        recipe = plain.replace(augmentation=distillation.recipe.augmentation)
        for _ in range(turns):
            logits = _logits(network, spec, inputs)
            confidence = logits.max(axis=1) - logits.mean(axis=1)
            surest = highest(confidence, math.ceil(KEPT_SHARE * len(inputs)), rng)
            sets = [answered, _self_labelled(network, spec, inputs[surest], logits[surest])]
            train_supervised(network, sets, spec, recipe, schedule, rng, "Self-training")
            # Later turns get harder views, so that the copy does more than repeat itself.
            recipe = plain
        architecture = distillation.supervised.architecture
        return NetworkModel(examples.task, architecture, _scaled(network, temperature))


def _logits(network: Classifier, spec: Modality, inputs: Inputs) -> NDArray[Any]:
    return np.asarray(np.log(predict(network, spec, inputs) + 1e-30))


def _self_labelled(
    network: Classifier, spec: Modality, inputs: Inputs, logits: NDArray[Any]
) -> TrainingSet:
    if spec.views > 1:
        logits = (logits + _logits(network, spec, spec.view(inputs, 1))) / 2
    targets = special.softmax(SHARPENING * logits, axis=1)
    return TrainingSet(inputs, targets, np.ones(len(inputs), np.float32))


@torch.no_grad()
def _scaled(network: Classifier, factor: float) -> Classifier:
    """Multiply its logits, so that a copy trained at a temperature answers like the victim."""
    for values in head_of(network).parameters():
        values.mul_(factor)
    return network
