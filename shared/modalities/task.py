"""What a classifier takes and gives."""

from collections.abc import Collection
from typing import Self

from pydantic import Field

from shared.config import StrictModel, is_unset
from shared.modalities import InputSpec
from shared.protocols.io_spec import Wire

MODEL_NAME = "victim"


class Task(StrictModel):
    """A model's classes and inputs. A table's spec holds values from the training rows."""

    classes: tuple[str, ...] = Field(min_length=2)
    inputs: InputSpec
    wire: Wire | None = Field(None, exclude_if=is_unset)
    """For someone else's service."""

    def as_served(self, published: Collection[str]) -> Self:
        """The task that a server checks requests against."""
        return self.model_copy(update={"inputs": self.inputs.as_served(published)})
