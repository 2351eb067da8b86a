"""The one training loop, for victims, copies and shadows alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from shared.errors import MexmiError
from shared.learning.augmentation import augment
from shared.learning.hardware import device, fast_precision
from shared.learning.networks import Classifier
from shared.learning.recipes import Recipe, Schedule
from shared.modalities import Inputs, Modality
from shared.progress import track
from shared.protocols.answers import Floats

PREDICTION_ROWS = 256
_PREDICTION_BYTES = 1 << 20
"""Of inputs. A network's activations are hundreds of times as large."""

Objective = Callable[[Classifier, float], torch.Tensor]
"""Draws a batch and returns its loss, given the share of training that is done."""


def to_device(array: NDArray[Any]) -> torch.Tensor:
    return torch.tensor(array, device=device())


@dataclass(frozen=True)
class TrainingSet:
    """Inputs with a target distribution and a weight each."""

    inputs: Inputs
    targets: Floats
    weights: Floats

    def __len__(self) -> int:
        return len(self.inputs)

    def batches(
        self, spec: Modality, size: int, rng: np.random.Generator
    ) -> Iterator[list[torch.Tensor]]:
        """Endless `[encoded, targets, weights]` batches, from tensors kept on the device."""
        columns = [to_device(c) for c in (spec.encode(self.inputs), self.targets, self.weights)]
        for rows in shuffled_batches(len(self), size, rng):
            chosen = to_device(rows)
            yield [column.index_select(0, chosen) for column in columns]


def shuffled_batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[NDArray[Any]]:
    """Batches run on across epochs, so all have one shape and no row is dropped."""
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(rows)])
        yield waiting[:size]
        waiting = waiting[size:]


def weighted_cross_entropy(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return (weights * functional.cross_entropy(logits.float(), targets, reduction="none")).mean()


def train_supervised(
    network: Classifier,
    sets: Sequence[TrainingSet],
    spec: Modality,
    recipe: Recipe,
    schedule: Schedule,
    rng: np.random.Generator,
    description: str = "Training",
) -> Classifier:
    """Each batch is drawn from all of the sets in equal parts."""
    sources = [each.batches(spec, schedule.batch_size // len(sets), rng) for each in sets]

    def objective(network: Classifier, done: float) -> torch.Tensor:
        encoded, targets, weights = map(torch.cat, zip(*map(next, sources), strict=True))
        logits = network(augment(encoded, spec, recipe.augmentation, rng))
        return weighted_cross_entropy(logits, targets, weights)

    return train(network, objective, schedule.steps, spec, recipe, description)


def train(
    network: Classifier,
    objective: Objective,
    steps: int,
    spec: Modality,
    recipe: Recipe,
    description: str,
    after_step: Callable[[], None] = lambda: None,
) -> Classifier:
    """Return the network after its last step: nothing here may pick a checkpoint by test data."""
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: recipe.rate_factor(step / steps))
        for optimiser in recipe.optimisers(network, spec)
    ]
    network.train()
    with track(description, steps) as advance:
        for step in range(steps):
            with fast_precision():
                loss = objective(network, step / steps)
            network.zero_grad()
            loss.backward()
            for schedule in schedules:
                schedule.optimizer.step()
                schedule.step()
            after_step()
            advance(1)
    if not loss.isfinite():
        raise MexmiError("Training diverged; lower the recipe's learning_rate.")
    return network.eval()


def chunks_of(inputs: Inputs) -> Iterator[slice]:
    """Rows that a network can take at once."""
    size = int(np.clip(_PREDICTION_BYTES // max(inputs[:1].nbytes, 1), 1, PREDICTION_ROWS))
    return (slice(start, start + size) for start in range(0, len(inputs), size))


@torch.no_grad()
def predict(network: nn.Module, spec: Modality, inputs: Inputs) -> Floats:
    """Class probabilities, worked out in chunks so that memory does not grow with the pool."""
    network.eval()
    chunks = []
    with fast_precision():
        for rows in chunks_of(inputs):
            logits = network(to_device(spec.encode(inputs[rows])))
            chunks.append(logits.float().softmax(dim=1).cpu().numpy())
    return np.concatenate(chunks)
