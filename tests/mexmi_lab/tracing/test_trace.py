"""From a marked server to a named key, with thieves who train their copies themselves."""

import json
import warnings

import numpy as np
import onnx
import pytest
import skl2onnx
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsRegressor

import mexmi_lab
from mexmi_lab.scoring.effects import Effect
from mexmi_lab.tracing import evidence
from mexmi_lab.tracing.marked_log import Marked
from shared.datasets.pool import Pool
from shared.protocols.answers import Answers
from tests.support.fake_api import fake_api
from tests.support.processes import Server, assert_one_sentence, mexmi, outputs_of
from victim_service.policy.mark import Mark, TieCalibration

CLASSES = 8


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """A stopped server's folder, the rows that two keys both sent, and each one's answers."""
    folder = tmp_path_factory.mktemp("marked")
    x, y = make_classification(2500, 10, n_informative=8, n_classes=CLASSES, random_state=0)
    header = ",".join([*(f"x{n}" for n in range(10)), "label"])
    np.savetxt(folder / "rows.csv", np.c_[x, y], "%.4g", ",", header=header, comments="")
    scenario = mexmi_lab.load_scenario(mexmi_lab.init(folder / "rows.csv", folder / "s.toml"))
    mexmi_lab.prepare(scenario.replace(victim={"network": "logistic-regression"}), folder)
    rows, answers = Pool.read(folder / "pool").inputs[:400], {}
    with Server(folder / "victim", folder, "--perturb", "mark") as server:
        for name, count in (("thief", 400), ("<b>other</b>", 400), ("small", 5)):
            key = server.new_key(name=name)["secret"]
            answers[name] = Answers(**outputs_of(server.infer(rows[:count], key))).dense(CLASSES)
        again = Answers(**outputs_of(server.infer(rows[4::-1].copy(), key))).dense(CLASSES)
    assert np.array_equal(again[::-1], answers["small"])
    return folder, server, rows, answers


def copy_of(rows, answers, path):
    answers = answers / answers.sum(axis=1, keepdims=True)
    with warnings.catch_warnings(action="ignore"):
        graph = skl2onnx.to_onnx(KNeighborsRegressor(1).fit(rows, answers), rows[:1])
    graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = CLASSES
    onnx.save(graph, path)
    return path


def trace(marked, suspect, out, *options):
    folder, server, *_ = marked
    places = "--victim", folder / "victim", "--database", server.database, "--out", out
    mexmi("trace", suspect, *places, *options)
    return json.loads((out / "trace.json").read_text())


def test_a_copy_names_its_key_and_not_one_that_sent_the_same_rows(marked, tmp_path):
    folder, server, rows, answers = marked
    file = copy_of(rows, answers["<b>other</b>"], tmp_path / "copy.onnx")
    found = trace(marked, file, tmp_path / "out", "--outputs", "probabilities")
    assert {key["name"]: key["finding"] for key in found["keys"]} == {
        "<b>other</b>": "named",
        "thief": "not named",
        "small": "too few queries",
    }
    assert found["named_keys"] == ["<b>other</b>"]
    assert found["commitments"][0] in server.output
    page = (tmp_path / "out/trace.html").read_text()
    assert "&lt;b&gt;other" in page
    assert "<b>other" not in page
    (secret,) = json.loads((folder / "ledger.db.marks").read_text())["secrets"]
    assert secret not in page + server.output + str(found)
    assert secret.encode() not in (folder / "ledger.db").read_bytes()

    checked = trace(marked, tmp_path / "out/trace.json", tmp_path / "checked")
    assert checked["keys"][0]["log10_chance"] == pytest.approx(found["keys"][0]["log10_chance"])


def test_the_victim_itself_is_innocent(marked, tmp_path):
    found = trace(marked, marked[0] / "victim", tmp_path)
    assert (found["named_keys"], found["group"]) == ([], [])
    assert "does not show that the suspect is innocent" in (tmp_path / "trace.html").read_text()


def test_a_service_is_traced_within_its_budget(marked, tmp_path):
    _, server, rows, answers = marked
    model = KNeighborsRegressor(1).fit(rows, answers["thief"])

    def respond(request):
        return (
            200,
            {"predictions": model.predict(json.loads(request.body)["instances"]).tolist()},
            {},
        )

    with fake_api(respond) as (url, seen):
        found = mexmi_lab.trace(
            f"{url}/m:predict?token=hush", server.database, tmp_path, budget=150
        )
    assert found.named_keys == ["thief"]
    assert sum(len(json.loads(each.body)["instances"]) for each in seen) == found.asked <= 150
    assert "hush" not in (tmp_path / "trace.json").read_text()


