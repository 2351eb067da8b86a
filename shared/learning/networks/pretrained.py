"""A published image model with a fresh head, as a real attacker would start from."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.learning.pretrained import ImageModel, digest_of, image_model
from shared.modalities import ImageSpec


class Pretrained(Architecture[ImageSpec]):
    kind: Literal["pretrained"] = "pretrained"
    name: str
    """Of a timm or Hugging Face model, or its folder."""
    size: int | None = Field(None, ge=32, le=1024)
    """The side that images are stretched to. Left out: the one that the model was trained on."""

    reads: ClassVar[str] = "image"

    def weights_digest(self) -> str:
        return digest_of(self.name)

    def layers(self, inputs: ImageSpec, classes: int) -> Classifier:
        model = image_model(self.name, classes)
        size = (self.size, self.size) if self.size else model.shape[:2]
        return Classifier(_AsTrained(model, size), nn.Sequential(model.network))


class _AsTrained(nn.Module):
    def __init__(self, model: ImageModel, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        factor, offset = model.pixels.affine()
        self.factor = nn.Buffer(torch.tensor(factor).view(-1, 1, 1))
        self.offset = nn.Buffer(torch.tensor(offset).view(-1, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        from torchvision.transforms.v2.functional import resize

        pixels = images.float().permute(0, 3, 1, 2)
        stretched: torch.Tensor = resize(pixels, list(self.size), antialias=False)
        return stretched * self.factor - self.offset
