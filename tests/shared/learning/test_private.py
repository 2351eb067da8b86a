"""Private training: no row moves a step by more than the clip, and the noise is really added."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from shared.datasets import ReadOptions, load_dataset
from shared.errors import InputError
from shared.learning.encoder_cache import EncoderCache
from shared.learning.learner import Examples
from shared.learning.networks import NETWORKS
from shared.learning.private import DpSgd, noise_multiplier, with_separate_rows
from shared.learning.specs import LearnerSpec
from shared.learning.training import to_device
from shared.modalities import ImageSpec, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle, Privacy, copy_bundle
from tests.support.topics import TOPICS, texts

CLIP = 0.01
CANCER = load_dataset("breast-cancer", None, ReadOptions(kind="table"))
IMAGES = ImageSpec(height=16, width=16, channels=3)
CASES = {
    "small": (IMAGES, {"width": 8}),
    "vgg16": (IMAGES, {"width": 4}),
    "resnet18": (IMAGES, {"width": 4}),
    "wide-resnet": (IMAGES, {"k": 1}),
    "dpcnn": (TextSpec(buckets=16), {"width": 8}),
    "mlp": (CANCER.task.inputs, {}),
}


def step_on(network, inputs, noise=0):
    moved = copy.deepcopy(network)
    descent = torch.optim.SGD(moved.parameters(), 1)
    DpSgd(noise, CLIP, 1, 1, 3).train(moved, descent, inputs, to_device(np.ones(len(inputs), int)))
    before, after = (parameters_to_vector(each.parameters()).detach() for each in (network, moved))
    return after - before


@pytest.mark.parametrize("kind", CASES)
def test_a_row_adds_exactly_one_clipped_gradient(kind):
    (spec, settings), rng = CASES[kind], np.random.default_rng(0)
    architecture = NETWORKS.validate_python({"kind": kind} | settings)
    network = with_separate_rows(architecture.build(Task(classes=("a", "b"), inputs=spec), rng))
    inputs = to_device(spec.encode(spec.noise(5, rng)))
    moved = step_on(network, inputs) - step_on(network, inputs[1:])
    assert float(moved.norm()) == pytest.approx(CLIP, rel=0.02)


def test_a_step_gets_its_noise_once_and_never_the_same():
    network, inputs = torch.nn.Linear(100, 100).to(to_device(np.ones(1)).device), np.zeros((7, 100))
    first, second = (step_on(network, to_device(inputs).float(), noise=50) for _ in range(2))
    assert float(first.std()) == pytest.approx(50 * CLIP, rel=0.05)
    assert abs(float(torch.cosine_similarity(first, second, dim=0))) < 0.06


def test_the_accounting_agrees_with_the_exact_gaussian_mechanism():
    # One Gaussian release at ε = 1 and δ = 10⁻⁵ needs σ = 3.731 (Balle and Wang 2018).
    assert 3.731 <= noise_multiplier(Privacy(epsilon=1, delta=1e-5), 1, 25) / 5 < 3.9


def fitted(examples, folder, **spec):
    learner = LearnerSpec(**spec).learner(examples.task.inputs, EncoderCache(folder / "encoders"))
    learner.fit(examples, np.random.default_rng(0)).save_bundle(folder / "made")
    copy_bundle(folder / "made", folder / "moved")
    return Bundle(folder / "moved")


def test_a_private_network_learns_and_its_bundle_states_the_guarantee(tmp_path):
    examples = Examples.labelled(CANCER.task, CANCER.inputs[:400], CANCER.labels[:400])
    bundle = fitted(examples, tmp_path, epsilon=8)
    assert bundle.record.privacy == Privacy(epsilon=8, delta=1e-5)
    says = bundle.probabilities(CANCER.inputs[400:]).argmax(axis=1)
    assert (says == CANCER.labels[400:]).mean() > 0.8
    with pytest.raises(InputError, match="under one in 400"):
        fitted(examples, tmp_path, epsilon=8, delta=0.01)


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 8}])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_head_learns_with_or_without_privacy(encoder, tmp_path, privacy, classes):
    topics, head = np.arange(400) % classes, {"kind": "head", "encoder": encoder}
    examples = Examples.labelled(TOPICS, texts(topics, 0), topics)
    bundle = fitted(examples, tmp_path, network=head, **privacy)
    assert (bundle.probabilities(texts(topics, 1)).argmax(axis=1) == topics).mean() > 0.95
    assert bool(bundle.record.privacy) == bool(privacy)
