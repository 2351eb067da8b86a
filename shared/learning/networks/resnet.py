"""ResNet-18 (He et al. 2016) in its form for small images: a 3 x 3 stem and no first pooling."""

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


class ResNet18(Architecture[ImageSpec]):
    kind: Literal["resnet18"] = "resnet18"
    width: int = Field(64, ge=4, le=256)

    reads: ClassVar[str] = "image"

    def layers(self, inputs: ImageSpec, classes: int) -> Classifier:
        body, channels = nn.Sequential(conv_unit(inputs.channels, self.width)), self.width
        for stage in range(4):
            width, stride = self.width << stage, 2 if stage else 1
            body.append(nn.Sequential(_block(channels, width, stride), _block(width, width, 1)))
            channels = width
        return Classifier(PixelScaling(), body.extend([GlobalMean(), nn.Linear(channels, classes)]))


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    shortcut = None
    if stride > 1:
        shortcut = nn.Sequential(
            StridedProjection(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        )
    branch = (conv_unit(inputs, outputs, stride), conv(outputs, outputs), nn.BatchNorm2d(outputs))
    return nn.Sequential(Residual(*branch, shortcut=shortcut), nn.ReLU(True))
