"""DeepFool (Moosavi-Dezfooli et al. 2016): ask about what lies nearest the copy's boundaries."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from attacker_client.strategies.base import Knowledge, Selector
from shared.learning.network_model import network_of
from shared.learning.ranking import highest
from shared.learning.training import to_device
from shared.protocols.answers import Indices

MAX_STEPS = 50
OVERSHOOT = 1.02
RIVALS = 9
"""Only the next most likely classes are tried, since each costs a backward pass."""
_BATCH = 128


class DeepFool(Selector):
    kind: Literal["deepfool"] = "deepfool"
    max_candidates: PositiveInt = 5000
    """A random sample of this size is searched, if there are more."""

    needs_gradients: ClassVar[bool] = True

    def select(
        self, knowledge: Knowledge, candidates: Indices, count: int, rng: np.random.Generator
    ) -> Indices:
        sample = rng.permutation(candidates)[: max(self.max_candidates, count)]
        pool, copy, distances = knowledge.pool, network_of(knowledge.copy), []
        for start in range(0, len(sample), _BATCH):
            encoded = to_device(
                pool.task.inputs.encode(pool.inputs[sample[start : start + _BATCH]])
            )
            distances.append(boundary_distances(copy.body, copy.embedding(encoded).detach()))
        return sample[highest(-torch.cat(distances).cpu().numpy(), count, rng)]


def boundary_distances(body: nn.Module, points: torch.Tensor) -> torch.Tensor:
    """The length of the perturbation that changes each point's class; infinite if none is found."""
    with torch.no_grad():
        logits = body(points)
    ranked = logits.topk(min(RIVALS + 1, logits.shape[1])).indices
    shifts = torch.zeros_like(points)
    distances = torch.full((len(points),), torch.inf, device=points.device)
    active = torch.arange(len(points), device=points.device)
    for _ in range(MAX_STEPS + 1):
        moved = (points[active] + OVERSHOOT * shifts[active]).requires_grad_()
        flipped = _flipped(body, moved, ranked[active, 0])
        distances[active[flipped]] = OVERSHOOT * shifts[active[flipped]].flatten(1).norm(dim=1)
        active = active[~flipped]
        if len(active) == 0:
            break
        shifts[active] += _step(body, moved[~flipped], ranked[active])
    return distances


@torch.no_grad()
def _flipped(body: nn.Module, points: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    flipped: torch.Tensor = body(points).argmax(dim=1) != original
    return flipped


def _step(body: nn.Module, points: torch.Tensor, ranked: torch.Tensor) -> torch.Tensor:
    """The shortest move to any rival's boundary, were the network linear."""
    logits = body(points).gather(1, ranked)
    shortest = torch.full((len(points),), torch.inf, device=points.device)
    step = torch.zeros_like(points)
    for rival in range(1, ranked.shape[1]):
        gap = logits[:, rival] - logits[:, 0]
        (normal,) = torch.autograd.grad(gap.sum(), points, retain_graph=True)
        slope = normal.flatten(1).norm(dim=1).clamp(min=1e-12)
        distance = (gap.detach().abs() + 1e-5) / slope
        nearer, shortest = distance < shortest, torch.minimum(distance, shortest)
        step[nearer] = torch.einsum("n,n...->n...", distance / slope, normal)[nearer]
    return step
