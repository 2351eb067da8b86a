"""Several models from one learner, which answer with the mean of their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shared.learning.learner import Examples, Learner, Model, StagedLearner
from shared.learning.network_model import NetworkModel
from shared.learning.networks.ensemble import MeanOfNetworks
from shared.modalities import Inputs
from shared.models.bundle import seal_blend
from shared.models.runtimes.blend import Pooling, pooled
from shared.protocols.answers import Floats


@dataclass(frozen=True)
class Ensemble(StagedLearner):
    member: Learner
    size: int

    @property
    def base(self) -> Learner:
        return self.member.base

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        first = self.member.finish(model, examples, rng)
        members = [first, *(self.member.fit(examples, own) for own in rng.spawn(self.size - 1))]
        networks = [each.network for each in members if isinstance(each, NetworkModel)]
        # One graph keeps the gradients, and runs anywhere.
        if isinstance(first, NetworkModel) and len(networks) == len(members):
            return replace(first, network=MeanOfNetworks(networks))
        return BlendedModel(members, [1 / self.size] * self.size, "probabilities")


class BlendedModel(Model):
    def __init__(
        self, members: Sequence[Model], weights: Sequence[float], pooling: Pooling
    ) -> None:
        self.task = members[0].task
        self.members, self.weights, self.pooling = members, weights, pooling

    def probabilities(self, inputs: Inputs) -> Floats:
        votes = [member.probabilities(inputs) for member in self.members]
        return pooled(votes, self.weights, self.pooling)

    def save_bundle(self, folder: Path) -> None:
        names = [f"member-{number}" for number in range(len(self.members))]
        for name, member in zip(names, self.members, strict=True):
            member.save_bundle(folder / name)
        seal_blend(folder, self.task, dict(zip(names, self.weights, strict=True)), self.pooling)
