"""Any learner makes a model that can be saved, served, and used as a shadow or a reference."""

from dataclasses import replace

import numpy as np
import pytest

from attacker_client.client.oracle import Answered
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.toolkit import Toolkit
from attacker_client.scorers import ScorerContext
from attacker_client.scorers.shadow import Shadow
from shared.datasets import ReadOptions, load_dataset
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.learning.checkpoints import load_checkpoint
from shared.learning.learner import Examples, Unlabelled
from shared.learning.training_job import CheckpointCache, TrainingJob
from shared.models.bundle import Bundle, copy_bundle
from shared.protocols.answers import Answers

QUICK = {"recipe": {"epochs": 3, "min_steps": 30}}
FOREST = {"network": {"kind": "random-forest", "trees": 10}}
LEARNERS = {
    "network": QUICK,
    "mixmatch": QUICK | {"boost": True},
    "distillation": QUICK | {"distil": {"self_training_on_labels": 1}, "learners": ["network"]},
    "kernels": {"distil": {}, "learners": ["kernels"]},
    "portfolio": QUICK | {"distil": {"self_training_on_labels": 1}},
    "networks": QUICK | {"ensemble": 2},
    "forest": FOREST,
    "pseudo-labelling": FOREST | {"boost": True},
    "forests": FOREST | {"ensemble": 2},
}


@pytest.fixture(scope="module")
def data():
    return load_dataset("breast-cancer", None, ReadOptions(kind="table"))


@pytest.fixture(scope="module")
def examples(data):
    unlabelled = Unlabelled(Pool.of(data.task, data.inputs), np.arange(200, 400))
    labelled = Examples.labelled(data.task, data.inputs[:200], data.labels[:200])
    return replace(labelled, unlabelled=unlabelled)


def learner_named(name, data):
    pool = Pool.of(data.task, data.inputs[:400])
    return Toolkit(AttackSettings(budget=1, **LEARNERS[name]), pool, None).learner


@pytest.mark.parametrize("name", LEARNERS)
def test_its_model_learns_and_is_the_same_once_saved(name, data, examples, tmp_path):
    model = learner_named(name, data).fit(examples, np.random.default_rng(0))
    found = model.probabilities(data.inputs[400:])
    assert (found.argmax(axis=1) == data.labels[400:]).mean() > 0.85

    model.save_checkpoint(tmp_path / "checkpoint")
    model.save_bundle(tmp_path / "bundle")
    copy_bundle(tmp_path / "bundle", tmp_path / "moved")
    for saved in (load_checkpoint(tmp_path / "checkpoint", data.task), Bundle(tmp_path / "moved")):
        assert np.allclose(saved.probabilities(data.inputs[400:]), found, atol=0.03)


@pytest.mark.parametrize("name", LEARNERS)
def test_it_can_be_a_shadow(name, data):
    rows, pool = np.arange(200), Pool.of(data.task, data.inputs)
    initial = Answered(
        data.inputs[rows], rows, Answers.best_of(np.eye(2, dtype="f4")[data.labels[rows]], 2)
    )
    context = ScorerContext(pool, initial, Answers.join([]), learner_named(name, data), 0, None)
    answers = Answers.best_of(np.array([[0.999, 0.001], [0.55, 0.45]], np.float32), 2)
    sure, doubtful = Shadow(few_shot="none").build(context).of_victim(answers).scores
    assert 0 <= min(sure, doubtful) < max(sure, doubtful) <= 1


def test_a_blend_notices_a_replaced_member(data, examples, tmp_path):
    learner_named("forests", data).fit(examples, np.random.default_rng(0)).save_bundle(tmp_path)
    copy_bundle(tmp_path / "member-0", tmp_path / "member-1")
    with pytest.raises(InputError, match="member-1 was replaced"):
        Bundle(tmp_path)


def test_a_model_is_trained_again_only_if_something_that_makes_it_differs(data, examples, tmp_path):
    job = TrainingJob(learner_named("forest", data), examples, 0, ("copy",))
    others = [
        replace(job, seed=1),
        replace(job, learner=job.learner.replace(trees=11)),
        replace(job, examples=replace(examples, weights=2 * examples.weights)),
        replace(job, examples=examples.take(np.arange(199))),
    ]
    for each in (job, replace(job), *others):
        CheckpointCache(tmp_path).model(each)
    assert len(list(tmp_path.glob("*.seconds"))) == 1 + len(others)