def test_pruning_says_what_it_would_lose_and_rotation_loses_nothing(marked, tmp_path):
    folder, server, rows, answers = marked
    database = "--database", server.database
    refused = mexmi("log", "prune", "--older-than-days", 0, *database, check=False)
    assert_one_sentence(refused, 2, "810 marked answers to 3 keys", "--lose-marks")
    commitment = mexmi("marks", "rotate", *database).stdout.split()[-1]
    with Server(folder / "victim", folder, "--perturb", "mark") as rotated:
        assert commitment in rotated.output
    file = copy_of(rows, answers["thief"], tmp_path / "copy.onnx")
    assert trace(marked, file, tmp_path, "--outputs", "probabilities")["named_keys"] == ["thief"]


@pytest.mark.parametrize("temperature", [1, 4])
def test_only_the_coin_changes_a_label_and_costs_what_was_stated(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (8000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    clean = softmax(logits / temperature, axis=1)
    mark = Mark(gap=TieCalibration.of(clean, labels).gap_for(0.02))
    given = mark.apply(clean, lambda: [b"%d" % row for row in range(len(clean))]).argmax(axis=1)
    rows, true = np.arange(len(clean)), softmax(logits, axis=1)
    assert (np.log(clean.max(axis=1) / clean[rows, given]) <= mark.gap).all()
    assert 0.012 < np.mean(true.max(axis=1) - true[rows, given]) < 0.022


def made_up(rng, rows, told=0.0):
    """A key's marks, and a suspect that learned so much of them."""
    clean = -np.sort(-rng.dirichlet(np.ones(5), rows))
    signs, coins = rng.choice([-1, 1], (rows, 5)), rng.choice([-1, 0, 1], rows)
    suspect = clean * np.exp(rng.normal(0, 0.3, (rows, 5)) + told * signs)
    return Marked(np.arange(rows), None, None, clean, signs, coins), suspect


def label_of(scores):
    return np.eye(scores.shape[1])[scores.argmax(axis=1)]


def test_a_copy_that_shows_only_labels_is_named_by_the_signs_alone():
    for told, named in ((0.3, [0]), (0, [])):
        marks, suspect = made_up(np.random.default_rng(0), 1000, told)
        marks.coins[:] = 0
        wealth = evidence.wealth_of(marks, label_of(suspect))
        assert evidence.accuse({0: wealth}, 1000, 1e-6).keys == named


@pytest.mark.parametrize("shown", [np.array, label_of])
@pytest.mark.parametrize("seed", range(5))
def test_the_bet_is_exactly_fair_for_any_suspect(seed, shown):
    """Over all of the signs that the last query could have had, the winnings stay as they were."""
    marks, suspect = made_up(np.random.default_rng(seed), 6, told=0.2)
    suspect, wealths = shown(suspect), []
    for bits in range(64):
        marks.signs[-1] = [1 if bits >> at & 1 else -1 for at in range(5)]
        marks.coins[-1] = 1 if bits >> 5 else -1
        wealths.append(evidence.wealth_of(marks, suspect))
    marks.signs[-1], marks.coins[-1] = 0, 0
    assert np.allclose(np.exp(wealths).mean(axis=0), np.exp(evidence.wealth_of(marks, suspect)))


def test_keys_too_small_to_name_are_named_as_a_group():
    rng = np.random.default_rng(0)
    wealths = {k: evidence.wealth_of(*made_up(rng, 12, 0.25 * (k < 20))) for k in range(300)}
    accused = evidence.accuse(wealths, 1000, 1e-6)
    guilty = {*accused.keys, *accused.group}
    assert len(accused.keys) < 3
    assert len(guilty & set(range(20))) >= 15
    innocent = evidence.accuse({k: w for k, w in wealths.items() if k >= 20}, 1000, 1e-6)
    assert (innocent.keys, innocent.group) == ([], [])


def test_an_evaluation_traces_the_best_copy(marked, tmp_path):
    scenario = mexmi_lab.load_scenario(marked[0] / "s.toml").replace(
        victim={"network": {"kind": "random-forest", "trees": 50, "min_leaf": 5}},
        defences={"current": {}, "mark": {"perturb": ["mark"]}},
        attackers={"memoriser": {"preset": "random", "network": "random-forest", "step": 600}},
        attack={"budget": 600},
        audit=None,
        honest={"clients": 1, "queries": 200, "replayed": 20},
    )
    results = mexmi_lab.evaluate(scenario, tmp_path, jobs=1)
    assert [row.traced_seeds for row in results.decisions] == [None, 1]
    assert Effect.of(results, "mark", "current").makes_traceable
    assert "The best copy was traced" in (tmp_path / "report.html").read_text()
