"""The kinds of input. Importing them does not load torch, which the server does without."""

from typing import Annotated, Literal

from pydantic import Field

from shared.modalities.base import Features, Inputs, Modality
from shared.modalities.image import ImageSpec
from shared.modalities.table import TableSpec
from shared.modalities.text import TextSpec

InputSpec = Annotated[ImageSpec | TextSpec | TableSpec, Field(discriminator="kind")]
InputKind = Literal["image", "text", "table"]

MODALITIES: dict[InputKind, type[Modality]] = {
    "image": ImageSpec,
    "text": TextSpec,
    "table": TableSpec,
}

__all__ = [
    "MODALITIES",
    "Features",
    "ImageSpec",
    "InputKind",
    "InputSpec",
    "Inputs",
    "Modality",
    "TableSpec",
    "TextSpec",
]
