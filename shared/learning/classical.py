"""scikit-learn's classical models, with its own defaults wherever nothing else is said."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import replacing
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.runtimes import ScikitLearn
from shared.protocols.answers import Indices


class Classical(StrictModel, ABC):
    kind: str

    @abstractmethod
    def estimator(self, seed: int) -> Any: ...

    def check(self, kind: str) -> None:
        """Every kind of input has a form that these can read."""

    def fit(self, task: Task, inputs: Inputs, labels: Indices, rng: np.random.Generator) -> Any:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        model = make_pipeline(StandardScaler(), self.estimator(int(rng.integers(2**31))))
        try:
            model.fit(vectors := task.inputs.vectors(inputs), labels).predict_proba(vectors[:1])
        except ValueError as error:
            raise InputError(f"{self.kind} cannot learn from {len(labels)} rows: {error}") from None
        return model


class Knn(Classical):
    kind: Literal["knn"] = "knn"
    neighbours: PositiveInt = 5

    def estimator(self, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(self.neighbours, algorithm="brute")


class RandomForest(Classical):
    kind: Literal["random-forest"] = "random-forest"
    trees: PositiveInt = 100
    min_leaf: PositiveInt = 1
    """Larger leaves regularise."""

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(self.trees, min_samples_leaf=self.min_leaf, random_state=seed)


class Svm(Classical):
    kind: Literal["svm"] = "svm"
    c: PositiveFloat = 1
    """Smaller values regularise."""

    def estimator(self, seed: int) -> Any:
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC

        return CalibratedClassifierCV(SVC(C=self.c), cv=3, ensemble=False)


class LogisticRegression(Classical):
    kind: Literal["logistic-regression"] = "logistic-regression"
    c: PositiveFloat = 1

    def estimator(self, seed: int) -> Any:
        from sklearn import linear_model

        return linear_model.LogisticRegression(C=self.c, max_iter=2000)


AnyClassical = Knn | RandomForest | Svm | LogisticRegression


def save_classical(folder: Path, task: Task, estimator: Any) -> None:
    import skops.io

    with replacing(folder / ScikitLearn.file) as scratch:
        skops.io.dump(estimator, scratch)
    BundleRecord.seal(folder, task, ScikitLearn())
