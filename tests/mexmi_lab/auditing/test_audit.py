"""Membership audits, and the classical victims that make them quick to test."""

import csv
import re

import numpy as np
import pytest

from attacker_client.audit import attacks
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import Reference
from attacker_client.audit.targets import TargetOutputs
from mexmi_lab import InputError, attack, audit, evaluate, prepare
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.scoring.audit_results import Audit
from shared.datasets import ReadOptions, load_dataset
from shared.learning.classical import BoostedTrees, Knn, LogisticRegression, RandomForest, Svm
from shared.learning.learner import Examples
from shared.modalities import TextSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from tests.support.processes import API_KEY, Server, mexmi, outputs_of

SCENARIO = """
[data]
kind = "table"
source = "./rows.npz"
[splits]
victim = 600
test = 100
[pool]
members = 200
non_members = 200
[victim]
network = { kind = "random-forest", trees = 20 }
"""


@pytest.fixture(scope="module")
def memoriser(tmp_path_factory):
    """A forest that has learned random labels by heart."""
    folder, rng = tmp_path_factory.mktemp("memoriser"), np.random.default_rng(0)
    np.savez(folder / "rows.npz", x=rng.normal(size=(1400, 6)), y=rng.integers(8, size=1400))
    (folder / "s.toml").write_text(SCENARIO)
    prepare(folder / "s.toml", folder)
    return folder


def test_live_saved_and_stolen_side_by_side(memoriser, tmp_path):
    with Server(memoriser / "victim", tmp_path) as server:
        attack(
            server.url,
            memoriser / "pool",
            tmp_path / "theft",
            preset="random",
            api_key=API_KEY,
            budget=100,
        )
        sources = [
            "--url",
            server.url,
            "--copy",
            tmp_path / "theft",
            "--scores",
            tmp_path / "scores.csv",
        ]
        mexmi("audit", memoriser, "--out", tmp_path / "a", *sources, MEXMI_API_KEY=API_KEY)
        live, copy = (first := Audit.read(tmp_path / "a")).targets
        assert server.used() == 100 + live.queries == 100 + 1200 + 60
    assert (copy.queries, copy.earlier_queries) == (0, 100)
    assert set(live.findings.attacks) == set(attacks.ATTACKS)
    assert min(found.auc.value for found in live.findings.attacks.values()) > 0.9
    assert copy.findings.held_out.auc.high < live.findings.held_out.auc.low
    assert live.findings.held_out.tpr_at_01_percent is None
    assert len(live.findings.by_class) == 8
    for control in (live.findings.shuffled_auc, first.blind_auc):
        assert control.low < 0.5 < control.high

    trained = {path: path.stat().st_mtime_ns for path in memoriser.glob("cache/*/**/*.*")}
    (saved,) = audit(memoriser, tmp_path / "b", answers=tmp_path / "a").targets
    assert (saved.queries, saved.findings) == (0, live.findings)
    assert trained == {path: path.stat().st_mtime_ns for path in memoriser.glob("cache/*/**/*.*")}
    assert first.canaries.epsilon_at_least > 2
    assert live.findings.exposed.low > 0.9

    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["id"] for row in rows}) == len({row["row"] for row in rows}) == 1200
    assert {row["is_member"] for row in rows[:100]} == {"true"}
    assert not re.search(
        r"\br[0-9a-f]{16}\b",
        "".join((tmp_path / "a" / n).read_text() for n in ("audit.html", "audit.json")),
    )


def test_a_budget_is_never_exceeded(memoriser, tmp_path):
    (live,) = audit(memoriser, tmp_path, references=0, budget=301).targets
    assert 290 < live.queries <= 301
    (again,) = audit(memoriser, tmp_path, references=0, budget=301).targets
    assert (again.kind, again.queries, again.earlier_queries) == ("saved", 0, live.queries)


def test_shifted_and_doubly_listed_records_are_reported(memoriser, tmp_path):
    truth = Truth.read(memoriser / "truth")
    np.savez(tmp_path / "seen.npz", x=truth.victim_inputs, y=truth.victim_labels)
    unseen = np.concatenate([truth.honest_inputs + 1, truth.victim_inputs[:7]])
    np.savez(tmp_path / "rows.npz", x=unseen, y=np.r_[truth.honest_labels, truth.victim_labels[:7]])
    text = SCENARIO.replace("victim = 600", "").replace(
        "[splits]", 'trained_on = "seen.npz"\n[splits]'
    )
    (tmp_path / "s.toml").write_text(f'{text}bundle = "{memoriser}/victim"\npreflight = false')
    found = audit(tmp_path / "s.toml", tmp_path / "out", references=0)
    assert (found.prepared.on_both_sides, found.prepared.trained_on) == (7, 593)
    page = (tmp_path / "out/audit.html").read_text()
    assert "can be told apart without the model" in page
    assert "7 records were listed as both" in page
    assert "the strongest attacks need 4 reference models" in page


