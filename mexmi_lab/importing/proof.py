"""An import proves itself: the bundle must answer as the owner's file does on their raw cells."""

from pathlib import Path
from typing import Any

import numpy as np

from shared.datasets import ReadOptions, Rows, cells, tables
from shared.errors import InputError
from shared.modalities import TableSpec
from shared.modalities.columns import CategoryColumn
from shared.models.bundle import Bundle, BundleRecord
from shared.models.runtimes.base import Cells, PredictCells
from shared.protocols.answers import Indices
from shared.randomness import stream
from shared.spelling import label_text

RANDOM_ROWS = 500
ROWS_A_COLUMN = 300
"""For as many of its distinct categories."""
TOLERANCE = 1e-3


def prove(record: BundleRecord, folder: Path, rows: Rows, options: ReadOptions) -> BundleRecord:
    """Also finds which categorical columns take unknown values, and returns the final record."""
    spec = record.task.inputs
    assert isinstance(spec, TableSpec)
    owners_model = record.runtime.on_cells(folder, record.task, 1)
    chosen = _rows_to_try(rows, spec, options)
    raw = _raw_cells(rows, spec, options, chosen)
    expected = np.concatenate(
        [_answer(owners_model, _row(raw, at), rows, int(row)) for at, row in enumerate(chosen)]
    )
    spec = spec.replace(
        columns=[_closed_if_strict(c, owners_model, _row(raw, 0)) for c in spec.columns]
    )
    spec = tables.with_categories_of([rows], spec, only_open=True)
    (record := record.replace(task=record.task.replace(inputs=spec))).write(folder)
    bundle, served = Bundle(folder), spec.as_served(())
    for inputs in (tables.read(rows, spec, options)[chosen], served.from_columns(raw)):
        gaps = np.abs(bundle.probabilities(inputs) - expected).max(axis=1)
        if len(wrong := np.flatnonzero(gaps > TOLERANCE)):
            theirs, ours = _row(raw, int(wrong[0])), spec.cells(inputs[wrong[:1]])
            changes = {
                n: np.abs(owners_model(theirs | {n: ours[n]}) - expected[wrong[0]]).max()
                for n in ours
            }
            name = max(changes, key=lambda column: changes[column])
            raise InputError(
                f"The bundle would differ from your model on {len(wrong)} of {len(chosen)} rows "
                f"tried. In row {chosen[wrong[0]] + 1} of {rows.name}, column '{name}' has "
                f"{theirs[name].tolist()[0]!r:.60}, which it would hold as "
                f"{ours[name].tolist()[0]!r:.60}; list the column in --categories, which keeps "
                "its values exactly."
            )
    return record


def _rows_to_try(rows: Rows, spec: TableSpec, options: ReadOptions) -> Indices:
    """Random ones, one for each category, and each number's extremes and first gap."""
    chosen: list[Any] = [stream(0, "proof").permutation(len(rows))[:RANDOM_ROWS]]
    numeric = [column.name for column in spec.columns if column.kind == "number"]
    for values in tables.numbers(rows, numeric, options).values():
        filled = np.nan_to_num(values)
        chosen.append([filled.argmin(), filled.argmax(), np.isnan(values).argmax()])
    for column in (column for column in spec.columns if column.kind == "category"):
        codes = tables.distinct(rows, column.name).codes
        chosen.append(np.unique(codes, return_index=True)[1][:ROWS_A_COLUMN])
    return np.unique(np.concatenate(chosen))


def _raw_cells(rows: Rows, spec: TableSpec, options: ReadOptions, chosen: Indices) -> Cells:
    numeric = [column.name for column in spec.columns if column.kind == "number"]
    numbers, found = tables.numbers(rows, numeric, options), {}
    for column in spec.columns:
        if isinstance(column, CategoryColumn):
            spelled = {value.strip(): value for value in column.values} | {
                v: v for v in column.values
            }
            written = rows.column(column.name).take(chosen).to_pylist()
            found[column.name] = np.array([_raw_text(cell, spelled) for cell in written], object)
        else:
            found[column.name] = numbers[column.name][chosen]
    return found


def _raw_text(cell: Any, spelled: dict[str, str]) -> str | None:
    """Only spacing is forgiven, which depends on how the owner's tools read the file."""
    text = cell if isinstance(cell, str) and cell in spelled else label_text(cell)
    if cell is not None and text in spelled:
        return spelled[text]
    return None if cells.cleaned(cell) is None else text


def _row(columns: Cells, at: int) -> Cells:
    return {name: values[at : at + 1] for name, values in columns.items()}


def _answer(model: PredictCells, row: Cells, rows: Rows, number: int) -> Any:
    try:
        return model(row)
    except Exception as error:  # Each library has errors of its own.
        raise InputError(
            f"The model cannot run on row {number + 1} of {rows.name}: {error}"
        ) from None


def _closed_if_strict(column: Any, model: PredictCells, row: Cells) -> Any:
    if not (isinstance(column, CategoryColumn) and column.other):
        return column
    try:
        model(row | {column.name: np.array([column.other], object)})
    except Exception:  # Each library has errors of its own.
        return column.replace(values=column.values[:-1], other=None)
    return column
