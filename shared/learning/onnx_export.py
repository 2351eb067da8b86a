"""From a torch module to an ONNX file."""

import logging
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.onnx.utils import register_custom_op_symbolic

from shared.files import replacing, write_bytes


def trace_to_onnx(network: nn.Module, example: torch.Tensor, path: Path) -> None:
    """For our own networks, in which only the number of rows varies.

    Tracing takes milliseconds, where `export_onnx` takes seconds.
    """
    register_custom_op_symbolic("aten::asinh", lambda g, x: g.op("Asinh", x), 9)
    with warnings.catch_warnings(action="ignore"), replacing(path) as scratch:
        torch.onnx.export(
            network.eval(),
            (example,),
            scratch,
            input_names=["inputs"],
            output_names=["scores"],
            dynamic_axes={"inputs": {0: "rows"}, "scores": {0: "rows"}},
            dynamo=False,
        )


def export_onnx(
    network: nn.Module, examples: dict[str, torch.Tensor], free_axes: dict[int, str], path: Path
) -> None:
    """For other people's models, whose code may depend on the inputs' sizes."""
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
