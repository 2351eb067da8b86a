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


def conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def conv_unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU(True))
