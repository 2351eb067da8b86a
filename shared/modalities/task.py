"""The public face of a classifier."""

from pydantic import Field

from shared.config import StrictModel, is_unset
from shared.modalities import InputSpec
from shared.protocols.io_spec import IoSpec

MODEL_NAME = "victim"


class Task(StrictModel):
    """What an API's documentation would say: its classes and what it takes."""

    classes: tuple[str, ...] = Field(min_length=2)
    inputs: InputSpec
    wire: IoSpec | None = Field(None, exclude_if=is_unset)
    """For someone else's service."""
