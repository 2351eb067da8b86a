"""What an audit finds with no settings, in models that were made outside the product."""

import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
from sklearn.ensemble import RandomForestClassifier

from mexmi_lab import InputError, attack, audit, import_model, init, prepare
from mexmi_lab.auditing.canaries import epsilon_bound
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.report import audits
from tests.support.processes import API_KEY, Server
from tests.support.topics import texts

QUICK = {"minutes": 0.02, "jobs": 1}


@pytest.fixture(scope="module")
def owned(tmp_path_factory):
    """A forest whose labels are noisy in one region, which it therefore has to learn by heart."""
    folder, rng = tmp_path_factory.mktemp("owned"), np.random.default_rng(0)
    numbers = rng.normal(size=(1400, 4)).round(3).astype(np.float32)
    region = rng.choice(["north", "=south"], 1400)
    numbers[:, 3] += 6 * (region == "north")
    labels = np.where(region == "north", numbers[:, 0] > 0, rng.random(1400) < 0.5).astype(int)
    rows = pd.DataFrame(numbers, columns=list("abcd")).assign(region=region, label=labels)
    rows[:600].to_csv(folder / "seen.csv", index=False)
    rows[600:].to_csv(folder / "unseen.csv", index=False)
    forest = RandomForestClassifier(12, random_state=0).fit(numbers[:600], labels[:600])
    with warnings.catch_warnings(action="ignore"):
        onnx.save(skl2onnx.to_onnx(forest, numbers[:1]), folder / "m.onnx")
    reading = {"ignore": ["region"]}
    import_model(folder / "m.onnx", folder / "b", data=folder / "unseen.csv", reading=reading)
    prepare(scenario_for(folder, folder, model=folder / "b"), folder)
    return folder


def scenario_for(owned, folder, **victim):
    seen, unseen = owned / "seen.csv", owned / "unseen.csv"
    return init(unseen, folder / "s.toml", trained_on=seen, ignore=["region"], **victim)


@pytest.fixture(scope="module")
def found(owned):
    return audit(owned, owned / "audit", by=["Region", "a"], **QUICK)


def test_the_references_are_read_from_the_graph(found):
    choice = found.references
    assert (choice.source, choice.rows, choice.is_far) == ("graph", 600, False)
    assert choice.learner.startswith("random-forest (trees = 12, min_leaf = 1")
    assert "combined" in found.targets[0].findings.attacks
    assert (found.shows_leak(found.targets[0]), audits.warnings(found)) == (True, [])


def test_behind_a_url_they_are_found_from_the_answers(owned, found, tmp_path, monkeypatch):
    monkeypatch.setenv("MEXMI_API_KEY", API_KEY)
    with Server(owned / "b", tmp_path) as server:
        scenario = scenario_for(owned, tmp_path, url=server.url)
        remote = audit(scenario, tmp_path, minutes=0.1, jobs=1)
    with Server(owned / "b", tmp_path, "--label-only", port=server.client.base_url.port):
        kinds = [audit(scenario, tmp_path, references=0).targets[0].kind for _ in range(2)]
    assert kinds == ["live", "saved"]  # The changed service is asked afresh, and only once.
    assert remote.references.source == "answers"
    assert remote.references.learner.startswith("random-forest")
    assert remote.targets[0].findings.held_out.auc.high > found.targets[0].findings.held_out.auc.low


def test_references_that_are_unlike_the_victim_are_warned_of(owned, tmp_path):
    unlike = audit(owned, tmp_path, learner="logistic-regression", references=4, jobs=1)
    assert unlike.is_weak
    assert "no reference model imitates the victim" in (tmp_path / "audit.html").read_text()


def test_the_group_most_at_risk_is_named_by_a_column_that_the_model_ignores(owned, found):
    by_column = found.targets[0].findings.by_column
    south, north = by_column["Region"]
    assert south.auc.low > 0.75 > north.auc.high
    assert [leak.name.split()[0] for leak in by_column["a"]] == ["over"] * 3 + ["up"]
    assert "By Region, '=south' leaks most" in " ".join(audits.findings(found))
    with pytest.raises(InputError, match="no column 'county'"):
        audit(owned, owned / "other", by=["county"], references=0)


def test_a_leak_that_the_records_alone_explain_is_not_claimed(found):
    held_out = found.targets[0].findings.held_out
    confounded = found.replace(blind_auc=held_out.auc, blind_tpr=held_out.tpr_at_1_percent)
    assert "neither a leak nor its absence" in audits.findings(confounded)[0]
    assert confounded.failed_controls == ["blind"]


def test_a_copy_is_not_credited_with_telling_its_own_pool_from_other_rows(owned, tmp_path):
    """Its labels come from a model that saw none of the candidates, so nothing can leak."""
    rng = np.random.default_rng(1)
    np.savez(tmp_path / "rows.npz", x=rng.normal(size=(3000, 4)), y=rng.integers(2, size=3000))
    (tmp_path / "s.toml").write_text(
        '[data]\nkind = "table"\nsource = "./rows.npz"\n[splits]\nvictim = 1000\ntest = 100\n'
        "[pool]\nmembers = 600\nnon_members = 300\n[victim]\nnetwork = 'logistic-regression'"
    )
    prepare(tmp_path / "s.toml", tmp_path)
    with Server(tmp_path / "victim", tmp_path, "--label-only") as server:
        stolen = {"preset": "random", "budget": 900, "step": 900, "network": "random-forest"}
        attack(server.url, tmp_path / "pool", tmp_path / "theft", api_key=API_KEY, **stolen)
    (copy,) = audit(tmp_path, tmp_path / "a", copy=tmp_path / "theft", references=0).targets
    assert all(each.auc.is_chance for each in copy.findings.attacks.values())


def test_a_text_model_is_imitated_by_its_own_family(encoder, tmp_path):
    topics = np.random.default_rng(0).integers(4, size=1200)
    pd.DataFrame({"text": texts(topics, 0), "label": topics}).to_csv(tmp_path / "all.csv")
    common = '[data]\nkind = "text"\nsource = "./all.csv"\n{}[pool]\nnon_members = 10\n[victim]\n{}'
    trained = common.format("[splits]\nvictim = 400\ntest = 50\n", 'network = "tf-idf"')
    (tmp_path / "a.toml").write_text(trained)
    prepare(tmp_path / "a.toml", tmp_path / "a")
    seen = Truth.read(tmp_path / "a/truth")
    rows = pd.DataFrame({"text": seen.victim_inputs, "label": seen.victim_labels})
    rows.to_csv(tmp_path / "seen.csv")
    given = common.format('trained_on = "./seen.csv"\n[splits]\ntest = 50\n', 'bundle = "a/victim"')
    (tmp_path / "b.toml").write_text(given)
    choice = audit(tmp_path / "b.toml", tmp_path / "b", encoders=[encoder], **QUICK).references
    assert choice.learner == "tf-idf (c = 10, ngrams = 1)"


def test_the_bound_on_epsilon():
    assert epsilon_bound(100, 100, 100, 0) == pytest.approx(3.49, abs=0.01)
    assert epsilon_bound(100, 100, 100, 1e-3) < 3.4
    assert epsilon_bound(100, 100, 55, 1e-5) == 0
