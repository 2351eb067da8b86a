"""What an ONNX model of a table reads: its columns, their types, and their encoders' categories."""

import copy
from collections import defaultdict
from typing import Any

import numpy as np
import onnx

from mexmi_lab.importing.model_columns import ModelColumn, match_columns
from shared.datasets import ReadOptions, Rows, tables
from shared.errors import InputError
from shared.modalities import TableSpec
from shared.models.onnx_session import open_session
from shared.models.runtimes.libraries import level_text
from shared.protocols.tensor_spec import TensorSpec

_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_LISTS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats")
_FIRST_MARK = 1001


def match_table(
    model: Any, inputs: list[TensorSpec], options: ReadOptions, rows: Rows | None
) -> tuple[TableSpec, dict[str, Any]]:
    first = inputs[0]
    if is_matrix := not inputs[1:] and (
        first.shape[1:] not in ([], [1]) or not (rows and rows.find(first.name))
    ):
        width = first.shape[-1] if first.shape[1:] else 1
        count = width or (len(tables.feature_names(rows, options)) if rows else 1)
        wanted, widths = [(None, first.dtype)] * count, [count]
    elif wide := [each for each in inputs if each.shape[1:] not in ([], [1])]:
        raise InputError(
            f"The model's input '{wide[0].name}' holds several columns, and does not name them; "
            "export it with one input, or with one for each column."
        )
    else:
        wanted, widths = [(each.name, each.dtype) for each in inputs], [1] * len(inputs)  # type: ignore[misc]
    listed = _categories(model, inputs, widths)
    columns = [ModelColumn(*pair, listed.get(at)) for at, pair in enumerate(wanted)]
    spec, matched = match_columns(columns, rows, options)
    if is_matrix:
        return spec, {"kind": "matrix", "name": first.name, "dtype": first.dtype}
    return spec, {
        "kind": "columns",
        "inputs": {name: column.name for name, column in matched.items()},
        "dtypes": {name: column.dtype for name, column in matched.items()},
        "missing": {name: column.missing for name, column in matched.items() if column.missing},
        "flat": len(first.shape) == 1,
    }


def _categories(
    model: Any, inputs: list[TensorSpec], widths: list[int]
) -> dict[int, tuple[str, ...]]:
    """By column number. Each column is sent a mark, to see which encoders that reaches."""
    if not any(node.op_type in _ENCODERS for node in model.graph.node):
        return {}
    opened = copy.deepcopy(model)
    encoders = [node for node in opened.graph.node if node.op_type in _ENCODERS]
    for attribute in (a for node in encoders for a in node.attribute if a.name == "zeros"):
        attribute.i = 1  # Accept unknown values.
    watched = list(dict.fromkeys(node.input[0] for node in encoders))
    given = {each.name for each in opened.graph.output}
    opened.graph.output.extend(onnx.ValueInfoProto(name=n) for n in watched if n not in given)
    marks = np.split(_FIRST_MARK + np.arange(sum(widths)), np.cumsum(widths)[:-1])
    tensors = {}
    for each, own in zip(inputs, marks, strict=True):
        row = own.astype(str).astype(object) if each.dtype == "object" else own.astype(each.dtype)
        tensors[each.name] = np.tile(row, (each.shape[0] or 1, 1)[: len(each.shape)])
    try:
        arrived = dict(
            zip(
                watched, open_session(opened.SerializeToString()).run(watched, tensors), strict=True
            )
        )
    except Exception:  # The proof then shows whether the data's own categories will do.
        return {}
    found: dict[int, list[str]] = defaultdict(list)
    number_of = {str(_FIRST_MARK + number): number for number in range(sum(widths))}
    for node in encoders:
        lists = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name in _LISTS)
        values = [v.decode() if isinstance(v, bytes) else level_text(v) for v in next(lists, ())]
        for mark in map(level_text, arrived[node.input[0]].ravel()):
            if mark in number_of:
                found[number_of[mark]] += values
    return {number: tuple(sorted(set(values))) for number, values in found.items()}
