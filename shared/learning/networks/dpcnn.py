"""The deep pyramid CNN for text (Johnson and Zhang 2017), without unsupervised embeddings."""

from typing import ClassVar, Literal, cast

import torch
from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.learning.networks.layers import GlobalMean, Residual
from shared.modalities import TextSpec


class Dpcnn(Architecture[TextSpec]):
    kind: Literal["dpcnn"] = "dpcnn"
    width: int = Field(48, ge=4, le=1024)
    """The original has 250."""

    reads: ClassVar[str] = "text"

    def layers(self, inputs: TextSpec, classes: int) -> Classifier:
        def conv() -> nn.Module:
            return nn.Conv2d(self.width, self.width, (1, 3), padding=(0, 1))

        def block() -> nn.Module:
            return Residual(nn.ReLU(), conv(), nn.ReLU(True), conv())

        body, length = nn.Sequential(conv(), block()), inputs.words
        while length > 2:
            body.append(nn.Sequential(nn.MaxPool2d((1, 3), (1, 2), (0, 1)), block()))
            length = (length + 1) // 2
        head = [GlobalMean(), nn.Linear(self.width, classes)]
        return Classifier(_Words(inputs.buckets, self.width), body.extend(head))


class _Words(nn.Module):
    """Lays a text out as an image one pixel high, since 2-D kernels are the faster ones."""

    def __init__(self, buckets: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Embedding(buckets, width, padding_idx=0)
        # Words that training never meets keep their first vector, which must not drown the rest.
        self.vectors.weight.data.mul_(0.01)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.vectors(tokens)).unsqueeze(1).permute(0, 3, 1, 2)
