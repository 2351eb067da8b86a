"""What `init` understood of the data, and the mistakes that it will not pass over."""

import numpy as np

from mexmi_lab.scenario.setup import Data
from shared.datasets import Dataset, ReadOptions, Rows, cells, tables
from shared.errors import InputError
from shared.modalities import ImageSpec, InputKind, TableSpec
from shared.modalities.columns import CategoryColumn, NumberColumn
from shared.spelling import fold

_SHOWN = 30
_SUMS = {"total", "totals", "grand total", "sum", "average", "mean", "count"}


def kind_of(rows: Rows, data: ReadOptions) -> InputKind:
    if data.kind != "image":  # The default, which the files always show.
        return data.kind
    structs = any(hasattr(column.type, "names") for column in rows.table.columns)
    if rows.pixels is not None or rows.files is not None or structs:
        return "image"
    if not (name := rows.find(data.text)):
        return "table"
    if data.text != "text" or tables.feature_names(rows, data) == [name]:
        return "text"
    texts = [str(cell) for cell in rows.table[name].slice(0, 500).to_pylist()]
    is_prose = len(set(texts)) > len(texts) / 2 or np.mean([len(t.split()) for t in texts]) > 3
    return "text" if is_prose else "table"


def refuse_footers(parts: list[Rows], data: Data) -> None:
    for rows in parts:
        if rows.files is not None or not (name := rows.find(data.label)):
            continue
        labels = tables.distinct(rows, name)
        last = [
            cells.cleaned(cell) for cell in rows.table.slice(len(rows) - 1).to_pylist()[0].values()
        ]
        is_alone = labels.counts[labels.codes[-1]] == 1
        if is_alone and any(fold(cell).rstrip(":") in _SUMS for cell in last):
            raise InputError(
                f"Row {len(rows)} of {rows.name}, its last, sums up the others and is no record; "
                "delete it."
            )


def refuse_row_numbers(dataset: Dataset) -> None:
    spec, first = dataset.task.inputs, dataset.sources[0]
    for index, column in enumerate(spec.columns if isinstance(spec, TableSpec) else ()):
        values = dataset.inputs[: min(len(first), 1000), index]
        if isinstance(column, NumberColumn) and not column.date and (np.diff(values) == 1).all():
            raise InputError(
                f"Column '{column.name}' of {first.name} just numbers the rows; leave it out with "
                "--ignore or, if the model does read it, shuffle the rows."
            )


def summary(dataset: Dataset, data: Data) -> list[str]:
    task, first = dataset.task, dataset.sources[0]
    parts = {"in the test split": dataset.is_test, "trained on": dataset.trained_on}
    among = [
        f", {rows.sum():,} {n}" for n, rows in parts.items() if rows is not None and rows.any()
    ]
    counts = np.bincount(dataset.labels, minlength=len(task.classes))
    classes = [f"{name!r} {count:,}" for name, count in zip(task.classes, counts, strict=True)]
    lines = [
        f"Rows: {len(dataset.labels):,}{''.join(among)}.",
        f"Classes ({len(classes):,}), from '{data.label}': {_shortened(classes)}.",
    ]
    used = [data.label]
    if isinstance(spec := task.inputs, TableSpec):
        described = zip(spec.columns[:_SHOWN], dataset.inputs.T, strict=False)
        lines += [f"Columns ({len(spec.columns):,}):", *(_describe(*each) for each in described)]
        used += [column.name for column in spec.columns]
    elif isinstance(spec, ImageSpec):
        colours = "grey" if spec.channels == 1 else "colour"
        lines.append(f"Images: {spec.height} high and {spec.width} wide, {colours}.")
        used = first.table.column_names
    else:
        lines.append(f"Texts: from '{data.text}'.")
        used.append(data.text)
    unused = {fold(name): name for name in first.table.column_names}
    for name in used:
        unused.pop(fold(name), None)
    if left_out := [*(f"column {name!r}" for name in unused.values()), *first.left_out]:
        lines.append(f"Left out: {_shortened(left_out)}.")
    return lines


def _describe(column: NumberColumn | CategoryColumn, values: np.typing.NDArray[np.float32]) -> str:
    if isinstance(column, CategoryColumn):
        kind = f"{len(column.values) - bool(column.other):,} categories"
    else:
        kind = "dates" if column.date else "numbers"
    gaps = int(np.isnan(values).sum())
    return f"  {column.name!r}: {kind}" + (f", {gaps:,} missing" if gaps else "")


def _shortened(parts: list[str]) -> str:
    more = f" and {len(parts) - _SHOWN:,} more" if parts[_SHOWN:] else ""
    return ", ".join(parts[:_SHOWN]) + more
