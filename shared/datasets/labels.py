"""From a label column to class numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from shared.datasets.base import ReadOptions, Rows
from shared.datasets.cells import MISSING, label_text
from shared.errors import InputError
from shared.protocols.answers import Indices
from shared.spelling import fold


def read_labels(
    parts: Sequence[Rows], options: ReadOptions, classes: tuple[str, ...] | None
) -> tuple[tuple[str, ...], Indices]:
    """The classes and each row's number among them. A model's own `classes` fix their order."""
    listed = [_listed_names(part, options) for part in parts]
    texts = [
        t for part, names in zip(parts, listed, strict=True) for t in _texts(part, options, names)
    ]
    counts = Counter(texts)
    missing = [text for text in counts if fold(text) in MISSING]
    if missing and classes is None and not listed[0]:
        raise InputError(
            f"{parts[0].name} has the label '{missing[0]}'; remove those rows, "
            "or list it in data.classes."
        )
    if classes is None:
        # The commonest spelling stands for all that differ only in case or a final full stop.
        # Folders are another matter: those of letters, say, can differ in case alone.
        key = _key if parts[0].files is None else str
        spellings = {key(text): text for text in sorted(counts, key=lambda t: (counts[t], t))}
        classes = listed[0] or tuple(sorted(sorted(spellings.values()), key=_natural))
        if len(classes) < 2:
            raise InputError(f"The labels of {parts[0].name} name fewer than two classes.")
    number_of = {_key(name): number for number, name in enumerate(classes)}
    if not any(_key(text) in number_of for text in counts):
        number_of = {str(number): number for number in range(len(classes))}
    for text in counts:
        if _key(text) not in number_of:
            raise InputError(
                f"The label {text!r:.60} in {parts[0].name} is not one of the model's classes "
                f"({', '.join(classes[:5])}{', …' if classes[5:] else ''}), by name or number."
            )
    exact = {name: number for number, name in enumerate(classes)}
    numbers = {text: exact.get(text, number_of[_key(text)]) for text in counts}
    return classes, np.array([numbers[text] for text in texts], np.int64)


def _listed_names(rows: Rows, options: ReadOptions) -> tuple[str, ...] | None:
    """The names that Hugging Face's `datasets` library keeps beside numbered labels."""
    described = orjson.loads((rows.table.schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(options.label, {}).get("names")
    return tuple(map(str, names)) if names else None


def _texts(rows: Rows, options: ReadOptions, names: tuple[str, ...] | None) -> list[str]:
    cells: list[Any] = rows.column(options.label, "set data.label.").to_pylist()
    for row, cell in enumerate(cells):
        unnamed = names and cell not in range(len(names))
        if cell is None or unnamed or isinstance(cell, list | dict) or str(cell).strip() == "":
            raise InputError(f"Row {row + 1} of {rows.name} has no usable label.")
    texts = {cell: names[cell] if names else label_text(cell) for cell in set(cells)}
    return [texts[cell] for cell in cells]


def _key(text: str) -> str:
    return fold(text).removesuffix(".")


def _natural(text: str) -> tuple[int, str]:
    return (int(text), "") if text.isdecimal() else (-1, _key(text))
