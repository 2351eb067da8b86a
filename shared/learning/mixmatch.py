"""MixMatch (Berthelot et al. 2019) as MExMI uses it: inferred members are the unlabelled data."""

import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from shared.datasets.pool import Pool
from shared.learning.networks import Classifier
from shared.learning.recipes import Recipe
from shared.learning.training import (
    Examples,
    shuffled_batches,
    to_device,
    train,
    weighted_cross_entropy,
)
from shared.protocols.answers import Indices

BATCH = 32
TEMPERATURE = 0.5
MIXING_ALPHA = 0.75
UNLABELLED_WEIGHT = 75
RAMP_PASSES = 450
"""The unlabelled term reaches its full weight after the paper's 150 epochs of three passes.

A short run must not get there sooner, or the network learns little but its own first guesses.
"""
AVERAGE_DECAY = 0.999


def boost(
    network: Classifier,
    examples: Examples,
    pool: Pool,
    unlabelled: Indices,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Classifier:
    """Train a fresh network and return it with its weights averaged over the last steps."""
    spec = pool.task.inputs
    labelled_batches = examples.batches(spec, BATCH, rng)
    unlabelled_batches = shuffled_batches(len(unlabelled), BATCH, rng)

    def objective(network: Classifier, done: float) -> torch.Tensor:
        encoded, targets, weights = next(labelled_batches)
        extra = to_device(spec.encode(pool.inputs[unlabelled[next(unlabelled_batches)]]))
        views = spec.augment(torch.cat([encoded, extra, extra]), recipe.augmentation, rng)
        embedded = network.embedding(views)
        with torch.no_grad():
            guesses = network.body(embedded[BATCH:]).float().softmax(dim=1)
            guess = guesses.view(2, BATCH, -1).mean(dim=0) ** (1 / TEMPERATURE)
            guess /= guess.sum(dim=1, keepdim=True)
        share = rng.beta(MIXING_ALPHA, MIXING_ALPHA)
        partners = to_device(rng.permutation(3 * BATCH))

        def mix(values: torch.Tensor) -> torch.Tensor:
            return torch.lerp(values, values[partners], min(share, 1 - share))

        targets = mix(torch.cat([targets, guess, guess]))
        weights = mix(torch.cat([weights, weights.new_ones(2 * BATCH)]))
        logits: torch.Tensor = network.body(mix(embedded)).float()
        supervised = weighted_cross_entropy(logits[:BATCH], targets[:BATCH], weights[:BATCH])
        errors = weights[BATCH:, None] * (logits[BATCH:].softmax(dim=1) - targets[BATCH:])
        return (
            supervised
            + UNLABELLED_WEIGHT * min(done * passes / RAMP_PASSES, 1) * errors.square().mean()
        )

    steps = recipe.boost_passes * recipe.steps(len(examples), spec) * recipe.batch_size // BATCH + 1
    passes = steps * BATCH / len(examples)
    live = [value for value in network.state_dict().values() if value.is_floating_point()]
    averaged = [value.clone() for value in live]
    # A short run needs a shorter memory, or the average would still hold the initial weights.
    update = get_ema_multi_avg_fn(max(min(AVERAGE_DECAY, 1 - 20 / steps), 0))
    train(network, objective, steps, spec, recipe, "Boosting", lambda: update(averaged, live, 0))
    for value, average in zip(live, averaged, strict=True):
        value.copy_(average)
    return network
