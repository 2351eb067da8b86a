"""Reads from an ONNX file what it says of itself, and asks for the rest."""

import math
import sys
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from mexmi_lab.importing.onnx_tables import match_table
from mexmi_lab.importing.onnx_tokens import config_beside, token_feed
from mexmi_lab.importing.options import ImportOptions
from shared.config import parse
from shared.datasets import Rows
from shared.errors import InputError
from shared.files import write_bytes
from shared.learning.pretrained import names_in
from shared.modalities import ImageSpec, InputSpec, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.onnx_session import open_session
from shared.models.runtimes import ImportedOnnx
from shared.protocols.tensor_spec import TensorSpec

_PASSING_ON = {"Identity", "Cast", "Reshape", "Squeeze", "Flatten"}
_GIVING_PROBABILITIES = {"Softmax", "Sigmoid", "ZipMap", "Normalizer", "TreeEnsembleClassifier"}
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def onnx_file_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / "model.onnx", folder / "onnx/model.onnx")), None)


def from_onnx(path: Path, folder: Path, stated: ImportOptions, rows: Rows | None) -> BundleRecord:
    try:
        model = onnx.load(path)  # This also takes in weights that lie beside the file.
        _use_a_locale_that_exists(model)
        content = model.SerializeToString()
        session = open_session(content)
    except DecodeError:
        raise InputError(f"{path} is not an ONNX file.") from None
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(f"{path} is not a usable ONNX model: {error}") from None
    inputs, own = [_describe(each) for each in session.get_inputs()], _own_classes(model)
    output, batch = _output(session.get_outputs(), stated), inputs[0].shape[0]
    spec: InputSpec
    if any(each.name == "input_ids" for each in inputs):
        spec, feed, batch = TextSpec(), token_feed(path, inputs, folder), 1
        own = own or names_in(config_beside(path))
        if output.name == "logits" and not stated.outputs:
            stated = stated.replace(outputs="logits")
    else:
        spec, feed = _inputs(model, inputs, stated, rows)
    task = Task(classes=stated.classes_or(own), inputs=spec)
    sizes = output.shape[1:]
    width = math.prod(sizes) if sizes and all(isinstance(size, int) for size in sizes) else None
    if width and max(width, 2) != len(task.classes):
        raise InputError(
            f"The model gives {width} scores, but there are {len(task.classes)} classes."
        )
    fields = {
        "inputs": feed,
        "batch": batch,
        "output": output.name,
        "gives": _gives(model.graph, output.name, stated),
    }
    write_bytes(folder / ImportedOnnx.file, content)
    return BundleRecord.seal(folder, task, parse(ImportedOnnx, fields, "The model"))


def _use_a_locale_that_exists(model: Any) -> None:
    """Lower-casing defaults to en_US.UTF-8, which few Linux containers have."""
    for node in model.graph.node:
        has_locale = any(attribute.name == "locale" for attribute in node.attribute)
        if node.op_type == "StringNormalizer" and not has_locale and sys.platform == "linux":
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))


def _describe(given: Any) -> TensorSpec:
    name = given.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64", "string": "object"}.get(name, name)
    return TensorSpec.of(given.name, dtype, given.shape)


def _inputs(
    model: Any, inputs: list[TensorSpec], stated: ImportOptions, rows: Rows | None
) -> tuple[InputSpec, dict[str, Any]]:
    first, *others = inputs
    if not others and len(first.shape) > 2:
        return _image(first, stated)
    if not others and any(
        node.op_type in ("Tokenizer", "StringSplit") for node in model.graph.node
    ):
        return TextSpec(), {"kind": "strings", "name": first.name, "flat": len(first.shape) == 1}
    return match_table(model, inputs, stated.reading, rows)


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
    if node is None or not _gives_probabilities(node):
        raise InputError(
            "The file does not show if it gives logits or probabilities; pass --outputs."
        )
    return "probabilities"


def _gives_probabilities(node: Any) -> bool:
    transforms = {each.s for each in node.attribute if each.name == "post_transform"}
    return node.op_type in _GIVING_PROBABILITIES or bool(transforms & {b"LOGISTIC", b"SOFTMAX"})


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
    names = sorted(lists[max(lists)]) if max(lists)[0] else lists[max(lists)]  # As it is read.
    return tuple(v.decode() if isinstance(v, bytes) else str(v) for v in names)
