"""A trained network as a model. It alone has gradients."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import nn

from shared.errors import InputError
from shared.files import write_bytes
from shared.learning.learner import Model
from shared.learning.networks import NETWORKS, Classifier, Network
from shared.learning.networks.ensemble import MeanOfNetworks
from shared.learning.onnx_export import trace_to_onnx
from shared.learning.training import predict
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import WEIGHTS_FILE, BundleRecord
from shared.models.runtimes import Native
from shared.protocols.answers import Floats

SUFFIX = ".safetensors"


@dataclass
class NetworkModel(Model):
    task: Task
    architecture: Network
    network: nn.Module
    """Maps encoded inputs to logits: one network of that architecture, or the mean of several."""

    @classmethod
    def load(cls, path: Path, task: Task) -> Self:
        architecture, weights = _read(path)
        members = {name.split(".")[1] for name in weights if name.startswith("members.")}
        networks = [
            architecture.build(task, np.random.default_rng(0)) for _ in range(len(members) or 1)
        ]
        network = MeanOfNetworks(networks) if members else networks[0]
        network.load_state_dict(weights)
        return cls(task, architecture, network.eval())

    def probabilities(self, inputs: Inputs) -> Floats:
        return predict(self.network, self.task.inputs, inputs)

    def features(self, inputs: Inputs) -> Floats:
        """What its last layer reads."""
        found: list[Floats] = []
        with head_of(self.network).register_forward_pre_hook(
            lambda _, read: found.append(read[0].flatten(1).float().cpu().numpy())
        ):
            self.probabilities(inputs)
        return np.concatenate(found)

    def save_checkpoint(self, path: Path) -> None:
        self._save_weights(path.with_suffix(SUFFIX))

    def save_bundle(self, folder: Path) -> None:
        self._save_weights(folder / WEIGHTS_FILE)
        served = nn.Sequential(copy.deepcopy(self.network), nn.Softmax(dim=1))
        served.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        spec = self.task.inputs
        example = torch.tensor(spec.encode(spec.noise(2, np.random.default_rng(0))))
        trace_to_onnx(served, example, folder / Native.file)
        BundleRecord.seal(folder, self.task, Native())

    def _save_weights(self, path: Path) -> None:
        weights = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        notes = {"network": self.architecture.model_dump_json()}
        write_bytes(path, safetensors.torch.save(weights, notes))


def head_of(network: nn.Module) -> nn.Linear | nn.Conv2d:
    """Some pretrained networks classify with a convolution."""
    *_, head = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    return head


def network_of(model: Model) -> Classifier:
    """For methods that need gradients, which settings allow only with a network."""
    if not (isinstance(model, NetworkModel) and isinstance(model.network, Classifier)):
        raise InputError("This method needs gradients, so its model must be a single network.")
    return model.network


def borrow_early_layers(network: Classifier, donor: Path) -> None:
    """Take the embedding and the first three fifths of the blocks from the weights in `donor`."""
    blocks = [name for name, block in network.body.named_children() if block.state_dict()]
    early = ("embedding.", *(f"body.{name}." for name in blocks[: len(blocks) * 3 // 5]))
    weights, own = _read(donor)[1], network.state_dict()
    for name in (name for name in own if name.startswith(early)):
        if name not in weights or weights[name].shape != own[name].shape:
            raise InputError(f"The donor {donor} has another architecture than the copy.")
        own[name].copy_(weights[name])


def _read(path: Path) -> tuple[Network, dict[str, torch.Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata() or {}
        architecture = NETWORKS.validate_json(notes.get("network", ""))
        return architecture, safetensors.torch.load_file(path)
    except safetensors.SafetensorError, ValidationError:
        raise InputError(f"{path} is damaged, or is not a network that we saved.") from None
