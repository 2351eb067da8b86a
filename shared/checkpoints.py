"""Trained networks on disk: as weights to load again, and as bundles to serve."""

import copy
import logging
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from shared.bundle import MODEL_FILE, WEIGHTS_FILE, BundleRecord
from shared.errors import InputError
from shared.files import file_digest, write_bytes
from shared.networks import NETWORKS, Classifier, Network
from shared.task import Task


def save_weights(path: Path, architecture: Network, network: nn.Module) -> None:
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    write_bytes(path, safetensors.torch.save(weights, {"network": architecture.model_dump_json()}))


def load_weights(path: Path, task: Task) -> Classifier:
    try:
        with safetensors.safe_open(path, "pt") as file:
            architecture = NETWORKS.validate_json(file.metadata()["network"])
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    network = architecture.build(task, np.random.default_rng(0))
    network.load_state_dict(safetensors.torch.load_file(path))
    return network.eval()


def save_bundle(folder: Path, task: Task, architecture: Network, network: nn.Module) -> None:
    save_weights(folder / WEIGHTS_FILE, architecture, network)
    served = nn.Sequential(copy.deepcopy(network), nn.Softmax(dim=1)).cpu().eval()
    served.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    # The exporter warns about its own internals and about optional packages that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            served,
            (torch.tensor(task.inputs.encode(task.inputs.noise(2, np.random.default_rng(0)))),),
            input_names=["inputs"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "rows"},),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        # These hold stack traces with local paths, which would also change the checksum.
        del node.metadata_props[:]
    write_bytes(folder / MODEL_FILE, model.SerializeToString())
    BundleRecord(task=task, model_digest=file_digest(folder / MODEL_FILE)).write(folder)
