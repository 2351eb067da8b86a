"""WideResNet-28-k (Zagoruyko and Komodakis 2016)."""

from typing import ClassVar, Literal

from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.learning.networks.layers import (
    GlobalMean,
    PixelScaling,
    Residual,
    StridedProjection,
    conv,
    conv_unit,
)
from shared.modalities import ImageSpec

_BLOCKS_PER_STAGE = 4


class WideResNet(Architecture[ImageSpec]):
    kind: Literal["wide-resnet"] = "wide-resnet"
    k: int = Field(10, ge=1, le=20)

    reads: ClassVar[str] = "image"

    def layers(self, inputs: ImageSpec, classes: int) -> Classifier:
        body, channels = nn.Sequential(conv(inputs.channels, 16)), 16
        for stage in range(3):
            width = (16 << stage) * self.k
            rest = [_block(width, width, 1) for _ in range(_BLOCKS_PER_STAGE - 1)]
            body.append(nn.Sequential(_block(channels, width, 2 if stage else 1), *rest))
            channels = width
        head = [_activation(channels), GlobalMean(), nn.Linear(channels, classes)]
        return Classifier(PixelScaling(), body.extend(head))


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(True))


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    branch = (conv_unit(inputs, outputs, stride), conv(outputs, outputs))
    if inputs == outputs:
        return Residual(_activation(inputs), *branch)
    # A block that changes shape activates its input for both paths.
    shortcut = StridedProjection(inputs, outputs, stride)
    return nn.Sequential(_activation(inputs), Residual(*branch, shortcut=shortcut))
