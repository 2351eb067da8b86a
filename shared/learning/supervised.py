"""Plain supervised learning, and the learner that a setting's `network` and `recipe` describe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from shared.config import expand_kind
from shared.files import file_digest
from shared.learning.classical import AnyClassical, Classical
from shared.learning.learner import Examples, Learner
from shared.learning.network_model import NetworkModel, borrow_early_layers
from shared.learning.networks import AnyArchitecture, Network, default_network
from shared.learning.recipes import Recipe
from shared.learning.targets import targets_from
from shared.learning.training import TrainingSet, train_supervised
from shared.modalities import Modality

ModelKind = Annotated[
    AnyArchitecture | AnyClassical,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]


@dataclass(frozen=True)
class NetworkLearner(Learner):
    architecture: Network
    recipe: Recipe
    donor: Path | None = None
    """Weights that the early layers start from."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> NetworkModel:
        task, spec = examples.task, examples.task.inputs
        network = self.architecture.build(task, rng)
        if self.donor:
            borrow_early_layers(network, self.donor)
        schedule = self.recipe.schedule(len(examples), spec)
        train_supervised(network, [training_set(examples)], spec, self.recipe, schedule, rng)
        return NetworkModel(task, self.architecture, network)

    def __repr__(self) -> str:
        start = self.architecture.weights_digest(), self.donor and file_digest(self.donor)
        return f"NetworkLearner({self.architecture!r}, {self.recipe!r}, {start})"


def training_set(examples: Examples) -> TrainingSet:
    targets = targets_from(examples.answers, len(examples.task.classes))
    return TrainingSet(examples.inputs, targets, examples.weights)


def learner_for(kind: ModelKind | None, recipe: Recipe, inputs: Modality) -> Learner:
    """With no `kind`, the default network for these inputs."""
    if isinstance(kind, Classical):
        return kind
    return NetworkLearner(kind or default_network(inputs), recipe)
