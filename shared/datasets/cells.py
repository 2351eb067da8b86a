"""What a table's cells mean: numbers, categories or nothing. Ambiguity is refused, not guessed."""

import re
from collections.abc import Sequence
from typing import Any

from shared.errors import InputError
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
_LOOKS_NUMERIC = re.compile(r"[-+−($€£ ]*\d[\d.,\s'’]*[-%)$€£ ]*")


def cleaned(cells: Sequence[Any]) -> list[Any]:
    """None for a missing cell, and text without stray spaces."""
    meanings: dict[Any, Any] = {}
    for cell in dict.fromkeys(c for c in cells if isinstance(c, str)):
        meanings[cell] = None if fold(cell) in MISSING else " ".join(cell.split())
    return [
        meanings[c] if isinstance(c, str) else str(c).lower() if isinstance(c, bool) else c
        for c in cells
    ]


def holds_numbers(cells: Sequence[Any]) -> bool:
    """Whether most cells are numbers. A stray word among them is then a mistake to report."""
    known = [cell for cell in cells[:10_000] if cell is not None]
    numeric = sum(
        not isinstance(cell, str)
        or cell.lower() in _TRUTHS
        or bool(_LOOKS_NUMERIC.fullmatch(cell) or _NUMBER["."].fullmatch(cell))
        for cell in known
    )
    return numeric > len(known) / 2


def decimal_mark(columns: Sequence[Sequence[Any]], where: str) -> str:
    """The mark that some number of the file can only be read with."""
    texts = {
        cell for cells in columns for cell in cells if isinstance(cell, str) and not cell.isdigit()
    }
    fits = {mark: {t for t in texts if pattern.fullmatch(t)} for mark, pattern in _NUMBER.items()}
    if (points := len(fits["."] - fits[","])) or fits[","] - fits["."]:
        return "." if points >= len(fits[","] - fits["."]) else ","
    if doubtful := sorted(text for text in fits["."] if {".", ","} & set(text)):
        raise InputError(
            f"'{doubtful[0]}' in {where} could have a decimal or a thousands mark; "
            'set data.decimal to "." or ",".'
        )
    return "."


def numbers(cells: Sequence[Any], mark: str, column: str, where: str) -> list[Any]:
    plain = str.maketrans({mark: "."} | dict.fromkeys(f"{_THOUSANDS[mark]} \xa0\u202f'"))
    values: dict[Any, Any] = {None: None}
    for row, cell in enumerate(cells):
        if cell in values:
            continue
        if not isinstance(cell, str):
            values[cell] = cell
        elif cell.lower() in _TRUTHS:
            values[cell] = _TRUTHS[cell.lower()]
        elif _NUMBER[mark].fullmatch(typed := fold(cell).replace("−", "-")):
            values[cell] = float(typed.translate(plain))
        else:
            raise InputError(
                f"Row {row + 1} of {where} has {cell!r:.40} in the numeric column '{column}'; "
                "correct it, or list the column in data.categories or data.ignore."
            )
    return [values[cell] for cell in cells]


def categories(cells: Sequence[Any]) -> list[str | None]:
    return [None if cell is None else label_text(cell) for cell in cells]


def label_text(cell: Any) -> str:
    """A spreadsheet may save the code 1 as 1.0."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", " ".join(str(cell).split()))
