"""VGG16 with batch normalisation (Simonyan and Zisserman 2015), with one linear layer on top."""

from typing import ClassVar, Literal

from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.learning.networks.layers import GlobalMean, PixelScaling, conv_unit
from shared.modalities import ImageSpec

_BLOCKS = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))  # Width, as a multiple of the first; depth.


class Vgg16(Architecture[ImageSpec]):
    kind: Literal["vgg16"] = "vgg16"
    width: int = Field(64, ge=4, le=256)
    """Of the first block: 64 is the original, and 16 a quarter of it."""

    reads: ClassVar[str] = "image"

    def layers(self, inputs: ImageSpec, classes: int) -> Classifier:
        body, channels = nn.Sequential(), int(inputs.channels)
        for multiple, depth in _BLOCKS:
            width = multiple * self.width
            units = [conv_unit(width if index else channels, width) for index in range(depth)]
            body.append(nn.Sequential(*units, nn.MaxPool2d(2, ceil_mode=True)))
            channels = width
        return Classifier(PixelScaling(), body.extend([GlobalMean(), nn.Linear(channels, classes)]))
