"""Models as their owners make them, outside the product: each as a learner and as a bundle."""

from dataclasses import dataclass

import numpy as np
import onnx
import skl2onnx
import torch
from skl2onnx.common.data_types import StringTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch.nn.functional import normalize

import mexmi_lab
from benchmarks.real_victims import E5, RESNET
from shared.learning.heads import HeadLayers, HeadModel
from shared.learning.learner import Learner


@dataclass
class Fitted:
    estimator: object
    features: object
    classes: int

    def probabilities(self, inputs):
        found = np.zeros((len(inputs), self.classes), np.float32)
        found[:, self.estimator.classes_] = self.estimator.predict_proba(self.features(inputs))
        return found


class Owned(Learner):
    data, kind, rows, unseen = "adult", "table", 3000, 4000

    def __repr__(self):
        return type(self).__name__

    def features(self, inputs):
        return np.nan_to_num(inputs, nan=-1) if self.kind == "table" else inputs

    def fit(self, examples, rng):
        estimator = self.estimator(int(rng.integers(2**31)))
        estimator.fit(self.features(examples.inputs), examples.answers.labels[:, 0])
        return Fitted(estimator, self.features, len(examples.task.classes))

    def save(self, model, task, unseen, folder):
        onnx.save(self.exported(model.estimator), file := folder.with_suffix(".onnx"))
        mexmi_lab.import_model(file, folder, data=unseen, classes=task.classes)


class Forest(Owned):
    def estimator(self, seed):
        return RandomForestClassifier(50, random_state=seed)

    def exported(self, estimator):
        return skl2onnx.to_onnx(estimator, np.zeros((1, estimator.n_features_in_), np.float32))


class XGBoost(Owned):
    def estimator(self, seed):
        from xgboost import XGBClassifier

        return XGBClassifier(n_jobs=1)

    def exported(self, estimator):
        from onnxmltools.convert import convert_xgboost
        from onnxmltools.convert.common.data_types import FloatTensorType

        rows = FloatTensorType([None, estimator.n_features_in_])
        return convert_xgboost(estimator, initial_types=[("rows", rows)])


class Words(Owned):
    data, kind = "banking77", "text"

    def estimator(self, seed):
        return make_pipeline(TfidfVectorizer(), LogisticRegression(alpha=0.05, max_iter=500))

    def exported(self, estimator):
        texts, plain = [("text", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
        return skl2onnx.to_onnx(estimator, initial_types=texts, options=plain)


class _CentredFirst(HeadLayers):
    def scaled(self, vectors):
        return normalize(vectors - self.centre)


class TextHead(Owned):
    """Its scaling is none of those that the audit's search can choose."""

    data, kind, rows, unseen, encoder_name = "banking77", "text", 5000, 5000, E5
    encoder = None

    def fit(self, examples, rng):
        task, labels = examples.task, examples.answers.labels[:, 0]
        vectors = torch.tensor(self.encoder.encode(task.inputs, examples.inputs))
        layers = _CentredFirst("centred", vectors.shape[1], len(task.classes))
        layers.centre.copy_(vectors.mean(dim=0))
        head = LogisticRegression(alpha=0.01, max_iter=500).fit(
            layers.scaled(vectors).numpy(), labels
        )
        layers.weight[head.classes_] = torch.tensor(head.coef_).float()
        layers.bias[head.classes_] = torch.tensor(head.intercept_).float()
        return HeadModel(task, self.encoder, layers)

    def save(self, model, task, unseen, folder):
        model.save_bundle(folder)


class PhotoHead(TextHead):
    data, kind, rows, unseen, encoder_name = "flowers", "image", 1200, 2470, RESNET


OWNED = {
    "forest": Forest,
    "xgboost": XGBoost,
    "tf-idf": Words,
    "e5-head": TextHead,
    "flowers-head": PhotoHead,
}
