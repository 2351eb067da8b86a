"""Comparing names that people type."""

import unicodedata


def fold(name: object) -> str:
    """A name without the differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", "").split()).casefold()
