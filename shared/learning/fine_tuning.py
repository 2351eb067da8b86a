"""Fine-tuning a public encoder on the answers. A stack is then fitted on its new vectors."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from shared.files import content_key
from shared.learning.backbones import Backbone, load_backbone
from shared.learning.encoder_cache import EncoderCache
from shared.learning.hardware import device
from shared.learning.kernel_ridge import fit_kernels
from shared.learning.learner import Examples, Learner, Model
from shared.learning.networks import Classifier
from shared.learning.recipes import FastRecipe
from shared.learning.stacking import Stack
from shared.learning.targets import targets_from
from shared.learning.training import shuffled_batches, to_device, train, weighted_cross_entropy
from shared.modalities import Inputs, Modality
from shared.models.encoder import Encoder, Pixels
from shared.models.feature_maps import FeatureMap

EPOCHS = 2
"""At an effort of 1."""
BATCH = 16
TEMPERATURE = 2
HEAD_RATE, CONVOLUTION_RATE, TRANSFORMER_RATE = 3e-3, 5e-4, 5e-5


class _Recipe(FastRecipe):
    """Pretrained weights move slowly, and the fresh head quickly."""

    def optimisers(self, network: nn.Module, inputs: Modality) -> list[torch.optim.Optimizer]:
        assert isinstance(network, Classifier)
        convolutional = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        rate = CONVOLUTION_RATE if convolutional else TRANSFORMER_RATE
        return [
            torch.optim.AdamW(network.embedding.parameters(), rate, fused=True),
            torch.optim.AdamW(network.body.parameters(), HEAD_RATE, fused=True),
        ]


@dataclass(frozen=True)
class FineTuning(Learner):
    frozen: tuple[FeatureMap, ...]
    """The encoder that predicts the answers best is the one that is tuned."""
    effort: float
    names: tuple[str, ...] = field(repr=False)
    cache: EncoderCache = field(repr=False)

    def fit(self, examples: Examples, rng: np.random.Generator) -> Model:
        spec, inputs = examples.task.inputs, examples.inputs
        targets = targets_from(examples.answers, len(examples.task.classes), TEMPERATURE)
        errors = [
            np.square(fit_kernels(each, inputs, [targets], rng).held_out - targets).mean()
            for each in self.frozen
        ]
        best = int(np.argmin(errors))
        backbone, original = load_backbone(self.names[best], spec), self.frozen[best].encoder
        assert original is not None
        batches = shuffled_batches(len(examples), BATCH, rng)

        def objective(network: Classifier, done: float) -> torch.Tensor:
            rows = next(batches)
            logits = network(_batch(backbone, original, inputs[rows]))
            wanted, weights = to_device(targets[rows]), to_device(examples.weights[rows])
            return weighted_cross_entropy(logits, wanted, weights)

        head = nn.Linear(len(self.frozen[best].statistics), targets.shape[1])
        for values in head.parameters():
            nn.init.zeros_(values)
        network = Classifier(backbone.network, nn.Sequential(head)).to(device())
        steps, seed = math.ceil(EPOCHS * self.effort * len(examples) / BATCH), rng.integers(2**63)
        with torch.random.fork_rng():  # For dropout.
            torch.manual_seed(seed)
            train(network, objective, steps, spec, _Recipe(), "Fine-tuning")
        folder = self.cache.folder / f"tuned-{content_key(repr(self), examples.key, int(seed))}"
        backbone.export(folder)
        tuned = Encoder(folder, torch.get_num_threads())
        tuned.remember(spec, inputs, tuned.encode(spec, inputs))
        return Stack((FeatureMap.fit("encoder", spec, inputs, tuned),)).fit(examples, rng)


def _batch(backbone: Backbone, encoder: Encoder, inputs: Inputs) -> torch.Tensor:
    if isinstance(backbone.reads, Pixels):
        return to_device(backbone.reads.of(inputs))
    tokens = [torch.tensor(each) for each in encoder.tokenize(inputs)]
    return pad_sequence(tokens, batch_first=True, padding_value=-1).to(device())
