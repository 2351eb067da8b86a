"""mexmi-plus's way of learning with one ingredient left out, on the same answers."""

from dataclasses import replace

import numpy as np

from shared.learning.distillation import Distillation
from shared.learning.networks import default_network
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner


class _Unimputed(Distillation):
    def training_set(self, examples):
        shown = examples.answers.dense(len(examples.task.classes)) ** (1 / self.temperature)
        targets = shown / shown.sum(axis=1, keepdims=True)
        return replace(super().training_set(examples), targets=targets)


class _FullyAugmented(Distillation):
    @property
    def recipe(self):
        return super().recipe.replace(augmentation="standard")


VARIANTS = {
    "all": (Distillation, 4, {}),
    "no imputation": (_Unimputed, 4, {}),
    "temperature 1": (Distillation, 1, {}),
    "standard augmentation": (_FullyAugmented, 4, {}),
    "the usual rate": (Distillation, 4, {"learning_rate": FastRecipe().learning_rate / 2}),
}


def copy_from(variant, examples, seed):
    """Before self-training."""
    kind, temperature, recipe = VARIANTS[variant]
    supervised = NetworkLearner(default_network(examples.task.inputs), FastRecipe(**recipe))
    return kind(supervised, temperature).fit(examples, np.random.default_rng(seed))
