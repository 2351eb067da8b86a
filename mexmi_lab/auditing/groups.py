"""Sorting candidates into groups, by their class or by a column that the owner names."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mexmi_lab.preparation.records import FILE, ROW
from shared.datasets import ReadOptions, Rows, cells, tables
from shared.errors import InputError

Groups = NDArray[np.str_]
MOST_NUMBERS = 12
"""A column with more distinct numbers is cut at its quartiles."""
MISSING = "(missing)"


def by_column(records: pa.Table | None, names: Sequence[str]) -> dict[str, Groups]:
    if not names:
        return {}
    if records is None:
        raise InputError("This truth folder keeps no columns; prepare it again in another --out.")
    rows = Rows("The data", records.drop_columns([FILE, ROW]))
    return {name: _groups(rows, name) for name in names}


def _groups(rows: Rows, name: str) -> Groups:
    column = rows.column(name, "correct `by`.")
    found = tables.distinct(rows, name)
    if len(found.cells) <= MOST_NUMBERS or cells.kind_of(column) != "number":
        names = [cells.cleaned(cell) or MISSING for cell in found.cells]
        return np.asarray(np.take(names, found.codes))
    numbers = tables.numbers(rows, [name], ReadOptions())[name]
    edges = np.unique(np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"))
    names = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
    names.append(f"over {edges[-1]:g}")
    return np.where(np.isnan(numbers), MISSING, np.array(names)[np.searchsorted(edges, numbers)])
