"""mexmi-plus: that it beats random queries, and when it stops trusting scores."""

import numpy as np
import pytest

from shared.learning.perturbation import looks_perturbed
from shared.models.bundle import Bundle
from tests.support.attacks import run
from tests.support.processes import API_KEY, Server
from victim_service.policy import AnswerPolicy

LONGER = {"step": None, "recipe": {"epochs": 1, "min_steps": 60}}


@pytest.mark.parametrize(
    ("perturb", "expected"),
    [
        ([], False),
        (["modelguard"], True),
        (["reverse-sigmoid"], True),
        ([{"kind": "noise", "scale": 40}], True),
    ],
)
def test_perturbed_scores_are_noticed(victim, digits, perturb, expected):
    inputs = digits[:600]
    answers = AnswerPolicy(perturb=perturb).apply(
        victim.probabilities(inputs), lambda: victim.seeds(inputs)
    )
    assert looks_perturbed(answers, 10) == expected


def test_it_beats_random_queries_and_answers_like_the_victim(
    server, pool, victim, digits, tmp_path
):
    true, copies = victim.probabilities(digits), {}
    for preset in ("random", "mexmi-plus"):
        key = server.new_key()["secret"]
        outcome = run(server.url, key, pool, tmp_path / preset, preset, budget=250, **LONGER)
        copies[preset] = Bundle(tmp_path / preset / "copy").probabilities(digits)
    assert ([point.queries for point in outcome.rounds], outcome.trusted_scores) == (
        [25, 50, 100, 125, 167, 209, 250],
        True,
    )
    random, plus = (np.abs(copy - true).sum(axis=1).mean() for copy in copies.values())
    assert plus < random


@pytest.mark.parametrize("learners", [["kernels"], ["network"]])
def test_it_falls_back_to_labels_under_modelguard(victim, pool, digits, tmp_path, learners):
    with Server(
        victim.folder, tmp_path, "--perturb", '{kind = "modelguard", epsilon = 2}'
    ) as server:
        outcome = run(
            server.url,
            API_KEY,
            pool,
            tmp_path / "run",
            "mexmi-plus",
            learners=learners,
            initial=300,
            **LONGER,
        )
    says = Bundle(tmp_path / "run/copy").probabilities(digits).argmax(axis=1)
    assert not outcome.trusted_scores
    assert (says == victim.probabilities(digits).argmax(axis=1)).mean() > 0.8
