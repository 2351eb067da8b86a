"""A scikit-learn model, stored with skops: nothing is unpickled, and no arithmetic changes."""

from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.models.skops_files import load_skops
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
        return predictor(load_skops((folder / self.file).read_bytes(), _TRUSTED), task)


def predictor(estimator: Any, task: Task) -> Predict:
    def predict(inputs: Inputs) -> Floats:
        # A class that training never met has no column of its own.
        probabilities = np.zeros((len(inputs), len(task.classes)), np.float32)
        rows = inputs if hasattr(estimator[0], "vocabulary_") else task.inputs.vectors(inputs)
        probabilities[:, estimator.classes_] = estimator.predict_proba(rows)
        return probabilities

    return predict
