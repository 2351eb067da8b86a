"""The signed gradient step behind FGSM, JbDA and T-RND."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from shared.learning.training import chunks_of, to_device
from shared.modalities import Inputs, Modality


def step_away(
    network: nn.Module, spec: Modality, inputs: Inputs, labels: NDArray[Any], size: float
) -> Inputs:
    """Move each value by `size` of its range, so that `labels` lose probability.

    A negative size moves towards them.
    """
    moved = []
    for rows in chunks_of(inputs):
        values = to_device(spec.encode(inputs[rows])).float().requires_grad_()
        loss = functional.cross_entropy(network(values), to_device(labels[rows]).long())
        (gradient,) = torch.autograd.grad(loss, values)
        moved.append(spec.nudge(inputs[rows], size * gradient.sign().cpu().numpy()))
    return np.concatenate(moved)
