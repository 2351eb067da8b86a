"""What every architecture provides."""

from abc import ABC, abstractmethod
from typing import ClassVar, cast

import numpy as np
import torch
from torch import nn

from shared.config import StrictModel
from shared.errors import InputError
from shared.learning.hardware import device
from shared.modalities import Modality
from shared.modalities.task import Task


class Classifier(nn.Module):
    """Maps encoded inputs to logits, in two steps.

    `embedding` ends in a continuous space, where inputs of any kind can be mixed or perturbed.
    """

    def __init__(self, embedding: nn.Module, body: nn.Sequential) -> None:
        super().__init__()
        self.embedding = embedding
        self.body = body

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.body(self.embedding(encoded)))


class Architecture[Spec: Modality](StrictModel, ABC):
    kind: str

    reads: ClassVar[str]

    @abstractmethod
    def layers(self, inputs: Spec, classes: int) -> Classifier: ...

    def weights_digest(self) -> str | None:
        """Of the pretrained weights that it starts from, which its name does not fix."""
        return None

    def check(self, kind: str) -> None:
        if kind != self.reads:
            raise InputError(f"Network '{self.kind}' reads {self.reads} inputs, not {kind}.")

    def build(self, task: Task, rng: np.random.Generator) -> Classifier:
        self.check(task.inputs.kind)
        with torch.random.fork_rng(devices=[]):  # Layers are made on the processor.
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            network = self.layers(cast(Spec, task.inputs), len(task.classes))
        network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network
