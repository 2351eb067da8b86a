"""mexmi-plus: what it reads from an answer, and when it stops trusting scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.learning.distillation import looks_perturbed
from shared.learning.targets import decimals_of, imputed
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from tests.support.attacks import run
from tests.support.processes import API_KEY, Server
from victim_service.policy import AnswerPolicy

LONGER = {"step": None, "recipe": {"epochs": 1, "min_steps": 60}}


@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 8), st.integers(1, 5))
def test_imputed_scores_agree_with_the_answer_and_keep_its_order(seed, classes, top_k, decimals):
    raw = np.random.default_rng(seed).dirichlet(np.full(classes, 0.1), 50).astype(np.float32)
    answers = AnswerPolicy(top_k=top_k, decimals=decimals).apply(raw)
    assert decimals_of(answers) <= decimals
    full = imputed(answers, classes, decimals)
    shown = np.take_along_axis(full, answers.labels, axis=1)
    assert full.min() > 0
    assert np.allclose(full.sum(axis=1), 1, atol=1e-5)
    assert np.array_equal(shown, -np.sort(-full, axis=1)[:, : shown.shape[1]])


@pytest.mark.parametrize("score", [0, 0.1, 1])
def test_degenerate_answers_give_finite_targets(score):
    answers = Answers(
        np.tile(np.arange(5, dtype=np.int32), (4, 1)), np.full((4, 5), score, np.float32)
    )
    assert np.isfinite(np.log(imputed(answers, 10, decimals_of(answers)))).all()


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
        [100, 200, 250],
        True,
    )
    random, plus = (np.abs(copy - true).sum(axis=1).mean() for copy in copies.values())
    assert plus < random


def test_it_falls_back_to_labels_under_modelguard(victim, pool, digits, tmp_path):
    with Server(
        victim.folder, tmp_path, "--perturb", '{kind = "modelguard", epsilon = 2}'
    ) as server:
        outcome = run(server.url, API_KEY, pool, tmp_path / "run", "mexmi-plus", **LONGER)
    says = Bundle(tmp_path / "run/copy").probabilities(digits).argmax(axis=1)
    assert not outcome.trusted_scores
    assert (says == victim.probabilities(digits).argmax(axis=1)).mean() > 0.8
