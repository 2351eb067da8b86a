"""Reading saved models back, whichever learner made them."""

from pathlib import Path

import torch

from shared.learning.learner import Model
from shared.learning.network_model import SUFFIX, NetworkModel
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import WEIGHTS_FILE, Bundle, copy_bundle
from shared.protocols.answers import Floats


class BundledModel(Model):
    def __init__(self, folder: Path) -> None:
        self._bundle = Bundle(folder, torch.get_num_threads())
        self.task = self._bundle.task

    def probabilities(self, inputs: Inputs) -> Floats:
        return self._bundle.probabilities(inputs)

    def save_bundle(self, folder: Path) -> None:
        copy_bundle(self._bundle.folder, folder)


def load_checkpoint(path: Path, task: Task) -> Model:
    """`path` was given to `save_checkpoint` or `save_bundle`. A network keeps its gradients."""
    for weights in (path.with_suffix(SUFFIX), path / WEIGHTS_FILE):
        if weights.exists():
            return NetworkModel.load(weights, task)
    return BundledModel(path)
