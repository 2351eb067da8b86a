"""Pieces that networks share."""

from typing import cast

import torch
from torch import nn
from torch.nn import functional


class PixelScaling(nn.Module):
    """Scale 0..255 to about unit variance. The permuted view is already channels-last."""

    def __init__(self, block: int = 1) -> None:
        super().__init__()
        self.block = block

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = images.float().permute(0, 3, 1, 2)
        return (functional.avg_pool2d(pixels, self.block) if self.block > 1 else pixels) / 64 - 2


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.shortcut(features) + self.branch(features))


class GlobalMean(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.mean(dim=(2, 3))


class StridedProjection(nn.Conv2d):
    """A 1 x 1 convolution that subsamples its input first.

    Torch's own strided one crashes in its backward pass on AVX2, given few channels-last channels.
    """

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)
        self.step = stride

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward(features[:, :, :: self.step, :: self.step])


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def conv_unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """A 3 x 3 convolution, batch normalisation and ReLU."""
    from torchvision.ops import Conv2dNormActivation  # It takes a second to load.

    return cast(nn.Sequential, Conv2dNormActivation(inputs, outputs, 3, stride))
