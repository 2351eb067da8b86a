"""Strategies and scorers, each against a plain statement of the method."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from scipy.spatial.distance import cdist
from torch import nn

from attacker_client.client.journal import Journal
from attacker_client.client.oracle import Answered
from attacker_client.extraction import records
from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.scorers import ScorerContext, Unsupervised
from attacker_client.scorers.shadow import Shadow
from attacker_client.strategies import Knowledge, Strategy
from attacker_client.strategies.deepfool import OVERSHOOT, boundary_distances
from mexmi_lab.preparation.truth import Origin
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.learning.checkpoints import load_checkpoint
from shared.learning.learner import Examples
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.learning.training import predict
from shared.modalities import ImageSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from tests.support.attacks import run
from tests.support.processes import wait_until

CIFAR = Task(classes=tuple("0123456789"), inputs=ImageSpec(height=32, width=32, channels=3))


def select(name, probabilities, held, count):
    """Choose among the rows after the first `held`, given the copy's outputs."""
    pool = Pool(CIFAR, np.zeros(len(probabilities)), None)
    knowledge = Knowledge(pool, Answered(None, np.arange(held), None), None, None, 0)
    vars(knowledge)["probabilities"] = np.asarray(probabilities, np.float32)
    strategy = TypeAdapter(Strategy).validate_python(name)
    return strategy.select(knowledge, knowledge.unqueried, count, np.random.default_rng(0)).tolist()


def test_entropy_and_margin_on_a_worked_example():
    probabilities = [[1, 0, 0], [0.5, 0.49, 0.01], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]]
    assert select("entropy", probabilities, 1, 2) == [2, 1]
    assert select("margin", probabilities, 1, 2) == [1, 2]


@given(st.integers(0, 999))
def test_k_center_equals_the_version_with_a_distance_matrix(seed):
    points = np.random.default_rng(seed).dirichlet(np.ones(4), 60)
    centres = list(range(5))
    for _ in range(12):
        centres.append(int(cdist(points, points[centres]).min(axis=1).argmax()))
    assert select("k-center", points, 5, 12) == centres[5:]


def test_k_center_never_repeats_a_row_when_outputs_are_equal():
    assert sorted(select("k-center", np.full((9, 2), 0.5), 1, 8)) == list(range(1, 9))


def test_deepfool_finds_the_nearest_boundary_of_a_linear_model():
    torch.manual_seed(0)
    model, points = nn.Linear(6, 5), torch.randn(50, 6)
    with torch.no_grad():
        logits, best = model(points).max(dim=1)
        normals = (model.weight[None] - model.weight[best][:, None]).norm(dim=2)
        exact = (
            ((logits[:, None] - model(points)) / normals).nan_to_num(torch.inf).min(dim=1).values
        )
    assert torch.allclose(boundary_distances(model, points), OVERSHOOT * exact, atol=1e-3)


@pytest.fixture(scope="module")
def answers(victim, pool):
    return Answers.best_of(victim.probabilities(pool.inputs), 5)


@pytest.fixture(scope="module")
def start(victim, pool, truth, answers):
    rows = np.flatnonzero(truth.pool_origins != Origin.FOREIGN)[:100]
    network, donor = truth.record.setup.victim.network, victim.folder / "network.safetensors"
    initial = Answered(pool.inputs[rows], rows, answers[rows])
    learner = NetworkLearner(network, FastRecipe(min_steps=150))
    return ScorerContext(pool, initial, Answers.join([]), learner, 0, donor)


def test_a_shadow_that_trains_longer_is_surer_of_its_own_rows(start):
    short, long = (Shadow(epochs=epochs).build(start) for epochs in (None, 300))
    assert long.training_outputs.max(1).mean() > short.training_outputs.max(1).mean()


def test_features_pass_the_hard_rows_of_the_victims_kind_that_confidence_drops(start, pool, truth):
    held, is_own = start.initial, truth.pool_origins != Origin.FOREIGN
    examples = Examples.answered(pool.task, held.inputs, held.answers)
    knowledge = Knowledge(
        pool, held, start.learner.fit(examples, np.random.default_rng(0)), None, 0
    )
    confidence = knowledge.probabilities.max(axis=1)
    is_hard = is_own & (confidence < np.quantile(confidence[is_own], 0.2))
    published, ours = (
        Unsupervised().build(replace(start, as_published=way)).for_shortlist(knowledge).is_member
        for way in (True, False)
    )
    assert ours[is_hard].mean() > max(published[is_hard].mean() + 0.3, 0.7)
    assert ours[~is_own].mean() < 0.15


@pytest.mark.parametrize("few_shot", ["none", "augmented", "transferred"])
def test_a_shadow_tells_confident_answers_from_doubtful_ones(start, answers, truth, few_shot):
    scores = Shadow(few_shot=few_shot).build(start).of_victim(answers).scores
    assert (
        scores[truth.pool_origins == Origin.MEMBER].mean()
        > scores[truth.pool_origins == Origin.FOREIGN].mean() + 0.15
    )


def test_the_ideal_attacker_selects_members_and_must_be_given_them(
    server, key, pool, truth, tmp_path
):
    with pytest.raises(InputError, match="needs the true members"):
        run(server.url, key, pool, tmp_path, "ideal")
    members = np.flatnonzero(truth.pool_origins == Origin.MEMBER)
    run(
        server.url,
        key,
        pool,
        tmp_path,
        "ideal",
        PrivilegedInputs(members),
        budget=150,
        strategy="deepfool",
    )
    assert set(pool.rows(Journal(tmp_path).pool_ids(150)[50:])) < set(members)


def test_an_ensemble_is_saved_and_served_as_the_mean_of_its_members(server, key, pool, tmp_path):
    run(server.url, key, pool, tmp_path, "random", budget=50, ensemble=2)
    copy = load_checkpoint(tmp_path / records.COPY_FOLDER, pool.task).network
    one, two = (predict(member, pool.task.inputs, pool.inputs) for member in copy.members)
    assert not np.array_equal(one, two)
    assert np.allclose(
        Bundle(tmp_path / "copy").probabilities(pool.inputs), (one + two) / 2, atol=0.02
    )


@pytest.mark.parametrize(("preset", "step"), [("jbda", 26), ("t-rnd", 64)])
def test_prada_catches_synthetic_queries(server, pool, truth, tmp_path, preset, step):
    account, natural = server.new_key(), Pool.of(pool.task, truth.honest_inputs[:300])
    run(server.url, account["secret"], natural, tmp_path, preset, recipe={"min_steps": 100})
    seeds = natural.inputs[natural.rows(Journal(tmp_path).pool_ids(100))]
    assert np.abs(np.load(tmp_path / "made-up/round-1.npy").astype(int) - seeds).max() == step
    assert server.used(account["secret"]) == 300
    path = f"/alerts?key_id={account['id']}"
    wait_until(lambda: "distances" in {alert["reason"] for alert in server.admin("GET", path)}, 20)
