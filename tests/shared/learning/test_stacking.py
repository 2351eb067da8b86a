"""The quick learners, against plain versions and on victims of their own kind."""

import numpy as np
import pytest
from scipy import special
from sklearn.tree import DecisionTreeRegressor

from shared.learning import kernel_ridge
from shared.learning.learner import Examples, Learner
from shared.learning.portfolio import Portfolio
from shared.learning.stacking import Stack
from shared.modalities import TableSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from shared.models.feature_maps import FeatureMap, similarities
from shared.models.terms import TreeTerm, kernel
from shared.protocols.answers import Answers

COLUMNS = [{"kind": "number", "name": f"x{n}", "centre": 0, "scale": 1} for n in range(8)]
TASK = Task(classes=("a", "b", "c"), inputs=TableSpec(columns=COLUMNS))
ROWS = np.random.default_rng(0).normal(size=(1200, 8)).astype(np.float32)
CELLS = FeatureMap.fit("cells", TASK.inputs, ROWS)


def test_leave_one_out_equals_fitting_without_the_row(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "PENALTIES", [0.3])
    rows, target = ROWS[:30], ROWS[30:60, :3]
    fits = kernel_ridge.fit_kernels(CELLS, rows, [target], np.random.default_rng(0))
    for held_out, sharpness in zip(fits.held_out, kernel_ridge.SHARPNESS, strict=True):
        gram = kernel(similarities(CELLS(rows), CELLS(rows)), sharpness)
        plain = gram[0, 1:] @ np.linalg.solve(gram[1:, 1:] + 0.3 * np.eye(29), target[1:])
        assert np.allclose(held_out[0], plain, atol=1e-3)


def test_few_support_rows_fit_many_answers(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MAX_SUPPORT", 60)
    target = np.arcsinh(ROWS[:, :3])
    fits = kernel_ridge.fit_kernels(CELLS, ROWS[:600], [target[:600]], np.random.default_rng(0))
    term = fits.weighted(np.array([0, 1], np.float32))
    assert len(term.support) == 60
    assert np.abs(term.logits(ROWS[600:]) - target[600:]).mean() < 0.1


def test_stored_trees_answer_as_scikit_learn_does():
    trees = [DecisionTreeRegressor(max_depth=d).fit(ROWS[:200], ROWS[200:400, :3]) for d in (1, 6)]
    term = TreeTerm.of_fitted([tree.tree_ for tree in trees], 0.5, spec=TASK.inputs)
    assert np.allclose(term.logits(ROWS), sum(t.predict(ROWS) for t in trees) / 2, atol=1e-5)


@pytest.mark.parametrize(
    ("logits", "leads"), [(2 * ROWS[:, :3], False), (3 * (ROWS[:, :3] > 0.4) + [0, 1, 2], True)]
)
def test_the_kind_that_suits_the_victim_takes_over(logits, leads):
    true = special.softmax(2.0 * logits, axis=1).astype(np.float32)
    examples = Examples.answered(TASK, ROWS[:200], Answers.served(true[:200], 3, 6, False))
    model = Stack((CELLS,), with_trees=True).fit(examples, np.random.default_rng(0))
    strongest = max(model.terms, key=lambda term: term.logits(ROWS).std())
    assert isinstance(strongest, TreeTerm) == leads
    assert (model.probabilities(ROWS[200:]).argmax(1) == true[200:].argmax(1)).mean() > 0.93


class Hesitant(Learner):
    """Knows the victim's logits, but is wrong about this share of the rows."""

    def __init__(self, logits, wrong):
        self.logits, self.wrong = logits, wrong

    def fit(self, examples, rng):
        self.task = examples.task
        return self

    def probabilities(self, inputs):
        logits = self.logits(inputs)
        unlucky = inputs[:, 7] < np.quantile(ROWS[:, 7], self.wrong)
        logits[unlucky] = np.roll(logits[unlucky], 1, axis=1) / 10
        return special.softmax(logits, axis=1)


@pytest.mark.parametrize(("wrong", "joins"), [(0, True), (0.1, False)])
def test_a_slow_member_that_is_clearly_behind_stays_out_of_the_blend(wrong, joins):
    def logits(inputs):
        return 3 * inputs[:, :3]

    answers = Answers.served(special.softmax(logits(ROWS), axis=1), 3, 3, False)
    examples, rng = Examples.answered(TASK, ROWS, answers), np.random.default_rng(0)
    portfolio = Portfolio(Stack((CELLS,)), (Hesitant(logits, wrong),))
    quick = portfolio.base.fit(examples, rng)
    assert (portfolio.finish(quick, examples, rng) is not quick) == joins


def test_unlabelled_neighbours_help_few_answers_and_are_kept_with_the_copy(tmp_path):
    rng, fidelities = np.random.default_rng(0), []
    clusters = rng.integers(12, size=3000)
    rows = (rng.normal(size=(12, 8))[clusters] + rng.normal(0, 0.45, (3000, 8))).astype("f")
    plain = FeatureMap.fit("cells", TASK.inputs, rows[:2000])
    for features in (plain, plain.among(rows[:2000])):
        model = Stack((features,)).fit(Examples.labelled(TASK, rows[:60], clusters[:60] % 3), rng)
        found = model.probabilities(rows[2000:])
        fidelities.append((found.argmax(axis=1) == clusters[2000:] % 3).mean())
    assert fidelities[1] > fidelities[0] + 0.01
    model.save_bundle(tmp_path)
    assert np.allclose(Bundle(tmp_path).probabilities(rows[2000:]), found, atol=1e-5)
