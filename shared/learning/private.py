"""Differentially private training (DP-SGD), with Opacus's clipping, noise and accounting.

Batches and noise come from the system's entropy. Whoever knew their seed could take the noise out.
"""

import math
import secrets
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize, pad

from shared.errors import InputError
from shared.learning.heads import HeadLearner
from shared.learning.learner import Examples, Learner, Model
from shared.learning.network_model import NetworkModel
from shared.learning.supervised import NetworkLearner
from shared.learning.training import to_device
from shared.modalities import Inputs, Modality
from shared.models.bundle import WEIGHTS_FILE, BundleRecord, Privacy
from shared.progress import track
from shared.protocols.answers import Floats

HEAD_STEPS = 50
HEAD_CLIP = 0.25
HEAD_LARGEST_STEP = 8
"""Of a class's weights. With many rows or little noise, a larger one would overshoot."""
HEAD_CONSTANT = 0.2
"""The input that stands for a bias. A larger one would take more of each clipped gradient."""
NETWORK_CLIP = 1.0
NETWORK_RATE = 0.01
NETWORK_STEPS_AN_EPOCH = 10
_IMAGES_AT_ONCE = 64
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class PrivateModel(Model):
    model: Model
    privacy: Privacy

    def probabilities(self, inputs: Inputs) -> Floats:
        return self.model.probabilities(inputs)

    def save_bundle(self, folder: Path) -> None:
        self.model.save_bundle(folder)
        # A network's layers are no longer those that its weights' file names.
        (folder / WEIGHTS_FILE).unlink(missing_ok=True)
        BundleRecord.read(folder).replace(privacy=self.privacy).write(folder)


@dataclass(frozen=True)
class PrivateLearner(Learner):
    ordinary: HeadLearner | NetworkLearner
    epsilon: float
    delta: float | None

    def expect(self, spec: Modality, *row_sets: Inputs) -> None:
        self.ordinary.expect(spec, *row_sets)

    def fit(self, examples: Examples, rng: np.random.Generator) -> PrivateModel:
        privacy = Privacy(epsilon=self.epsilon, delta=self.delta or min(1e-5, 0.1 / len(examples)))
        if privacy.delta * len(examples) >= 1:
            raise InputError(
                f"delta must be under one in {len(examples):,}, the number of training rows."
            )
        if isinstance(self.ordinary, HeadLearner):
            return PrivateModel(_fit_head(self.ordinary, examples, privacy), privacy)
        return PrivateModel(_fit_network(self.ordinary, examples, privacy, rng), privacy)


def _fit_head(learner: HeadLearner, examples: Examples, privacy: Privacy) -> Model:
    model, vectors = learner.begin(examples, "centred")
    layers, (rows, width), classes = model.layers, vectors.shape, len(examples.task.classes)
    # The mean of unit vectors costs as much privacy as one more step does.
    noise = noise_multiplier(privacy, 1, HEAD_STEPS + 1)
    blur = torch.from_numpy(np.random.default_rng().normal(0, noise, width))
    layers.centre.copy_((normalize(vectors).sum(dim=0) + blur) / rows)
    linear = nn.Linear(width + 1, classes, bias=False)
    nn.init.zeros_(linear.weight)
    # At the first of these rates, the noise in each weight ends with a deviation of 1.
    rate = min(1 / (noise * math.sqrt(HEAD_STEPS)), HEAD_LARGEST_STEP * classes / rows)
    descent = torch.optim.SGD(linear.parameters(), rate / HEAD_CLIP)
    inputs = pad(layers.scaled(vectors), (0, 1), value=HEAD_CONSTANT)
    labels = torch.tensor(examples.answers.labels[:, 0]).long()
    DpSgd(noise, HEAD_CLIP, 1, HEAD_STEPS, _ROWS_AT_ONCE).train(linear, descent, inputs, labels)
    layers.weight.copy_(linear.weight.detach()[:, :-1])
    layers.bias.copy_(HEAD_CONSTANT * linear.weight.detach()[:, -1])
    return model


