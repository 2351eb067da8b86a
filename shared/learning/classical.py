"""scikit-learn's classical models, with its own defaults wherever nothing else is said."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from shared.config import StrictModel, is_unset
from shared.errors import InputError
from shared.files import replacing
from shared.learning.learner import Examples, Learner, Model
from shared.learning.targets import targets_from
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.runtimes import ScikitLearn
from shared.models.runtimes.base import in_chunks
from shared.models.runtimes.classical import predictor
from shared.protocols.answers import Floats, Indices


class TooFewRows(InputError):
    pass


@dataclass
class ClassicalModel(Model):
    task: Task
    estimator: Any

    def probabilities(self, inputs: Inputs) -> Floats:
        return in_chunks(predictor(self.estimator, self.task), inputs, ScikitLearn.chunk_rows)

    def save_bundle(self, folder: Path) -> None:
        import skops.io

        with replacing(folder / ScikitLearn.file) as scratch:
            skops.io.dump(self.estimator, scratch)
        BundleRecord.seal(folder, self.task, ScikitLearn())


class Classical(StrictModel, Learner):
    kind: str

    takes_weights: ClassVar[bool] = True

    @abstractmethod
    def estimator(self, seed: int) -> Any: ...

    def check(self, kind: str) -> None:
        """Every kind of input has a form that these can read."""

    def weights_digest(self) -> None:
        """None of these is pretrained."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> ClassicalModel:
        from sklearn.pipeline import make_pipeline

        estimator = self.estimator(int(rng.integers(2**31)))
        rows, labels, weights = self._weighted_labels(examples)
        try:
            first_step, features = self._features(examples)
            estimator.fit(features[rows], labels, **weights).predict_proba(features[:1])
        except ValueError as error:
            raise TooFewRows(
                f"{self.kind} cannot learn from {len(examples)} rows: {error}"
            ) from None
        return ClassicalModel(examples.task, make_pipeline(first_step, estimator))

    def _features(self, examples: Examples) -> tuple[Any, Any]:
        """The fitted step that comes before the estimator, and what it makes of the examples."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        return scaler, scaler.fit_transform(examples.task.inputs.vectors(examples.inputs))

    def _weighted_labels(self, examples: Examples) -> tuple[Indices, Indices, dict[str, Floats]]:
        """A classifier takes one label a row, so a row is repeated for each class with a score."""
        answers = examples.answers if self.takes_weights else examples.answers.label_only()
        targets = targets_from(answers, len(examples.task.classes))
        rows, labels = np.nonzero(targets)
        weights = targets[rows, labels] * examples.weights[rows]
        is_weighted = self.takes_weights and (weights != 1).any()
        return rows, labels, {"sample_weight": weights} if is_weighted else {}


class Knn(Classical):
    kind: Literal["knn"] = "knn"
    neighbours: PositiveInt = 5

    takes_weights: ClassVar[bool] = False

    def estimator(self, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(self.neighbours, algorithm="brute")


class RandomForest(Classical):
    kind: Literal["random-forest"] = "random-forest"
    trees: PositiveInt = 100
    min_leaf: PositiveInt = 1
    """Larger leaves regularise."""
    depth: PositiveInt | None = Field(None, exclude_if=is_unset)

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(
            self.trees, max_depth=self.depth, min_samples_leaf=self.min_leaf, random_state=seed
        )


class BoostedTrees(Classical):
    """Its defaults are close to XGBoost's."""

    kind: Literal["boosted-trees"] = "boosted-trees"
    rounds: PositiveInt = 100
    depth: PositiveInt = 6
    leaves: int = Field(256, ge=2)
    rate: PositiveFloat = 0.3
    min_leaf: PositiveInt = 5
    l2: NonNegativeFloat = 1

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(
            max_iter=self.rounds,
            max_depth=self.depth,
            max_leaf_nodes=self.leaves,
            learning_rate=self.rate,
            min_samples_leaf=self.min_leaf,
            l2_regularization=self.l2,
            early_stopping=False,
            random_state=seed,
        )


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

        return linear_model.LogisticRegression(alpha=1 / self.c, max_iter=2000)


class TfIdf(Classical):
    """Logistic regression on the TF-IDF of words."""

    kind: Literal["tf-idf"] = "tf-idf"
    c: PositiveFloat = 10
    ngrams: int = Field(1, ge=1, le=3)

    def check(self, kind: str) -> None:
        if kind != "text":
            raise InputError(f"tf-idf reads text, not {kind} inputs.")

    def estimator(self, seed: int) -> Any:
        return LogisticRegression(c=self.c).estimator(seed)

    def _features(self, examples: Examples) -> tuple[Any, Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        counter = TfidfVectorizer(ngram_range=(1, self.ngrams), dtype=np.float32)
        return counter, counter.fit_transform(examples.inputs)


AnyClassical = Knn | RandomForest | BoostedTrees | Svm | LogisticRegression | TfIdf
