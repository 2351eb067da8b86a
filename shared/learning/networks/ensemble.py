"""Several networks that answer as one."""

from collections.abc import Sequence

import torch
from torch import nn


class MeanOfNetworks(nn.Module):
    """Its logits give the mean of the members' probabilities."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        votes = [member(encoded).float().log_softmax(dim=1) for member in self.members]
        return torch.stack(votes).logsumexp(dim=0)
