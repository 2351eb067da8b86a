"""Whole-batch image augmentation on `[rows, height, width, channels]`, valued 0 to 255."""

import numpy as np
import torch
from torch.nn import functional


def shift(
    images: torch.Tensor, mirror: bool, light: bool, rng: np.random.Generator
) -> torch.Tensor:
    """Pad by an eighth of the size (4 pixels at 32), crop at random, and mirror half.

    A light shift is half as far, and pads by reflection so that no black edge appears.
    """
    count, height, width, _ = images.shape
    pad = max(min(height, width) // (16 if light else 8), 1)
    if light:
        padded = functional.pad(images.permute(0, 3, 1, 2), (pad,) * 4, "reflect").permute(
            0, 2, 3, 1
        )
    else:
        padded = functional.pad(images, (0, 0, pad, pad, pad, pad))
    top, left = torch.from_numpy(rng.integers(0, 2 * pad + 1, (2, count)))
    windows = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
    crops = windows[torch.arange(count), top, left]
    if mirror:
        chosen = torch.from_numpy(np.flatnonzero(rng.random(count) < 0.5))
        crops[chosen] = crops[chosen].flip(2)
    return crops


def distort(images: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """AutoAugment-style changes: two of rotation, shear, brightness, contrast and colour."""
    count = len(images)
    applied = rng.random((5, count)).argsort(axis=0) < 2
    draws = torch.from_numpy(rng.uniform(-1, 1, (5, count)) * applied)
    rotation, shear, brightness, contrast, colour = draws.to(images.device, torch.float32)

    cos, sin, zero = (0.35 * rotation).cos(), (0.35 * rotation).sin(), torch.zeros_like(shear)
    warp = torch.stack([cos, 0.3 * shear - sin, zero, sin, cos, zero], dim=1).view(count, 2, 3)
    pixels = images.permute(0, 3, 1, 2).float()
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(warp, list(pixels.shape), align_corners=False)
        pixels = functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)

    def away_from(base: torch.Tensor | float, amount: torch.Tensor) -> torch.Tensor:
        return base + (pixels - base) * (1 + 0.5 * amount.view(count, 1, 1, 1))

    pixels = away_from(0.0, brightness)
    pixels = away_from(pixels.mean(dim=(1, 2, 3), keepdim=True), contrast)
    pixels = away_from(pixels.mean(dim=1, keepdim=True), colour)
    return pixels.clamp(0, 255).permute(0, 2, 3, 1).contiguous()
