"""Reads from an ONNX file what it says of itself, and asks for the rest."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from mexmi_lab.importing.onnx_tables import match_table
from mexmi_lab.importing.options import ImportOptions
from shared.config import parse
from shared.datasets import Rows
from shared.errors import InputError
from shared.files import write_bytes
from shared.modalities import ImageSpec, InputSpec, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.onnx_session import open_session
from shared.models.runtimes import ImportedOnnx
from shared.protocols.tensor_spec import TensorSpec

_PASSING_ON = {"Identity", "Cast", "Reshape", "Squeeze", "Flatten"}
_GIVING_PROBABILITIES = {"Softmax", "Sigmoid", "ZipMap", "Normalizer", "TreeEnsembleClassifier"}
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def from_onnx(path: Path, folder: Path, stated: ImportOptions, rows: Rows | None) -> BundleRecord:
    try:
        model = onnx.load(path)  # This also takes in weights that lie beside the file.
        content = model.SerializeToString()
        session = open_session(content)
    except DecodeError:
        raise InputError(f"{path} is not an ONNX file.") from None
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(f"{path} is not a usable ONNX model: {error}") from None
    inputs = [_describe(each) for each in session.get_inputs()]
    spec, feed = _inputs(model.graph, inputs, stated, rows)
    output = _output(session.get_outputs(), stated)
    task = Task(classes=stated.classes_or(_own_classes(model)), inputs=spec)
    width = output.shape[-1] if len(output.shape) > 1 else None
    if isinstance(width, int) and max(width, 2) != len(task.classes):
        raise InputError(
            f"The model gives {width} scores, but there are {len(task.classes)} classes."
        )
    fields = {
        "inputs": feed,
        "batch": inputs[0].shape[0],
        "output": output.name,
        "gives": _gives(model.graph, output.name, stated),
    }
    write_bytes(folder / ImportedOnnx.file, content)
    return BundleRecord.seal(folder, task, parse(ImportedOnnx, fields, "The model"))


def _describe(given: Any) -> TensorSpec:
    name = given.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(name, name)
    return TensorSpec.of(given.name, dtype, given.shape)


def _inputs(
    graph: Any, inputs: list[TensorSpec], stated: ImportOptions, rows: Rows | None
) -> tuple[InputSpec, dict[str, Any]]:
    first, *others = inputs
    if not others and len(first.shape) > 2:
        return _image(first, stated)
    if not others and any(node.op_type == "Tokenizer" for node in graph.node):
        return TextSpec(), {"kind": "strings", "name": first.name, "flat": len(first.shape) == 1}
    return match_table(graph, inputs, stated, rows)


def _image(given: TensorSpec, stated: ImportOptions) -> tuple[InputSpec, dict[str, Any]]:
    form, (*sides, channels) = stated.pixels_for(given)
    if None in sides and not stated.size:
        raise InputError("The model takes images of any size; choose one with --size HEIGHT WIDTH.")
    height, width = (own or chosen for own, chosen in zip(sides, stated.size or sides, strict=True))
    fields = {"height": height, "width": width, "channels": channels or 3, "mirror": stated.mirror}
    feed = {"kind": "pixels", "name": given.name, **dict(form)}
    return parse(ImageSpec, fields, "The model's input"), feed


def _output(outputs: list[Any], stated: ImportOptions) -> Any:
    scores = [each for each in outputs if "float" in each.type or "double" in each.type]
    chosen = [each for each in scores if stated.output_name in (None, each.name)]
    if len(chosen) != 1:
        names = ", ".join(each.name for each in scores) or "none"
        raise InputError(
            f"Say with --output-name which output holds the scores; the model has: {names}."
        )
    return chosen[0]


def _gives(graph: Any, output: str, stated: ImportOptions) -> str:
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(output)
    while node is not None and node.op_type in _PASSING_ON:
        node = makers.get(node.input[0])
    if node is not None and node.op_type in ("Softmax", "Sigmoid") and stated.outputs == "logits":
        raise InputError(
            f"The model ends in a {node.op_type.lower()}, so it gives no logits; "
            "leave out --outputs."
        )
    if stated.outputs:
        return stated.outputs
    if node is None or node.op_type not in _GIVING_PROBABILITIES:
        raise InputError(
            "The file does not show if it gives logits or probabilities; pass --outputs."
        )
    return "probabilities"


def _own_classes(model: Any) -> tuple[str, ...] | None:
    """scikit-learn's converter keeps them in the graph."""
    lists = {
        (node.op_type == "ZipMap", index): attribute.strings or attribute.ints
        for index, node in enumerate(model.graph.node)
        for attribute in node.attribute
        if attribute.name in _CLASS_LISTS
    }
    # Among several lists only the final ZipMap's is sure not to be an inner estimator's.
    if not lists or (len(lists) > 1 and not max(lists)[0]):
        return None
    return tuple(v.decode() if isinstance(v, bytes) else str(v) for v in lists[max(lists)])