def test_each_score_on_a_worked_example():
    def outputs(*true_class):
        return np.array([[p, 1 - p] for p in true_class], np.float32)

    task = Task(classes=("a", "b"), inputs=TextSpec())
    audit_set = AuditSet(task, np.array(list("wx"), object), np.zeros(2, int), 1, 1)
    target_outputs = TargetOutputs(
        [Answers.best_of(outputs(0.9, 0.4), 2)], Answers.best_of(outputs(0.7), 2)
    )
    references = [
        Reference(np.array([True, False]), [outputs(0.8, 0.2)]),
        Reference(np.array([False, True]), [outputs(0.5, 0.9)]),
    ]
    found = attacks.run_attacks(attacks.AttackInputs(audit_set, target_outputs, references))
    assert found["top-probability"].is_member.tolist() == [True, False]
    assert found["correctness"].is_member.tolist() == [True, False]
    assert found["loss"].scores == pytest.approx(np.log([0.9, 0.4]))
    assert found["modified-entropy"].scores == pytest.approx([0.2 * np.log(0.9), 1.2 * np.log(0.4)])
    # Out logits are 0 and ln ¼, so their deviation is ln 2; the target's are ln 9 and ln ⅔.
    assert found["lira-offline"].scores == pytest.approx(np.log([9, 8 / 3]) / np.log(2), rel=1e-4)
    # With a = 0.3, the expected scores are 0.675 and 0.48.
    assert found["rmia-offline"].scores == pytest.approx([0.9 / 0.675, 0.4 / 0.48], rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [Knn(), RandomForest(trees=10), BoostedTrees(rounds=9), Svm(), LogisticRegression()],
    ids=lambda m: m.kind,
)
def test_served_probabilities_equal_scikit_learns(model, tmp_path):
    data = load_dataset("breast-cancer", None, ReadOptions(kind="table"))
    examples = Examples.labelled(data.task, data.inputs[:400], data.labels[:400])
    fitted = model.fit(examples, np.random.default_rng(0))
    fitted.save_bundle(tmp_path)
    vectors = data.task.inputs.vectors(data.inputs[400:])
    expected = fitted.estimator.predict_proba(vectors).astype(np.float32)
    assert np.array_equal(Bundle(tmp_path).probabilities(data.inputs[400:]), expected)
    with Server(tmp_path, tmp_path, "--decimals", 9) as server:
        served = Answers(**outputs_of(server.infer(data.inputs[400:])))
    assert np.allclose(served.dense(2), expected, atol=1e-6)


@pytest.mark.slow
def test_an_evaluation_varies_the_victim(memoriser, tmp_path):
    victims = "[victims]\nplain = {}\n"
    victims += "pruned = { network = { kind = 'random-forest', trees = 20, min_leaf = 60 } }"
    rest = (
        "[attack]\nbudget = 50\n[attackers.random]\n[audit]\nreferences = 0\n[honest]\nclients = 1"
    )
    (memoriser / "two.toml").write_text(f"{SCENARIO}{victims}\n{rest}")
    plain, pruned = evaluate(memoriser / "two.toml", tmp_path).decisions
    assert pruned.member_auc.high < 0.9 < plain.member_auc.low


def test_the_study_runs_without_adult_and_says_so(tmp_path):
    study = 'study = "classical"\nsources = ["digits", "adult"]\n'
    study += 'models = ["knn", "random-forest"]\nshares = [0.3]\nruns = 2'
    (tmp_path / "s.toml").write_text(study)
    knn, forest = evaluate(tmp_path / "s.toml", tmp_path, data=tmp_path).settings
    assert forest.ours.auc.value > knn.ours.auc.value
    assert knn.always_member == pytest.approx(0.75, abs=0.01)
    assert "adult was left out" in mexmi("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("source", "models", "share", "cause"),
    [
        ("adult", '"knn"', 1, "adult was left out"),
        ("digits", '"svm", { kind = "svm", c = 0.1 }', 1, "listed only once"),
        ("digits", '"knn"', 0.005, "is 9 rows"),
    ],
)
def test_a_study_that_could_show_nothing_is_refused(tmp_path, source, models, share, cause):
    (tmp_path / "s.toml").write_text(
        f'study = "classical"\nsources = ["{source}"]\nmodels = [{models}]\nshares = [{share}]'
    )
    with pytest.raises(InputError, match=cause):
        evaluate(tmp_path / "s.toml", tmp_path, data=tmp_path)
