"""Muon (Jordan et al. 2024): momentum whose update is orthogonalised before it is applied.

Torch's own takes only matrices, and always works in bfloat16, which many processors emulate.
"""

from collections.abc import Iterable

import torch

from shared.learning.hardware import has_bfloat16

MOMENTUM = 0.9
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_ITERATIONS = 4


class Muon(torch.optim.Optimizer):
    """For convolution kernels, each read as a matrix with a row for every output channel."""

    def __init__(self, kernels: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel not in self.state:
                self.state[kernel] = {"momentum": torch.zeros_like(kernel)}
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            # In channels-last order, flattening copies nothing.
            ahead = kernel.grad.lerp(momentum, MOMENTUM).permute(0, 2, 3, 1)
            update = _orthogonalise(ahead.flatten(1)).view(ahead.shape).permute(0, 3, 1, 2)
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Push every singular value towards 1, by Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-7)
    if has_bfloat16():
        matrix = matrix.bfloat16()
        for _ in range(_ITERATIONS):
            matrix = torch.addmm(matrix, _polynomial(matrix @ matrix.T), matrix, beta=_LINEAR)
        return matrix
    # The same steps on the small Gram matrix take half the work, and need float32's precision.
    gram = matrix @ matrix.T
    linear = _LINEAR * torch.eye(len(gram), device=gram.device)
    product = step = linear + _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = step @ gram @ step
        step = linear + _polynomial(gram)
        product = step @ product
    return product @ matrix


def _polynomial(gram: torch.Tensor) -> torch.Tensor:
    return torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
