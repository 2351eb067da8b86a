"""MixMatch (Berthelot et al. 2019), with which MExMI boosts its copy on the inferred members."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from shared.learning.augmentation import augment
from shared.learning.learner import Examples, Learner, Model
from shared.learning.network_model import NetworkModel
from shared.learning.networks import Classifier
from shared.learning.supervised import NetworkLearner, training_set
from shared.learning.training import shuffled_batches, to_device, train, weighted_cross_entropy

UNLABELLED_BATCH = 32
TEMPERATURE = 0.5
MIXING_ALPHA = 0.75
UNLABELLED_WEIGHT = 75
RAMP_PASSES = 450
"""The unlabelled term reaches its full weight after the paper's 150 epochs of three passes.

A short run must not get there sooner, or the network learns little but its own first guesses.
"""
AVERAGE_DECAY = 0.999


@dataclass(frozen=True)
class MixMatch(Learner):
    supervised: NetworkLearner

    @property
    def base(self) -> Learner:
        return self.supervised

    def finish(self, model: Model, examples: Examples, rng: np.random.Generator) -> Model:
        return self.fit(examples, rng) if examples.unlabelled else model

    def fit(self, examples: Examples, rng: np.random.Generator) -> Model:
        """Train a fresh network, and return it with its weights averaged over the last steps."""
        if not (unlabelled := examples.unlabelled):
            return self.supervised.fit(examples, rng)
        spec, recipe = examples.task.inputs, self.supervised.recipe
        network = self.supervised.architecture.build(examples.task, rng)
        schedule = recipe.boost_schedule(len(examples), spec)
        steps, batch = schedule.steps, schedule.batch_size
        passes = steps * batch / len(examples)
        labelled_batches = training_set(examples).batches(spec, batch, rng)
        unlabelled_batches = shuffled_batches(len(unlabelled), min(batch, UNLABELLED_BATCH), rng)

        def objective(network: Classifier, done: float) -> torch.Tensor:
            encoded, targets, weights = next(labelled_batches)
            extra = to_device(spec.encode(unlabelled.inputs(next(unlabelled_batches))))
            views = augment(torch.cat([encoded, extra, extra]), spec, recipe.augmentation, rng)
            share = rng.beta(MIXING_ALPHA, MIXING_ALPHA)
            return mixmatch_loss(
                network,
                views,
                targets,
                weights,
                partners=to_device(rng.permutation(len(views))),
                partner_share=min(share, 1 - share),
                unlabelled_weight=UNLABELLED_WEIGHT * min(done * passes / RAMP_PASSES, 1),
            )

        live = [value for value in network.state_dict().values() if value.is_floating_point()]
        averaged = [value.clone() for value in live]
        # A short run needs a shorter memory, or the average would still hold the initial weights.
        update = get_ema_multi_avg_fn(max(min(AVERAGE_DECAY, 1 - 20 / steps), 0))
        train(
            network, objective, steps, spec, recipe, "Boosting", lambda: update(averaged, live, 0)
        )
        for value, average in zip(live, averaged, strict=True):
            value.copy_(average)
        return NetworkModel(examples.task, self.supervised.architecture, network)


def mixmatch_loss(
    network: Classifier,
    views: torch.Tensor,
    targets: torch.Tensor,
    weights: torch.Tensor,
    partners: torch.Tensor,
    partner_share: float,
    unlabelled_weight: float,
) -> torch.Tensor:
    """`views` holds the labelled rows, then the unlabelled ones in two augmentations."""
    count, embedded = len(targets), network.embedding(views)
    with torch.no_grad():
        guesses = network.body(embedded[count:]).float().softmax(dim=1)
        guess = guesses.unflatten(0, (2, -1)).mean(dim=0) ** (1 / TEMPERATURE)
        guess /= guess.sum(dim=1, keepdim=True)

    def mix(values: torch.Tensor) -> torch.Tensor:
        return torch.lerp(values, values[partners], partner_share)

    targets = mix(torch.cat([targets, guess, guess]))
    weights = mix(torch.cat([weights, weights.new_ones(len(guesses))]))
    logits: torch.Tensor = network.body(mix(embedded)).float()
    supervised = weighted_cross_entropy(logits[:count], targets[:count], weights[:count])
    errors = weights[count:, None] * (logits[count:].softmax(dim=1) - targets[count:])
    return supervised + unlabelled_weight * errors.square().mean()
