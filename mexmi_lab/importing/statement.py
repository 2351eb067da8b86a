"""What a model's owner says about it, where its file does not."""

from typing import Literal

from pydantic import PositiveFloat

from shared.config import StrictModel
from shared.datasets import Reading
from shared.errors import InputError


class Statement(StrictModel):
    classes: tuple[str, ...] | None = None
    outputs: Literal["logits", "probabilities"] | None = None
    output_name: str | None = None
    layout: Literal["channels-first", "channels-last"] | None = None
    size: tuple[int, int] | None = None
    scale: PositiveFloat | None = None
    """What a white pixel becomes, before `mean` and `std`."""
    mean: tuple[float, ...] = (0,)
    std: tuple[PositiveFloat, ...] = (1,)
    bgr: bool = False
    mirror: bool = False
    preflight: bool = True
    reading: Reading = Reading()

    def classes_or(self, own: tuple[str, ...] | None) -> tuple[str, ...]:
        if not (classes := self.classes or own):
            raise InputError(
                "The model does not name its classes; list them, in its order, with --classes."
            )
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise InputError("There must be two or more classes, each with a name of its own.")
        return classes
