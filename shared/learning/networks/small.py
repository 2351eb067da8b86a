"""The default image network, sized for a CPU."""

from typing import ClassVar, Literal

from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.learning.networks.layers import GlobalMean, PixelScaling, Residual, conv, conv_unit
from shared.modalities import ImageSpec


class Small(Architecture[ImageSpec]):
    """A stride-2 stem and two residual stages: 19 million multiplications at 32 x 32."""

    kind: Literal["small"] = "small"
    width: int = Field(32, ge=4, le=512)

    reads: ClassVar[str] = "image"

    def layers(self, inputs: ImageSpec, classes: int) -> Classifier:
        width = self.width
        # Cost grows with the area, so large images are averaged down to under 64 pixels a side.
        block = min(inputs.height, inputs.width) // 64 + 1
        body = nn.Sequential(
            conv_unit(inputs.channels, width, stride=2),
            _stage(width, 2 * width),
            _stage(2 * width, 4 * width),
            GlobalMean(),
            nn.Linear(4 * width, classes),
        )
        return Classifier(PixelScaling(block), body)


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    # Pooling first leaves normalisation a quarter of the values.
    return nn.Sequential(
        conv(inputs, outputs),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(outputs),
        nn.ReLU(True),
        Residual(conv_unit(outputs, outputs), conv_unit(outputs, outputs)),
    )
