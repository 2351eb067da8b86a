"""A scikit-learn model, stored with skops: nothing is unpickled, and no arithmetic changes."""

import warnings
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.protocols.answers import Floats

# What our models hold beyond the types that skops trusts by itself.
_TRUSTED = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]


class ScikitLearn(BaseRuntime):
    kind: Literal["scikit-learn"] = "scikit-learn"

    file: ClassVar[str] = "model.skops"
    chunk_rows: ClassVar[int] = 4096

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        import skops.io
        from sklearn.exceptions import InconsistentVersionWarning

        # The tests check that an earlier release's bundles answer as they did.
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            return predictor(skops.io.load(folder / self.file, trusted=_TRUSTED), task)


def predictor(estimator: Any, task: Task) -> Predict:
    def predict(inputs: Inputs) -> Floats:
        # A class that training never met has no column of its own.
        probabilities = np.zeros((len(inputs), len(task.classes)), np.float32)
        rows = inputs if hasattr(estimator[0], "vocabulary_") else task.inputs.vectors(inputs)
        probabilities[:, estimator.classes_] = estimator.predict_proba(rows)
        return probabilities

    return predict
