"""From a label column to class numbers."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import orjson

from shared.datasets.base import ReadOptions, Rows
from shared.datasets.cells import MISSING, Distinct, cleaned
from shared.errors import InputError
from shared.protocols.answers import Indices
from shared.spelling import fold, label_key, label_text


def read_labels(
    parts: Sequence[Rows], options: ReadOptions, classes: tuple[str, ...] | None
) -> tuple[tuple[str, ...], Indices]:
    """The classes and each row's number among them. A model's own `classes` fix their order."""
    listed = [_listed_names(part, options) for part in parts]
    columns = [_texts(part, options, names) for part, names in zip(parts, listed, strict=True)]
    counts = Counter[str]()
    for column in columns:
        for text, count in zip(column.cells, column.counts, strict=True):
            counts[text] += count
    missing = [text for text in counts if fold(text) in MISSING]
    if missing and classes is None and not listed[0]:
        raise InputError(
            f"{parts[0].name} has the label '{missing[0]}'; remove those rows, "
            "or list it in data.classes."
        )
    if classes is None:
        # The commonest spelling stands for all that differ only in case or a final full stop.
        # Folders are another matter: those of letters, say, can differ in case alone.
        key = _spelling if parts[0].files is None else str
        spellings = {key(text): text for text in sorted(counts, key=lambda t: (counts[t], t))}
        classes = listed[0] or tuple(sorted(sorted(spellings.values()), key=_natural))
        if len(classes) < 2:
            raise InputError(f"The labels of {parts[0].name} name fewer than two classes.")
        if not listed[0] and _are_measurements(classes, counts.total()):
            raise InputError(
                f"Column '{options.label}' of {parts[0].name} has {len(classes):,} values in "
                f"{counts.total():,} rows, so it is not a classifier's label; name the column "
                "that is with --label or data.label."
            )
    number_of = {label_key(name): number for number, name in enumerate(classes)}
    if not any(label_key(text) in number_of for text in counts):
        number_of = {str(number): number for number in range(len(classes))}
    exact, numbered = {name: number for number, name in enumerate(classes)}, []
    for part, column in zip(parts, columns, strict=True):
        numbers = [exact.get(text, number_of.get(label_key(text))) for text in column.cells]
        if None in numbers:
            at = numbers.index(None)
            raise InputError(
                f"The label {column.cells[at]!r:.60} in row {column.first_row_of(at)} of "
                f"{part.name} is not one of the model's classes "
                f"({', '.join(classes[:5])}{', …' if classes[5:] else ''}), by name or number."
            )
        numbered.append(np.array(numbers, np.int64)[column.codes])
    return classes, np.concatenate(numbered)


def are_hidden(rows: Rows, options: ReadOptions) -> bool:
    """A benchmark's test split often has no labels, or −1 for each."""
    if (name := rows.find(options.label)) is None:
        return True
    found = map(cleaned, Distinct.of(rows.table[name]).cells)
    return all(cell is None or label_key(cell) == "-1" for cell in found)


def _are_measurements(classes: Sequence[str], rows: int) -> bool:
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", name)) for name in classes)
    return fractions > 20 or len(classes) > max(0.7 * rows, 50)


def _listed_names(rows: Rows, options: ReadOptions) -> tuple[str, ...] | None:
    """The names that Hugging Face's `datasets` library keeps beside numbered labels."""
    described = orjson.loads((rows.table.schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(options.label, {}).get("names")
    return tuple(map(str, names)) if names else None


def _texts(rows: Rows, options: ReadOptions, names: tuple[str, ...] | None) -> Distinct:
    column = rows.column(options.label, "set data.label.")
    found = Distinct.of(column)
    for position, cell in enumerate(found.cells):
        unnamed = names and cell not in range(len(names))
        if cell is None or unnamed or column.type.num_fields or str(cell).strip() == "":
            raise InputError(
                f"Row {found.first_row_of(position)} of {rows.name} has no usable label."
            )
    return Distinct([names[c] if names else label_text(c) for c in found.cells], found.codes)


def _spelling(text: str) -> str:
    return fold(text).removesuffix(".")


def _natural(text: str) -> tuple[int, str]:
    return (int(text), "") if text.isdecimal() else (-1, _spelling(text))