def _fit_network(
    learner: NetworkLearner, examples: Examples, privacy: Privacy, rng: np.random.Generator
) -> Model:
    spec, share = examples.task.inputs, 1 / NETWORK_STEPS_AN_EPOCH
    network = with_separate_rows(learner.architecture.build(examples.task, rng))
    steps = NETWORK_STEPS_AN_EPOCH * (learner.recipe.epochs or spec.fast_epochs)
    at_once = _IMAGES_AT_ONCE if spec.kind != "table" else _ROWS_AT_ONCE
    DpSgd(noise_multiplier(privacy, share, steps), NETWORK_CLIP, share, steps, at_once).train(
        network,
        torch.optim.Adam(network.parameters(), NETWORK_RATE),
        to_device(spec.encode(examples.inputs)),
        to_device(examples.answers.labels[:, 0]).long(),
        lambda done: 1 - done,
    )
    return NetworkModel(examples.task, learner.architecture, network.eval())


def with_separate_rows(network: nn.Module) -> nn.Module:
    """A network in which each row has a gradient of its own, that Opacus can measure."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.BatchNorm2d):
                groups = nn.GroupNorm(math.gcd(8, layer.num_features), layer.num_features)
                setattr(parent, name, groups.to(next(network.parameters()).device))
            elif getattr(layer, "inplace", False):
                layer.inplace = False  # type: ignore[assignment]
            elif isinstance(layer, nn.Conv2d):  # Opacus misreads channels-last inputs.
                layer.register_forward_pre_hook(_contiguous)
    return network.to(memory_format=torch.contiguous_format)


def _contiguous(layer: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0].contiguous()


@cache
def noise_multiplier(privacy: Privacy, share: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    # Its search passes through orders and noise levels that it warns about, and then leaves.
    with warnings.catch_warnings(action="ignore"):
        return float(
            get_noise_multiplier(
                target_epsilon=privacy.epsilon,
                target_delta=privacy.delta,
                sample_rate=share,
                steps=steps,
                accountant="prv",
            )
        )


@dataclass(frozen=True)
class DpSgd:
    noise: float
    """As a multiple of `clip`."""
    clip: float
    share: float
    """Each row's chance of being in a step's batch."""
    steps: int
    rows_at_once: int

    def train(
        self,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        inputs: torch.Tensor,
        labels: torch.Tensor,
        rate_factor: Callable[[float], float] = lambda done: 1,
    ) -> None:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping as Clipped
        from opacus.optimizers import DPOptimizerFastGradientClipping as Noisy
        from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping as Loss

        terms = {"max_grad_norm": self.clip, "loss_reduction": "sum"}
        clipped, source = Clipped(network.train(), **terms), torch.Generator(inputs.device)
        noisy = Noisy(
            optimiser,
            noise_multiplier=self.noise,
            expected_batch_size=None,
            generator=source,
            **terms,
        )
        loss = Loss(clipped, noisy, nn.CrossEntropyLoss(reduction="sum"), "sum")
        (group,), chance = optimiser.param_groups, np.random.default_rng()
        rate = group["lr"]
        # Torch warns that the first layer's input needs no gradient.
        with track("Training privately", self.steps) as advance, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook")
            for step in range(self.steps):
                group["lr"] = rate * rate_factor(step / self.steps)
                source.manual_seed(secrets.randbits(63))  # Torch keeps too few bits of one seed.
                batch = np.flatnonzero(chance.random(len(inputs)) < self.share)
                # An empty batch must still get its noise, so one row stands in with no weight.
                parts = torch.from_numpy(batch if len(batch) else np.zeros(1, np.int64))
                for left, rows in reversed(list(enumerate(parts.split(self.rows_at_once)))):
                    noisy.signal_skip_step(left > 0)
                    (loss(clipped(inputs[rows]), labels[rows]) * min(len(batch), 1)).backward()
                    noisy.step()
                    noisy.zero_grad()
                advance(1)
        clipped.to_standard_module()
