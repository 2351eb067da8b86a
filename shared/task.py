"""The public face of a classifier."""

from pydantic import Field

from shared.config import StrictModel
from shared.modalities import InputSpec

MODEL_NAME = "victim"


class Task(StrictModel):
    """What an API's documentation would say: its classes and what it takes."""

    classes: tuple[str, ...] = Field(min_length=2)
    inputs: InputSpec
