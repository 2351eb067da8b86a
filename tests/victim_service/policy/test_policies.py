"""Answer policies: their promises, and each against a plain statement of its method."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from shared.protocols.answers import Answers
from tests.support.processes import Server, outputs_of
from victim_service.policy import AnswerPolicy
from victim_service.policy.model_guard import ModelGuard

KINDS = ["noise", "reverse-sigmoid", "modelguard"]


def outputs(seed, classes):
    """Sharp and flat rows, with a one-hot and an all-tied one."""
    rng = np.random.default_rng(seed)
    rows = [rng.dirichlet(np.full(classes, alpha)) for alpha in (0.05, 0.3, 1, 5, 1000)]
    return np.array([*rows, np.eye(classes)[-1], np.full(classes, 1 / classes)], np.float32)


def seeds_of(raw):
    return lambda: [row.tobytes() for row in raw]


@given(
    st.integers(0, 999),
    st.integers(2, 30),
    st.lists(st.sampled_from(KINDS), max_size=3),
    st.integers(1, 12),
    st.integers(0, 9),
)
def test_a_policy_is_valid_keeps_the_label_and_ignores_neighbours(
    seed, classes, perturb, top_k, decimals
):
    raw, policy = (
        outputs(seed, classes),
        AnswerPolicy(perturb=perturb, top_k=top_k, decimals=decimals),
    )
    together = policy.apply(raw, seeds_of(raw))
    apart = Answers.join([policy.apply(row[None], seeds_of(row[None])) for row in raw])
    assert together.labels.shape == (len(raw), min(top_k, classes))
    assert np.array_equal(together.labels[:, 0], raw.argmax(axis=1))
    assert np.array_equal(together.labels, apart.labels)
    assert np.array_equal(together.scores, apart.scores)
    whole = policy.replace(top_k=classes, decimals=9).apply(raw, seeds_of(raw)).scores
    assert whole.min() >= 0
    assert np.allclose(whole.sum(axis=1), 1, atol=1e-5)


@given(st.integers(0, 999), st.integers(2, 12), st.sampled_from([0.01, 0.3, 1, 2]))
def test_modelguard_matches_a_linear_programme(seed, classes, epsilon):
    raw = outputs(seed, classes).astype(float)
    served, one, none = (
        ModelGuard(epsilon=epsilon).apply(raw, list),
        np.eye(classes),
        np.zeros(classes),
    )
    for true, ours in zip(raw, served, strict=True):
        costs, leads = np.log(true + 1e-6), np.delete(one - one[true.argmax()], true.argmax(), 0)
        limits = np.block([[one, -one], [-one, -one], [none, none + 1], [leads, 0 * leads]])
        bounds = [*true, *-true, epsilon, *[-1e-4] * (classes - 1)]
        best = linprog([*costs, *none], limits, bounds, [[*none + 1, *none]], [1])
        assert ours @ costs == pytest.approx(best.fun, abs=1e-3)
        assert np.abs(ours - true).sum() <= epsilon + 1e-4


def test_reverse_sigmoid_on_a_worked_example():
    # 0.9 − 0.21 (σ(0.2 ln 9) − ½) = 0.8773, and the two still sum to one.
    served = AnswerPolicy(perturb=["reverse-sigmoid"]).apply(np.array([[0.9, 0.1]], np.float32))
    assert served.scores[0].tolist() == pytest.approx([0.877, 0.123])


def test_served_noise_is_the_same_on_every_repeat_and_restart(victim, digits, tmp_path):
    answers = []
    for rows in ([0, 1, 2, 3], [3, 2, 1, 0]):
        with Server(victim.folder, tmp_path, "--perturb", '{kind = "noise", scale = 3}') as server:
            answers.append(outputs_of(server.infer(digits[rows]))["scores"][rows])
    assert np.allclose(*answers, atol=0.0011)
    plain = AnswerPolicy().apply(victim.probabilities(digits[:4])).scores
    assert np.abs(answers[0] - plain).max() > 0.01
