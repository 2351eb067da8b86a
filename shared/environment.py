"""Keys come from the environment, never from arguments, which other users can list."""

import os


def secret_from(variable: str) -> str | None:
    return os.environ.get(variable, "").strip() or None
