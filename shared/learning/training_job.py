"""Training a victim or a reference model, once: the result is kept by content."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from shared.config import expand_kind
from shared.files import content_key
from shared.learning.checkpoints import save_bundle
from shared.learning.classical import AnyClassical, Classical, save_classical
from shared.learning.networks import AnyArchitecture
from shared.learning.recipes import Recipe
from shared.learning.training import Examples, fit
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.protocols.answers import Indices
from shared.randomness import stream

Learner = Annotated[
    AnyArchitecture | AnyClassical,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    learner: Learner
    recipe: Recipe
    inputs: Inputs
    labels: Indices
    seed: int
    purpose: str

    @cached_property
    def key(self) -> str:
        rows = self.task.inputs.fingerprints(self.inputs), self.labels
        return content_key(self.task, self.learner, self.recipe, *rows, self.seed, self.purpose)

    def bundle_in(self, cache: Path) -> Path:
        folder, task, learner = cache / self.key, self.task, self.learner
        if BundleRecord.exists(folder):
            return folder
        rng = stream(self.seed, self.purpose)
        if isinstance(learner, Classical):
            save_classical(folder, task, learner.fit(task, self.inputs, self.labels, rng))
            return folder
        examples = Examples.labelled(self.inputs, self.labels, len(task.classes))
        network = learner.build(task, rng)
        fit(network, examples, task.inputs, self.recipe, rng, f"Training the {self.purpose}")
        save_bundle(folder, task, learner, network)
        return folder
