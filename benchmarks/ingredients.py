"""mexmi-plus's way of learning with one ingredient left out, on the same answers."""

from dataclasses import replace

import numpy as np

from shared.learning.distillation import Distillation, Student
from shared.learning.networks import default_network
from shared.learning.recipes import FastRecipe


class _Unimputed(Student):
    def _examples(self, held):
        shown = held.answers.dense(len(self.pool.task.classes)) ** (1 / self.settings.temperature)
        return replace(super()._examples(held), targets=shown / shown.sum(axis=1, keepdims=True))


class _FullyAugmented(Student):
    def _recipe(self, held, quick=False):
        return super()._recipe(held, quick).replace(augmentation="standard")


VARIANTS = {
    "all": (Student, {}, {}),
    "no imputation": (_Unimputed, {}, {}),
    "temperature 1": (Student, {"temperature": 1}, {}),
    "standard augmentation": (_FullyAugmented, {}, {}),
    "the usual rate": (Student, {}, {"learning_rate": FastRecipe().learning_rate / 2}),
}


def copy_from(variant, pool, held, seed):
    """Before self-training."""
    kind, settings, recipe = VARIANTS[variant]
    network = default_network(pool.task.inputs)
    student = kind(Distillation(**settings), pool, network, FastRecipe(**recipe), 1)
    return student.first(held, np.random.default_rng(seed))
