"""What is read from an answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.learning.targets import decimals_of, imputed, targets_from
from shared.protocols.answers import Answers
from victim_service.policy import AnswerPolicy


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


@pytest.mark.parametrize("temperature", [None, 4])
@pytest.mark.parametrize("classes", [2, 3])
def test_hiding_one_class_teaches_as_much_as_showing_all(classes, temperature):
    raw = np.random.default_rng(0).dirichlet(np.full(classes, 5), 200).astype(np.float32)
    whole, short = (
        targets_from(AnswerPolicy(top_k=k, decimals=4).apply(raw), classes, temperature)
        for k in (classes, classes - 1)
    )
    assert np.allclose(short, whole, atol=1e-3)
