"""ART's KnockoffNets against a served victim, with our network and our fast precision."""

import time
import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.learning.augmentation import augment
from shared.learning.hardware import fast_precision
from shared.learning.networks import default_network


class _Thief(nn.Module):
    def __init__(self, task, augmented, rng):
        super().__init__()
        self.network = default_network(task.inputs).build(task, rng)
        self.vary = lambda x: augment(x, task.inputs, "standard" if augmented else "none", rng)

    def forward(self, images):
        with fast_precision():
            return self.network(self.vary(images) if self.training else images).float()


class SoftLoss(nn.Module):
    """Given torch's own cross-entropy, ART would reduce the scores to labels."""

    def forward(self, logits, targets):
        return functional.cross_entropy(logits, targets / targets.sum(dim=1, keepdim=True))


def steal(url, key, pool, queries, rate, augmented, seed):
    """Return the copy and the seconds that it took."""
    with warnings.catch_warnings(action="ignore"):
        from art.attacks.extraction import KnockoffNets
        from art.estimators.classification import BlackBoxClassifier, PyTorchClassifier

    task, shape, classes = pool.task, pool.task.inputs.shape, len(pool.task.classes)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    thief, sent = _Thief(task, augmented, np.random.default_rng(seed)), iter(range(queries))
    optimiser = torch.optim.AdamW(thief.parameters(), rate, weight_decay=0.1, fused=True)
    student = PyTorchClassifier(thief, SoftLoss(), shape, classes, optimiser, channels_first=False)
    with Connection(url, key) as connection:
        dialect = dialect_for(connection, task)

        def ask(images):
            return dialect.ask(images.astype(np.uint8), f"art/{next(sent)}").dense(classes)

        attack = KnockoffNets(
            BlackBoxClassifier(ask, shape, classes),
            batch_size_fit=128,
            batch_size_query=256,
            nb_epochs=30,
            nb_stolen=queries,
            use_probability=True,
            verbose=False,
        )
        started = time.perf_counter()
        attack.extract(pool.inputs, thieved_classifier=student)
        return thief.eval(), time.perf_counter() - started
