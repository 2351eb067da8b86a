"""Logistic regression on a frozen public encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import nn
from torch.nn.functional import normalize

from shared.config import StrictModel
from shared.errors import InputError
from shared.learning.classical import LogisticRegression
from shared.learning.encoder_cache import DEFAULT_ENCODERS, EncoderCache, weights_digest
from shared.learning.learner import Examples, Learner, Model
from shared.learning.onnx_export import trace_to_onnx
from shared.modalities import Inputs, Modality
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.encoder import Encoder
from shared.models.runtimes.head import ENCODER_FOLDER, EncoderHead
from shared.protocols.answers import Floats

Scaling = Literal["none", "unit", "centred"]
_NEVER = -100.0
"""The logit of a class that training never met."""


class Head(StrictModel):
    kind: Literal["head"] = "head"
    encoder: str | None = None
    """A name or folder. Left out: the first of an attacker's default encoders."""
    c: PositiveFloat = 100
    scaling: Scaling = "centred"
    """Vectors as they come; of unit length; or then centred, and of unit length again."""

    def check(self, kind: str) -> None:
        if kind == "table":
            raise InputError("A head's encoder reads images or text, not tables.")

    def weights_digest(self) -> str | None:
        return self.encoder and weights_digest(self.encoder)

    def encoder_for(self, kind: Any) -> str:
        return self.encoder or DEFAULT_ENCODERS[kind][0]


class HeadLayers(nn.Module):
    """From an encoder's vectors to probabilities."""

    def __init__(self, scaling: Scaling, width: int, classes: int) -> None:
        super().__init__()
        self.scaling = scaling
        self.centre = nn.Buffer(torch.zeros(width))
        self.weight = nn.Buffer(torch.zeros(classes, width))
        self.bias = nn.Buffer(torch.full((classes,), _NEVER))

    def scaled(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors if self.scaling == "none" else normalize(normalize(vectors) - self.centre)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return (self.scaled(vectors) @ self.weight.T + self.bias).softmax(dim=1)


@dataclass(frozen=True)
class HeadModel(Model):
    task: Task
    encoder: Encoder
    layers: HeadLayers

    def probabilities(self, inputs: Inputs) -> Floats:
        vectors = torch.from_numpy(self.encoder.encode(self.task.inputs, inputs))
        return cast(Floats, self.layers(vectors).numpy())

    def save_bundle(self, folder: Path) -> None:
        self.encoder.save(folder / ENCODER_FOLDER)
        example = torch.ones(2, len(self.layers.centre))
        trace_to_onnx(self.layers, example, folder / EncoderHead.file)
        BundleRecord.seal(folder, self.task, EncoderHead(encoder_digest=self.encoder.digest))


@dataclass(frozen=True, repr=False)
class HeadLearner(Learner):
    head: Head
    encoder_name: str
    cache: EncoderCache

    def __repr__(self) -> str:
        return f"HeadLearner({self.head!r}, {weights_digest(self.encoder_name)})"

    def expect(self, spec: Modality, *row_sets: Inputs) -> None:
        self.cache.remembering(self.encoder_name, spec, *row_sets)

    def begin(self, examples: Examples, scaling: Scaling) -> tuple[HeadModel, torch.Tensor]:
        """A model that is yet to be fitted, and the examples' vectors."""
        task = examples.task
        encoder = self.cache.encoder(self.encoder_name, task.inputs)
        vectors = torch.from_numpy(encoder.encode(task.inputs, examples.inputs))
        layers = HeadLayers(scaling, vectors.shape[1], len(task.classes))
        return HeadModel(task, encoder, layers), vectors

    def fit(self, examples: Examples, rng: np.random.Generator) -> HeadModel:
        model, vectors = self.begin(examples, self.head.scaling)
        layers, labels = model.layers, examples.answers.labels[:, 0]
        if layers.scaling == "centred":
            layers.centre.copy_(normalize(vectors).mean(dim=0))
        fitted = LogisticRegression(c=self.head.c).estimator(0)
        fitted.fit(layers.scaled(vectors).numpy(), labels)
        # With two classes, scikit-learn gives the second one's logit alone.
        *first, _ = met = fitted.classes_.tolist()
        layers.bias[first] = 0
        layers.weight[met[-len(fitted.coef_) :]] = torch.tensor(fitted.coef_).float()
        layers.bias[met[-len(fitted.coef_) :]] = torch.tensor(fitted.intercept_).float()
        return model
