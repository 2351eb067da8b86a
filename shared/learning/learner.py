"""The seam behind every victim, copy, shadow and reference model: examples in, a model out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shared.datasets.pool import Pool
from shared.files import content_key
from shared.learning.perturbation import looks_perturbed
from shared.modalities import Inputs, Modality
from shared.modalities.task import Task
from shared.protocols.answers import Answers, Floats, Indices


@dataclass(frozen=True)
class Unlabelled:
    """Rows of a pool, which is mapped from disk and may be too large to copy."""

    pool: Pool
    rows: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def inputs(self, positions: Indices) -> Inputs:
        return self.pool.inputs[self.rows[positions]]


@dataclass(frozen=True)
class Examples:
    """Inputs with an answer and a weight each. A true label is an answer without scores."""

    task: Task
    inputs: Inputs
    answers: Answers
    weights: Floats
    unlabelled: Unlabelled | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @classmethod
    def answered(cls, task: Task, inputs: Inputs, answers: Answers) -> Self:
        return cls(task, inputs, answers, np.ones(len(inputs), np.float32))

    @classmethod
    def labelled(cls, task: Task, inputs: Inputs, labels: NDArray[np.integer]) -> Self:
        return cls.answered(task, inputs, Answers.of_labels(labels))

    def take(self, rows: Indices) -> Self:
        return replace(
            self, inputs=self.inputs[rows], answers=self.answers[rows], weights=self.weights[rows]
        )

    @cached_property
    def look_perturbed(self) -> bool:
        return looks_perturbed(self.answers, len(self.task.classes))

    @property
    def key(self) -> str:
        """Depends on the content alone."""
        extra = self.unlabelled
        return content_key(
            self.task,
            self.task.inputs.fingerprints(self.inputs),
            self.answers.labels.shape[1],
            self.answers.labels,
            self.answers.scores,
            self.weights,
            extra.pool.fingerprints[extra.rows] if extra else None,
        )


class Model(ABC):
    """What a learner makes."""

    task: Task

    @abstractmethod
    def probabilities(self, inputs: Inputs) -> Floats:
        """`[rows, classes]`."""

    @abstractmethod
    def save_bundle(self, folder: Path) -> None:
        """Write a bundle that can be served."""

    def save_checkpoint(self, path: Path) -> None:
        """Write the quickest form that `checkpoints.load_checkpoint` reads back."""
        self.save_bundle(path)


class Learner(ABC):
    """A way to make a model. Its `repr` states all that affects the result, and keys caches.

    Some learners build on a supervised one, their `base`. An attack fits only the base after each
    round, and has the learner `finish` the last of those models.
    """

    @abstractmethod
    def fit(self, examples: Examples, rng: np.random.Generator) -> Model: ...

    def expect(self, spec: Modality, *row_sets: Inputs) -> None:
        """Do once, for these rows, whatever work its models would each repeat."""
        return

    @property
    def base(self) -> Learner:
        return self

    @property
    def draft(self) -> Learner:
        """A quicker form, for a model that will soon be replaced."""
        return self

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        """Do the rest of `fit`, given the model that `base` made from the same examples."""
        return model


class StagedLearner(Learner):
    """Fits its base, then does more."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> Model:
        return self.finish(self.base.fit(examples, rng), examples, rng)
