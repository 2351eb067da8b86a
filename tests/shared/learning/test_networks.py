"""Networks, recipes and losses, each against a plain statement of the method."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from shared.errors import InputError
from shared.learning.checkpoints import load_checkpoint
from shared.learning.learner import Examples
from shared.learning.mixmatch import mixmatch_loss
from shared.learning.muon import Muon
from shared.learning.network_model import borrow_early_layers
from shared.learning.networks import NETWORKS
from shared.learning.recipes import FastRecipe, PaperRecipe
from shared.learning.supervised import NetworkLearner
from shared.modalities import ImageSpec, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from tests.support.processes import environment

CIFAR = Task(classes=tuple("0123456789"), inputs=ImageSpec(height=32, width=32, channels=3))


@pytest.mark.parametrize(
    ("network", "parameters"),
    [("resnet18", 11_173_962), ("wide-resnet", 36_479_194), ("vgg16", 14_724_042)],
)
def test_networks_have_the_size_of_their_namesakes(network, parameters):
    with torch.device("meta"):
        layers = NETWORKS.validate_python(network).layers(CIFAR.inputs, 10)
    assert sum(weights.numel() for weights in layers.parameters()) == parameters


@pytest.mark.parametrize(
    "network",
    [
        {"kind": "resnet18", "width": 4},
        {"kind": "wide-resnet", "k": 1},
        {"kind": "vgg16", "width": 4},
    ],
)
def test_networks_learn_and_serve_what_they_learned(network, truth, tmp_path):
    rows = np.flatnonzero(truth.victim_labels < 2)
    inputs, labels = truth.victim_inputs[rows], truth.victim_labels[rows]
    recipe = FastRecipe(epochs=1, min_steps=60, batch_size=16, learning_rate=0.01)
    learner = NetworkLearner(NETWORKS.validate_python(network), recipe)
    examples = Examples.labelled(truth.record.task, inputs, labels)
    learner.fit(examples, np.random.default_rng(0)).save_bundle(tmp_path)
    assert (Bundle(tmp_path).probabilities(inputs).argmax(axis=1) == labels).mean() > 0.85


@pytest.mark.slow
def test_every_network_trains_on_a_processor_with_only_avx2():
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.every_network"],
        env=environment(ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    kinds = set(NETWORKS.json_schema()["discriminator"]["mapping"]) - {"pretrained"}
    assert set(done.stdout.split()) == kinds | {"float32"}


def test_the_paper_recipe_is_the_papers():
    recipe, network = PaperRecipe(), nn.Linear(1, 1)
    settings = recipe.optimisers(network, CIFAR.inputs)[0].defaults
    expected = {"lr": 0.03, "momentum": 0.5, "nesterov": True, "weight_decay": 1e-4}
    assert expected.items() < settings.items()
    assert recipe.optimisers(network, TextSpec())[0].defaults["lr"] == 0.01
    steps = recipe.schedule(1000, CIFAR.inputs).steps
    assert steps == 150 * 32
    assert [recipe.rate_factor(step / steps) for step in (0, 100 * 32 - 1, 100 * 32)] == [1, 1, 0.1]


def test_training_shrinks_with_the_job():
    def work(rows):
        schedule = FastRecipe().schedule(rows, CIFAR.inputs)
        return schedule.steps * schedule.batch_size

    assert 10 * work(7) <= work(100) < work(1000) / 2


def test_a_donor_gives_its_early_layers_only(victim):
    def built(network):
        return NETWORKS.validate_python(network).build(victim.task, np.random.default_rng(0))

    donor, fresh = victim.folder / "network.safetensors", built({"kind": "small", "width": 8})
    borrow_early_layers(fresh, donor)
    pairs = zip(fresh.body, load_checkpoint(victim.folder, victim.task).network.body, strict=True)
    same = [
        torch.equal(next(a.parameters()), next(b.parameters())) for a, b in pairs if a.state_dict()
    ]
    assert same == [True, True, False, False]
    with pytest.raises(InputError, match="another architecture"):
        borrow_early_layers(built("small"), donor)


def test_muon_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.randn(8, 4, 3, 3))
    matrix = nn.Parameter(kernel.detach().flatten(1).clone())
    ours = Muon([kernel], lr=0.1, weight_decay=0.5)
    theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.5, momentum=0.9, ns_steps=4)
    for _ in range(3):
        before = matrix.detach().clone()
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
        update = matrix - 0.95 * before
        assert (kernel.flatten(1) - matrix).norm() < 0.1 * update.norm()


def test_mixmatchs_loss_on_a_worked_example():
    """The inputs are log-probabilities, which the network passes on unchanged."""
    network = nn.ModuleDict({"embedding": nn.Identity(), "body": nn.Identity()})
    views = torch.tensor([[0.8, 0.2], [0.9, 0.1], [0.6, 0.4]]).log()

    def loss(partner_share):
        targets, weights = torch.tensor([[1.0, 0]]), torch.tensor([2.0])
        partners = torch.tensor([1, 2, 0])
        return float(mixmatch_loss(network, views, targets, weights, partners, partner_share, 10))

    # The two views average 0.75, which sharpens to 0.9.
    assert loss(0) == pytest.approx(-2 * np.log(0.8) + 10 * (0**2 + 0.3**2) / 2)

    # Mixed half and half, the odds are geometric means, and targets and weights plain ones.
    first, second, third = (odds / (1 + odds) for odds in np.sqrt([4 * 9, 9 * 1.5, 1.5 * 4]))
    supervised = -1.5 * (0.95 * np.log(first) + 0.05 * np.log(1 - first))
    unsupervised = ((second - 0.9) ** 2 + (1.5 * (third - 0.95)) ** 2) / 2
    assert loss(0.5) == pytest.approx(supervised + 10 * unsupervised, rel=1e-5)
