"""Run as a program: trains each network, narrow and wider, and prints the kinds and precision."""

import numpy as np

from shared.datasets import ReadOptions, load_dataset
from shared.learning import hardware
from shared.learning.learner import Examples
from shared.learning.networks import NETWORKS
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.modalities import ImageSpec, TextSpec
from shared.modalities.task import Task

WIDTHS = (4, 5, 6, 8)
CONVOLUTIONAL = [
    *({"kind": kind, "width": w} for kind in ("small", "resnet18", "vgg16") for w in WIDTHS),
    {"kind": "wide-resnet", "k": 1},
]
TABLE = load_dataset("breast-cancer", None, ReadOptions(kind="table")).task.inputs
CASES = [
    *((ImageSpec(height=28, width=28, channels=1), network) for network in CONVOLUTIONAL),
    *((ImageSpec(height=32, width=32, channels=3), network) for network in CONVOLUTIONAL),
    (TextSpec(), "dpcnn"),
    (TABLE, "mlp"),
]

for spec, network in CASES:
    rng, architecture = np.random.default_rng(0), NETWORKS.validate_python(network)
    print(architecture.kind, hardware.describe().precision, flush=True)
    inputs = spec.noise(16, rng)
    examples = Examples.labelled(Task(classes=("a", "b"), inputs=spec), inputs, np.arange(16) % 2)
    learner = NetworkLearner(architecture, FastRecipe(epochs=1, min_steps=3, batch_size=16))
    assert np.isfinite(learner.fit(examples, rng).probabilities(inputs)).all()
