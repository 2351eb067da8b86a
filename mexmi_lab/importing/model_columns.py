"""Matches a table's columns to what a model says that it reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shared.config import parse
from shared.datasets import ReadOptions, Rows, cells, tables
from shared.errors import InputError
from shared.modalities import TableSpec
from shared.modalities.columns import CategoryColumn, NumberColumn
from shared.spelling import fold

_WAYS_TO_BE_MISSING = ("", "nan", "None", "?")


@dataclass(frozen=True)
class ModelColumn:
    name: str | None
    """None for a model that takes its columns by position."""
    dtype: str | None
    """None if the model does not say, so that the data decides."""
    categories: tuple[str, ...] | None = None
    """Those that the model lists. Empty if it has categories and does not list them."""

    @property
    def missing(self) -> str:
        """The category that it has for a missing value."""
        known = {value.strip(): value for value in self.categories or ()}
        return next((known[way] for way in _WAYS_TO_BE_MISSING if way in known), "")


def match_columns(
    wanted: Sequence[ModelColumn], rows: Rows | None, options: ReadOptions
) -> tuple[TableSpec, dict[str, ModelColumn]]:
    """The spec, in which every category is open for now, and each column by the data's name."""
    if rows is None:
        raise InputError("The model reads a table; pass --data, so that its columns are known.")
    names = _names(wanted, rows, options)
    matched = {
        name: _settled(column, name, rows, options)
        for name, column in zip(names, wanted, strict=True)
    }
    numeric = dict.fromkeys(
        (n for n, column in matched.items() if column.categories is None), "number"
    )
    numbers = tables.spec_with(numeric, [rows], options).columns if numeric else ()
    columns: dict[str, NumberColumn | CategoryColumn] = {c.name: c for c in numbers}
    for name, column in matched.items():
        if column.categories is not None:
            values = column.categories or tables.as_written([rows], name)
            other = _unlike(values, column.dtype)
            kept = [value for value in values if value not in ("", "nan")]
            columns[name] = CategoryColumn(
                name=name, values=(*kept, other), is_exact=True, other=other
            )
    fields = {"columns": [columns[name] for name in names]}
    return parse(TableSpec, fields, f"The columns of {rows.name}"), matched


def _names(wanted: Sequence[ModelColumn], rows: Rows, options: ReadOptions) -> list[str]:
    if wanted[0].name is None:
        if len(names := tables.feature_names(rows, options)) != len(wanted):
            raise InputError(
                f"The model reads {len(wanted)} columns, but {rows.name} has {len(names)} "
                f"beside its label ({', '.join(names[:30])}); drop others with --ignore."
            )
        return names
    own = rows.table.column_names
    spelled = {_plain(name): name for name in own} | {name: name for name in own}
    found = [spelled.get(str(c.name)) or spelled.get(_plain(str(c.name))) for c in wanted]
    if None in found:
        absent = wanted[found.index(None)].name
        raise InputError(f"The model has an input '{absent}', but {rows.name} has no such column.")
    return [str(name) for name in found]


def _settled(column: ModelColumn, name: str, rows: Rows, options: ReadOptions) -> ModelColumn:
    if column.categories is not None:
        return column
    kind = cells.kind_of(rows.column(name))
    is_stated = fold(name) in map(fold, options.categories)
    if column.dtype == "object" or (column.dtype is None and kind != "number"):
        return replace(column, dtype="object", categories=())
    if kind != "number" and tables.as_written([rows], name):
        raise InputError(
            f"The model reads only numbers there, but column '{name}' holds text; export its "
            "encoder with it, or pass --ignore."
        )
    return replace(column, dtype=column.dtype or "float64", categories=() if is_stated else None)


def _unlike(values: Sequence[str], dtype: str | None) -> str:
    """A value of the column's type that is none of these."""
    if dtype == "object":
        return max(("(other)", *(f"{value})" for value in values if "(other)" in value)), key=len)
    return str(1 + max((int(v) for v in values if re.fullmatch(r"-?\d+", v)), default=1))


def _plain(name: str) -> str:
    """Exporters turn a name's other characters into underscores."""
    return re.sub(r"[\W_]+", "", fold(name))
