"""Matches a table's columns to an ONNX model's inputs."""

import re
from typing import Any

from mexmi_lab.importing.options import ImportOptions
from shared.datasets import Rows, cells, tables
from shared.errors import InputError
from shared.modalities import InputSpec
from shared.modalities.columns import CategoryColumn
from shared.protocols.tensor_spec import TensorSpec
from shared.spelling import fold


def match_table(
    graph: Any, inputs: list[TensorSpec], stated: ImportOptions, rows: Rows | None
) -> tuple[InputSpec, dict[str, Any]]:
    if {"input_ids", "attention_mask"} & {each.name for each in inputs}:
        raise InputError(
            "This model needs its tokenizer; import its Hugging Face folder or name instead."
        )
    if rows is None:
        raise InputError("The model reads a table; pass --data, so that its columns are known.")
    if inputs[1:]:
        return _by_name(graph, inputs, stated, rows)
    (matrix,), spec = inputs, tables.spec_of([rows], stated.reading)
    if column := next((c for c in spec.columns if isinstance(c, CategoryColumn)), None):
        raise InputError(
            f"The model reads only numbers, but column '{column.name}' holds text; "
            "export its encoder with it, or pass --ignore."
        )
    if matrix.shape[1:] not in ([None], [len(spec.columns)]):
        raise InputError(
            f"The model reads rows of shape {matrix.shape[1:]}, but the data has "
            f"{len(spec.columns)} columns beside its label; drop others with --ignore."
        )
    return spec, {"kind": "matrix", "name": matrix.name, "dtype": matrix.dtype}


def _by_name(
    graph: Any, inputs: list[TensorSpec], stated: ImportOptions, rows: Rows
) -> tuple[InputSpec, dict[str, Any]]:
    spelled = {_plain(name): name for name in rows.table.column_names}
    if absent := [each.name for each in inputs if _plain(each.name) not in spelled]:
        raise InputError(
            f"The model has an input '{absent[0]}', but {rows.name} has no such column."
        )
    used = {spelled[_plain(each.name)]: each for each in inputs}
    texts = tuple(name for name, each in used.items() if each.dtype == "object")
    unused = tuple(name for name in rows.table.column_names if name not in used)
    spec = tables.spec_of([rows], stated.reading.replace(categories=texts, ignore=unused))
    encoders = [
        [value.decode() for value in attribute.strings]
        for node in graph.node
        for attribute in node.attribute
        if attribute.name in ("cats_strings", "keys_strings")
    ]
    columns, missing = list(spec.columns), {}
    for index, column in enumerate(columns):
        if isinstance(column, CategoryColumn):
            # The model's own spellings win, since it would read any other as unknown.
            values = {fold(value): value for value in column.values}
            known = max(encoders, key=lambda e: len(values.keys() & map(fold, e)), default=[])
            if values.keys() & map(fold, known):
                blank = [
                    v for v, meant in zip(known, cells.cleaned(known), strict=True) if meant is None
                ]
                missing[column.name] = next(iter(blank), "")
                values |= {fold(value): value for value in known if value not in blank}
            columns[index] = column.replace(values=tuple(sorted(values.values())))
    return spec.replace(columns=columns), {
        "kind": "columns",
        "inputs": {name: each.name for name, each in used.items()},
        "dtypes": {name: each.dtype for name, each in used.items()},
        "missing": missing,
        "flat": len(inputs[0].shape) == 1,
    }


def _plain(name: str) -> str:
    """skl2onnx turns a name's other characters into underscores."""
    return re.sub(r"[\W_]+", "", fold(name))
