"""What a table's cells mean: numbers, categories or nothing. Ambiguity is refused, not guessed."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shared.errors import InputError
from shared.modalities.columns import ISO_DATE, days_of
from shared.spelling import fold

MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null"}
_TRUTHS = {"false": 0, "true": 1}
_THOUSANDS = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other} \xa0\u202f']\d{{3}})+|\d+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _THOUSANDS.items()
}
_TO_PLAIN = {
    mark: str.maketrans({mark: "."} | dict.fromkeys(f"{other} \xa0\u202f'"))
    for mark, other in _THOUSANDS.items()
}
_DASHES = ("-", "–", "—", "--")
_GAPS = pa.array([*MISSING, *_DASHES, "NA", "N/A", "NaN", "NULL"])
_SAMPLE = 1000
_LOCAL_DATE = re.compile(r"\d{1,2}([./-])\d{1,2}\1(\d\d|\d{4})([ ,]+\d.*)?|\d{4}/\d\d?/\d\d?( .*)?")
_LOOKS_NUMERIC = re.compile(r"[-+−($€£ ]*\d[\d.,\s'’]*[-%)$€£ ]*")


@dataclass(frozen=True)
class Distinct:
    """A column as its distinct cells, so that Python reads each only once."""

    cells: list[Any]
    """Text, numbers or None."""
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, column: Any) -> Distinct:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type.num_fields or pa.types.is_null(column.type):
            column = pa.chunked_array([[_plain(c) for c in column.to_pylist()]], pa.string())
        encoded = pc.dictionary_encode(column, "encode").combine_chunks()
        return cls([*map(_plain, encoded.dictionary.to_pylist())], encoded.indices.to_numpy())

    @property
    def counts(self) -> list[int]:
        counts: list[int] = np.bincount(self.codes, minlength=len(self.cells)).tolist()
        return counts

    def first_row_of(self, position: int) -> int:
        """Counted from 1."""
        return int(np.argmax(self.codes == position)) + 1


def _plain(cell: Any) -> Any:
    return cell if cell is None or isinstance(cell, int | float | str) else str(cell)


def cleaned(cell: Any) -> Any:
    """None for a missing cell, and text without stray spaces."""
    if isinstance(cell, str):
        return None if fold(cell) in MISSING else " ".join(cell.split())
    return str(cell).lower() if isinstance(cell, bool) else None if cell != cell else cell


def kind_of(column: Any) -> Literal["number", "date", "local date", "category"]:
    """By most of its first cells. A stray word among numbers is then a mistake to report."""
    filled = column.slice(0, 50 * _SAMPLE).drop_null()
    if _is_text(column):
        filled = filled.filter(pc.invert(pc.is_in(filled, _GAPS)))
    found = Distinct.of(filled.slice(0, _SAMPLE))
    votes = Counter[Any]()
    for cell, count in zip(map(cleaned, found.cells), found.counts, strict=True):
        votes[cell if cell is None else _kind_of_cell(cell)] += count
    del votes[None]
    kind, count = max(votes.items(), key=lambda vote: vote[1], default=("category", 0))
    return kind if count > votes.total() / 2 else "category"  # type: ignore[return-value]


def _kind_of_cell(cell: Any) -> str:
    if not isinstance(cell, str) or cell.lower() in _TRUTHS:
        return "number"
    if _LOCAL_DATE.fullmatch(cell):
        return "local date"
    if ISO_DATE.fullmatch(cell):
        return "date"
    return (
        "number" if _LOOKS_NUMERIC.fullmatch(cell) or _NUMBER["."].fullmatch(cell) else "category"
    )


def _is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def decimal_mark(columns: Sequence[Any], where: str) -> str:
    """The mark that some number of the file can only be read with."""
    written = [column for column in columns if _is_text(column)]
    for rows in (_SAMPLE // 4, None):  # The first rows nearly always settle it.
        texts = set()
        for column in (column.slice(0, rows) for column in written):
            marked = pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ","))
            texts |= {text.strip() for text in pc.unique(column.filter(marked)).to_pylist()}
        fits = {mark: {t for t in texts if form.fullmatch(t)} for mark, form in _NUMBER.items()}
        if (points := len(fits["."] - fits[","])) or fits[","] - fits["."]:
            return "." if points >= len(fits[","] - fits["."]) else ","
    if doubtful := sorted(fits["."]):
        raise InputError(
            f"'{doubtful[0]}' in {where} could have a decimal or a thousands mark; "
            'set data.decimal to "." or ",".'
        )
    return "."


def numbers(column: Any, mark: str, name: str, where: str) -> NDArray[np.float64]:
    """NaN where a cell is missing. A date is its number of days."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.asarray(_plain_numbers(column, mark).to_numpy(), np.float64)
    found, values = Distinct.of(column), []
    for position, cell in enumerate(map(cleaned, found.cells)):
        if (value := _number(cell, mark)) is None:
            raise InputError(
                f"Row {found.first_row_of(position)} of {where} has {cell!r:.40} in the numeric "
                f"column '{name}'; correct it, or list the column in data.categories or "
                "data.ignore."
            )
        values.append(value)
    return np.array(values, np.float64)[found.codes]


def _plain_numbers(column: Any, mark: str) -> Any:
    """Raises unless Arrow can read them all, which is fifty times as fast."""
    if not _is_text(column):
        return column.cast(pa.float64(), safe=False)
    if mark == ",":  # A thousands mark is left in the way, for the slow path to read.
        column = pc.replace_substring(pc.replace_substring(column, ".", "'"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.float64())
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(trimmed, _GAPS), None, trimmed).cast(pa.float64())


def _number(cell: Any, mark: str) -> float | None:
    if cell is None or cell in _DASHES:
        return math.nan
    if not isinstance(cell, str):
        return float(cell)
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    if _NUMBER[mark].fullmatch(typed := fold(cell).replace("−", "-")):
        return float(typed.translate(_TO_PLAIN[mark]))
    return days_of(cell)
