"""From rows to tables."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared.config import parse
from shared.datasets import cells
from shared.datasets.base import ReadOptions, Rows
from shared.datasets.cells import Distinct
from shared.errors import InputError
from shared.modalities import Inputs, TableSpec
from shared.modalities.columns import LARGEST, CategoryColumn, NumberColumn
from shared.spelling import fold, label_text

_INDEX = re.compile(r"__index_level_0__|unnamed: \d+(\.\d+)?")
"""What pandas calls row numbers that it once saved."""


def feature_names(rows: Rows, options: ReadOptions) -> list[str]:
    for name in (*options.ignore, *options.categories):
        rows.column(name, "correct data.ignore or data.categories.")
    skipped = {fold(name) for name in (options.label, *options.ignore)}
    names = {name: fold(name) for name in rows.table.column_names}
    return [
        name for name, plain in names.items() if not (plain in skipped or _INDEX.fullmatch(plain))
    ]


def spec_of(parts: Sequence[Rows], options: ReadOptions) -> TableSpec:
    return spec_with(dict.fromkeys(feature_names(parts[0], options)), parts, options)


def with_categories_of(parts: Sequence[Rows], spec: TableSpec, only_open: bool) -> TableSpec:
    """New categories go last, so that rows which were read with `spec` stay valid."""
    columns = list(spec.columns)
    for index, column in enumerate(columns):
        if isinstance(column, CategoryColumn) and (column.other or not only_open):
            found = (cell for part in parts for cell in distinct(part, column.name).cells)
            texts = (_category(cell, column) for cell in found)
            new = {
                text if column.is_exact else fold(text): text
                for text in texts
                if text and column.code_of(text) is None
            }
            columns[index] = column.replace(values=(*column.values, *sorted(new.values())))
    return spec.replace(columns=columns)


def spec_with(
    kinds: Mapping[str, str | None], parts: Sequence[Rows], options: ReadOptions
) -> TableSpec:
    """The spec of just these columns. A kind of None is worked out from the cells."""
    first = parts[0]
    stated = {*map(fold, options.categories), *(fold(n) for n in kinds if kinds[n] == "category")}
    seen = {name: cells.kind_of(first.column(name)) for name in kinds if fold(name) not in stated}
    if local := [name for name in seen if seen[name] == "local date"]:
        raise InputError(
            f"Column '{local[0]}' of {first.name} holds dates that could be read in two ways; "
            "write them as 2024-01-31, or list the column in data.ignore or data.categories."
        )
    numeric = [name for name in seen if kinds[name] == "number" or seen[name] != "category"]
    values = numbers(first, numeric, options)
    columns: list[NumberColumn | CategoryColumn] = []
    for name in kinds:
        if name in values:
            columns.append(_number_column(name, values[name], seen[name] == "date"))
        elif spellings := _spellings(parts, name, fold(name) in stated):
            values_of = as_written(parts, name) if options.exact else spellings
            columns.append(CategoryColumn(name=name, values=values_of, is_exact=options.exact))
    return parse(TableSpec, {"columns": columns}, f"The columns of {first.name}")


def read(rows: Rows, spec: TableSpec, options: ReadOptions) -> Inputs:
    found = numbers(rows, [c.name for c in spec.columns if isinstance(c, NumberColumn)], options)
    for column in spec.columns:
        if isinstance(column, CategoryColumn):
            found[column.name] = _codes(rows, column)
    return spec.stacked([found[column.name] for column in spec.columns])


def distinct(rows: Rows, name: str) -> Distinct:
    if name not in rows.parsed:
        rows.parsed[name] = Distinct.of(rows.column(name))
    found: Distinct = rows.parsed[name]
    return found


def numbers(rows: Rows, names: Sequence[str], options: ReadOptions) -> dict[str, NDArray[Any]]:
    if (key := (options.decimal, *names)) not in rows.parsed:
        columns = {name: rows.column(name) for name in names}
        mark = options.decimal or cells.decimal_mark([*columns.values()], rows.name)
        rows.parsed[key] = {n: cells.numbers(c, mark, n, rows.name) for n, c in columns.items()}
        for name, values in rows.parsed[key].items():
            if (huge := np.abs(values) > LARGEST).any():
                raise InputError(
                    f"Row {huge.argmax() + 1} of {rows.name} has {values[huge][0]:g} in column "
                    f"'{name}', which is out of range; correct it, or leave the cell empty."
                )
    return dict(rows.parsed[key])


def as_written(parts: Sequence[Rows], name: str) -> tuple[str, ...]:
    found = (cell for part in parts for cell in distinct(part, name).cells)
    texts = (label_text(cell) for cell in found if cell is not None and cell == cell)
    return tuple(sorted(set(texts) - {""}))


def _category(cell: Any, column: CategoryColumn | None = None) -> str | None:
    """What looks like a missing value is none if the model has a category of that name."""
    if column and column.is_exact and isinstance(cell, str) and column.code_of(cell) is not None:
        return cell
    return None if (plain := cells.cleaned(cell)) is None else label_text(plain)


def _codes(rows: Rows, column: CategoryColumn) -> NDArray[Any]:
    found, codes = distinct(rows, column.name), []
    for position, cell in enumerate(found.cells):
        text = _category(cell, column)
        if (code := np.nan if text is None else column.code_of(text)) is None:
            raise InputError(
                f"Row {found.first_row_of(position)} of {rows.name} has {text!r:.60} in column "
                f"'{column.name}', a category that the model does not accept."
            )
        codes.append(code)
    return np.array(codes, np.float32)[found.codes]


def _spellings(parts: Sequence[Rows], name: str, is_stated: bool) -> tuple[str, ...]:
    """The commonest spelling stands for all that differ only in case."""
    counts = Counter[str]()
    for found in (distinct(part, name) for part in parts):
        for text, count in zip(map(_category, found.cells), found.counts, strict=True):
            counts[text or ""] += count
    spellings = {fold(text): text for text in sorted(counts, key=lambda t: (counts[t], t)) if text}
    if len(spellings) > max(counts.total() / 2, 50) and not is_stated:
        raise InputError(
            f"Column '{name}' of {parts[0].name} differs in most rows, as ids and sentences do; "
            "list it in data.ignore or data.categories, or name it as data.text with kind 'text'."
        )
    return tuple(sorted(spellings.values()))


def _number_column(name: str, values: NDArray[Any], is_date: bool) -> NumberColumn:
    known = values[finite] if (finite := np.isfinite(values)).any() else np.zeros(1)
    # The attacker's pool carries this spec, so it gives only a rough idea of each column.
    scale = float(f"{known.std():.0e}") or 1
    form = ("time" if (known % 1).any() else "day") if is_date else None
    return NumberColumn(
        name=name, centre=round(known.mean() / scale) * scale, scale=scale, date=form
    )
