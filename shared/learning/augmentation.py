"""Random variants of whole batches of encoded inputs, each of which keeps its class.

torchvision's transforms draw once for a whole batch, and these draw for each row.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from shared.modalities import ImageSpec, Modality, TextSpec

Augmentation = Literal["none", "light", "standard", "rich"]

_DROPPED_WORDS = {"light": 0.15, "standard": 0.15, "rich": 0.3}
_BLANKED_CELLS = 0.1


def augment(
    encoded: torch.Tensor, spec: Modality, strength: Augmentation, rng: np.random.Generator
) -> torch.Tensor:
    if strength == "none":
        return encoded
    if isinstance(spec, ImageSpec):
        shifted = _shift(encoded, spec.mirror, strength == "light", rng)
        return _distort(shifted, rng) if strength == "rich" else shifted
    if isinstance(spec, TextSpec):
        return _blank_out(encoded, _DROPPED_WORDS[strength], 0, rng)
    return _blank_out(encoded, _BLANKED_CELLS, math.nan, rng) if strength == "rich" else encoded


def _blank_out(
    encoded: torch.Tensor, share: float, blank: float, rng: np.random.Generator
) -> torch.Tensor:
    return encoded.masked_fill(encoded.new_tensor(rng.random(encoded.shape) < share).bool(), blank)


def _shift(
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


def _distort(images: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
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
