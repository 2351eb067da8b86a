"""Trained networks on disk: as weights to load again, and as bundles to serve."""

import copy
import logging
import warnings
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import nn

from shared.errors import InputError
from shared.files import write_bytes
from shared.learning.networks import NETWORKS, Classifier, Network
from shared.learning.networks.ensemble import Ensemble
from shared.modalities.task import Task
from shared.models.bundle import WEIGHTS_FILE, BundleRecord
from shared.models.runtimes import Native

Module = TypeVar("Module", bound=nn.Module)


def save_weights(path: Path, architecture: Network, network: nn.Module) -> None:
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    write_bytes(path, safetensors.torch.save(weights, {"network": architecture.model_dump_json()}))


def load_weights(path: Path, task: Task) -> Classifier:
    architecture, weights = _read(path)
    return _with_weights(architecture.build(task, np.random.default_rng(0)), weights)


def load_bundled(folder: Path, task: Task) -> nn.Module:
    """A bundle's network, which may be an ensemble."""
    architecture, weights = _read(folder / WEIGHTS_FILE)
    members = {name.split(".")[1] for name in weights if name.startswith("members.")}
    networks = [
        architecture.build(task, np.random.default_rng(0)) for _ in range(len(members) or 1)
    ]
    return _with_weights(Ensemble(networks) if members else networks[0], weights)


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
            architecture = NETWORKS.validate_json((file.metadata() or {}).get("network", ""))
        return architecture, safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, ValidationError):
        raise InputError(f"{path} is damaged, or is not a network that we saved.") from None


def _with_weights(network: Module, weights: dict[str, torch.Tensor]) -> Module:
    network.load_state_dict(weights)
    return network.eval()


def save_bundle(folder: Path, task: Task, architecture: Network, network: nn.Module) -> None:
    save_weights(folder / WEIGHTS_FILE, architecture, network)
    served = nn.Sequential(copy.deepcopy(network), nn.Softmax(dim=1))
    served.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    example = torch.tensor(task.inputs.encode(task.inputs.noise(2, np.random.default_rng(0))))
    export_onnx(served, {"inputs": example}, {0: "rows"}, folder / Native.file)
    BundleRecord.seal(folder, task, Native())


def export_onnx(
    network: nn.Module, examples: dict[str, torch.Tensor], free_axes: dict[int, str], path: Path
) -> None:
    # The exporter warns about its own internals and about optional packages that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=["scores"],
            dynamic_shapes=(free_axes,) * len(examples),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        # These hold stack traces with local paths, which would also change the checksum.
        del node.metadata_props[:]
    write_bytes(path, model.SerializeToString())
