"""From rows to tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shared.config import parse
from shared.datasets import cells
from shared.datasets.base import ReadOptions, Rows
from shared.errors import InputError
from shared.modalities import Inputs, TableSpec
from shared.modalities.columns import CategoryColumn, NumberColumn
from shared.spelling import fold


def spec_of(parts: Sequence[Rows], options: ReadOptions) -> TableSpec:
    first = parts[0]
    for name in (*options.ignore, *options.categories):
        first.column(name, "correct data.ignore or data.categories.")
    skipped = {fold(name) for name in (options.label, "__index_level_0__", *options.ignore)}
    names = [name for name in first.table.column_names if fold(name) not in skipped]
    return spec_with(dict.fromkeys(names), parts, options)


def with_categories_of(parts: Sequence[Rows], spec: TableSpec, options: ReadOptions) -> TableSpec:
    """New categories go last, so that rows which were read with `spec` stay valid."""
    columns = list(spec.columns)
    for index, column in enumerate(columns):
        if isinstance(column, CategoryColumn):
            (found,) = spec_with({column.name: "category"}, parts, options).columns
            assert isinstance(found, CategoryColumn)
            known = set(map(fold, column.values))
            new = [value for value in found.values if fold(value) not in known]
            columns[index] = column.replace(values=(*column.values, *new))
    return spec.replace(columns=columns)


def spec_with(
    kinds: Mapping[str, str | None], parts: Sequence[Rows], options: ReadOptions
) -> TableSpec:
    """The spec of just these columns. A kind of None is worked out from the cells."""
    first = parts[0]
    found = {name: _cells(first, name) for name in kinds}
    stated = {*map(fold, options.categories), *(fold(n) for n in kinds if kinds[n] == "category")}
    numeric = [
        name
        for name, kind in kinds.items()
        if kind == "number" or (fold(name) not in stated and cells.holds_numbers(found[name]))
    ]
    values = _numbers({name: found[name] for name in numeric}, first, options)
    columns: list[NumberColumn | CategoryColumn] = []
    for name in kinds:
        if name in values:
            columns.append(_number_column(name, values[name]))
            continue
        everywhere = [*found[name], *(cell for part in parts[1:] for cell in _cells(part, name))]
        counts = Counter(filter(None, cells.categories(everywhere)))
        spellings = {fold(text): text for text in sorted(counts, key=lambda t: (counts[t], t))}
        if len(spellings) > max(len(everywhere) / 2, 50) and fold(name) not in stated:
            raise InputError(
                f"Column '{name}' of {first.name} differs in most rows, as ids and sentences do; "
                "list it in data.ignore, or name it as data.text with kind 'text'."
            )
        if spellings:
            columns.append(CategoryColumn(name=name, values=tuple(sorted(spellings.values()))))
    return parse(TableSpec, {"columns": columns}, f"The columns of {first.name}")


def read(rows: Rows, spec: TableSpec, options: ReadOptions) -> Inputs:
    found = {column.name: _cells(rows, column.name) for column in spec.columns}
    numeric = {c.name: found[c.name] for c in spec.columns if isinstance(c, NumberColumn)}
    found |= _numbers(numeric, rows, options)
    for column in spec.columns:
        if isinstance(column, CategoryColumn):
            spelled = {fold(value): value for value in column.values}
            distinct = list(set(found[column.name]))
            texts = zip(distinct, cells.categories(distinct), strict=True)
            meanings = {cell: text and spelled.get(fold(text), text) for cell, text in texts}
            found[column.name] = [meanings[cell] for cell in found[column.name]]
    return spec.from_columns(found)


def _cells(rows: Rows, name: str) -> list[Any]:
    column = rows.column(name).to_pylist()
    # Dates and the like become text; what is left is numbers.
    return cells.cleaned(
        [c if c is None or isinstance(c, int | float | str) else str(c) for c in column]
    )


def _numbers(found: dict[str, list[Any]], rows: Rows, options: ReadOptions) -> dict[str, list[Any]]:
    mark = options.decimal or cells.decimal_mark(list(found.values()), rows.name)
    return {name: cells.numbers(each, mark, name, rows.name) for name, each in found.items()}


def _number_column(name: str, numbers: list[Any]) -> NumberColumn:
    values = np.array(numbers, float)
    known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    # The attacker's pool carries this spec, so it gives only a rough idea of each column.
    scale = float(f"{known.std():.0e}") or 1
    return NumberColumn(name=name, centre=round(known.mean() / scale) * scale, scale=scale)
