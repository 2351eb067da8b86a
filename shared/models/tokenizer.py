"""A text model's `tokenizer.json`."""

from pathlib import Path
from typing import Any

TOKENIZER_FILE = "tokenizer.json"


def load_tokenizer(folder: Path, max_length: int) -> Any:
    """It cuts long texts short, and pads none."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length)
    return tokenizer
