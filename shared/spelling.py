"""Comparing names that people type."""

import re
import unicodedata


def fold(name: object) -> str:
    """A name without the differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", "").split()).casefold()


def label_text(cell: object) -> str:
    """A spreadsheet may save the code 1 as 1.0."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", " ".join(str(cell).split()))


def label_key(name: object) -> str:
    """The same for all the ways in which tools write one class: 1, 1.0, +1, 01 and true."""
    text = fold(label_text(name)).removesuffix(".")
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return str(int(text))
    return {"false": "0", "true": "1"}.get(text, text)
