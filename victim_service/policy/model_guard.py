"""ModelGuard-W (Tang et al. 2024): move score to the least likely classes, keeping the label.

It minimises Σ y′·log y within an L1 distance of y. Given the served top score, that linear
programme is solved greedily, and its optimum is convex in that score; so a search over one number
replaces a solver, for all rows at once.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from victim_service.policy.base import Perturbation, Probabilities, Seeds

LEAD = 1e-4
FLOOR = 1e-6
_GRID = np.linspace(0, 1, 9)
_ZOOMS = 10
_OVERSPENDING_COST = 1e3


class ModelGuard(Perturbation):
    kind: Literal["modelguard"] = "modelguard"
    epsilon: float = Field(1.0, ge=0.001, le=2)
    """The largest L1 distance between true and served scores."""

    needs_all_scores: ClassVar[bool] = True

    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        order = np.argsort(-probabilities, axis=1, kind="stable")
        true = np.take_along_axis(probabilities, order, axis=1)[:, None]
        rows, classes = np.arange(len(true)), true.shape[2]
        costs = np.log(true + FLOOR)
        low = np.full((len(true), 1), (1 + (classes - 1) * LEAD) / classes)
        high = np.minimum(true[..., 0] + self.epsilon / 2, 1)
        for _ in range(_ZOOMS):
            tops = low + (high - low) * _GRID
            served = self._given_top(true, tops[..., None])
            overspent = np.maximum(np.abs(served - true).sum(axis=2) - self.epsilon, 0)
            best = ((served * costs).sum(axis=2) + _OVERSPENDING_COST * overspent).argmin(axis=1)
            low = tops[rows, np.maximum(best - 1, 0), None]
            high = tops[rows, np.minimum(best + 1, len(_GRID) - 1), None]
        changed = np.empty_like(probabilities)
        np.put_along_axis(changed, order, served[rows, best], axis=1)
        return changed

    def _given_top(self, true: Probabilities, top: Probabilities) -> Probabilities:
        """The best scores with this top one, exceeding ε only if nothing else is possible."""
        others, cap = true[..., 1:], top - LEAD
        ideal = _first(1 - top, np.broadcast_to(cap, (*top.shape[:2], others.shape[2])))[..., ::-1]
        capped = np.minimum(others, cap)
        freed = 1 - top - capped.sum(axis=2, keepdims=True)
        spent = (np.abs(true[..., :1] - top) + (others - capped).sum(axis=2, keepdims=True)) / 2
        # Moving an amount from one class to another costs twice that in distance.
        spare = np.maximum(self.epsilon / 2 - spent - np.abs(freed) / 2, 0)
        taken = _first(spare + np.maximum(-freed, 0), np.maximum(capped - ideal, 0))
        gaps = np.maximum(ideal - capped, 0)[..., ::-1]
        given = _first(freed + taken.sum(axis=2, keepdims=True), gaps)[..., ::-1]
        return np.concatenate([top, capped - taken + given], axis=2)


def _first(amount: Probabilities, room: Probabilities) -> Probabilities:
    """Pour `amount` into the classes in order, each up to its room."""
    return np.asarray(np.clip(amount - (room.cumsum(axis=2) - room), 0, room))
