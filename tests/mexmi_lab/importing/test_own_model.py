"""An outsider's model, data and endpoint, from import to report."""

import copy
import re
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from mexmi_lab import InputError, MexmiError, evaluate, import_model, init, load_scenario
from mexmi_lab.preparation.preflight import check_labels
from mexmi_lab.scoring.results import Results
from shared.learning.checkpoints import load_checkpoint
from shared.learning.onnx_export import export_onnx
from shared.models.bundle import Bundle
from tests.support.processes import API_KEY, Server, assert_one_sentence, environment, mexmi
from tests.support.scenarios import QUICK_ATTACK

DIGITS = tuple("0123456789")


class Theirs(nn.Module):
    """The tiny victim as someone else might export it: floats from 0 to 1 in, logits out."""

    def __init__(self, network, channels_first):
        super().__init__()
        self.network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        self.channels_first = channels_first

    def forward(self, images):
        return self.network(255 * (images.permute(0, 2, 3, 1) if self.channels_first else images))


@pytest.fixture(scope="module")
def exported(victim, truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    network = load_checkpoint(victim.folder, victim.task).network
    export_onnx(
        Theirs(network, True), {"x": torch.zeros(2, 1, 28, 28)}, {0: "n"}, folder / "first.onnx"
    )
    export_onnx(Theirs(network, False), {"x": torch.zeros(4, 28, 28, 1)}, {}, folder / "last.onnx")
    np.savez(folder / "digits.npz", x=truth.honest_inputs[:600], y=truth.honest_labels[:600])
    return folder


@pytest.mark.parametrize("name", ["first.onnx", "last.onnx"])
def test_either_channel_order_and_a_fixed_batch(exported, victim, digits, tmp_path, name):
    stated = ["--classes", ",".join(DIGITS), "--outputs", "logits", "--scale", 1]
    done = mexmi(
        "import", exported / name, "--out", tmp_path, "--data", exported / "digits.npz", *stated
    )
    assert re.search(r"Preflight: 9\d\.\d%", done.stdout)
    assert np.allclose(
        Bundle(tmp_path).probabilities(digits[:7]), victim.probabilities(digits[:7]), atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scale": None}, "pass --scale"),
        ({"outputs": None}, "pass --outputs"),
        ({"classes": None}, "with --classes"),
        ({"classes": DIGITS[:9]}, "gives 10 scores"),
        ({"outputs": "probabilities"}, "not probabilities"),
        ({"scale": 255}, r"but 9\d% with --scale 1;"),
        ({"classes": tuple("0123456798")}, "what is called '[89]' is mostly '[89]'"),
    ],
)
def test_nothing_is_guessed_and_the_preflight_catches_mistakes(exported, tmp_path, change, cause):
    stated = {"classes": DIGITS, "outputs": "logits", "scale": 1} | change
    with pytest.raises(InputError, match=cause):
        import_model(
            exported / "first.onnx", tmp_path / "out", data=exported / "digits.npz", **stated
        )
    assert not (tmp_path / "out").exists()


def test_a_pickle_is_refused_with_the_lines_that_export_it(tmp_path):
    with pytest.raises(InputError, match=r"skl2onnx\.to_onnx"):
        import_model("model.pkl", tmp_path)


@pytest.fixture(scope="module")
def staff():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": rng.normal(40, 10, 1200).round(1).astype("f4"),
            "job": rng.choice(["clerk", "pilot"], 1200).astype(object),
            "hours": rng.normal(40, 5, 1200).round(1).astype("f4"),
        }
    )
    return rows.assign(
        label=np.where((rows.age > 45) | (rows.job == "pilot") & (rows.hours > 40), "high", "low")
    )


def to_onnx(model, example, path):
    with warnings.catch_warnings(action="ignore"):
        onnx.save(skl2onnx.to_onnx(model, example), path)


def test_a_scikit_learn_matrix_model_brings_its_classes(staff, tmp_path):
    numbers = staff[["age", "hours"]].to_numpy()
    model = RandomForestClassifier(5, random_state=0).fit(numbers, staff.label)
    to_onnx(model, numbers[:1], tmp_path / "m.onnx")
    staff.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=r"reads 2 columns, but .* has 3"):
        import_model(tmp_path / "m.onnx", tmp_path / "b", data=tmp_path / "rows.csv")
    found = import_model(
        tmp_path / "m.onnx", tmp_path / "b", data=tmp_path / "rows.csv", reading={"ignore": ["job"]}
    )
    assert found.record.task.classes == ("high", "low")
    assert np.allclose(
        Bundle(tmp_path / "b").probabilities(numbers), model.predict_proba(numbers), atol=1e-5
    )


@pytest.mark.slow
def test_from_a_pipeline_and_a_spreadsheet_to_a_report(staff, tmp_path):
    features = staff.drop(columns="label")
    steps = make_column_transformer(
        (OneHotEncoder(), ["job"]), (StandardScaler(), ["age", "hours"])
    )
    model = make_pipeline(steps, LogisticRegression()).fit(features[:400], staff.label[:400])
    to_onnx(model, features[:1], tmp_path / "m.onnx")
    for name, rows in (("all.csv", staff), ("train.csv", staff[:400])):
        rows.to_csv(tmp_path / name, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    mexmi("import", "m.onnx", "--data", "all.csv", "--out", "bundle", cwd=tmp_path)
    mexmi(
        "init",
        "all.csv",
        "--model",
        "bundle",
        "--trained-on",
        "train.csv",
        "--out",
        "deep/s.toml",
        cwd=tmp_path,
    )
    scenario = load_scenario(tmp_path / "deep/s.toml")
    (condition,) = evaluate(scenario.replace(defences={}), tmp_path / "out").arenas
    assert condition.prepared.trained_on > 390
    assert "pilot" not in (tmp_path / "out/results.json").read_text()
    assert condition.prepared.test_accuracy == pytest.approx(
        model.score(features, staff.label), abs=0.06
    )
    assert min(run.fidelity.value for run in condition.runs) > 0.95
    assert condition.audit.targets[0].findings.held_out.auc.is_chance
    with pytest.raises(InputError, match="exists"):
        init(tmp_path / "all.csv", tmp_path / "deep/s.toml")


def test_an_endpoint_is_attacked_and_the_referees_queries_are_counted_apart(
    exported, victim, tmp_path, monkeypatch
):
    monkeypatch.setenv("MEXMI_API_KEY", API_KEY)
    with Server(victim.folder, tmp_path) as server:
        url = f"{server.url}?token=hush"
        scenario = load_scenario(init(exported / "digits.npz", tmp_path / "s.toml", url=url))
        scenario = scenario.replace(attack={"budget": 100} | QUICK_ATTACK, attackers={"random": {}})
        results = evaluate(scenario, tmp_path / "out")
        assert (server.used(), results.arenas[0].prepared.referee_queries) == (3 + 264 + 100, 264)
        assert (results.runs[0].journal_queries, results.runs[0].logged_queries) == (100, None)

        swapped = scenario.replace(
            data=scenario.data.replace(classes=DIGITS),
            victim={"url": f"{server.url}/v1/infers/victim"},
        )
        with np.load(exported / "digits.npz") as rows:
            np.savez(tmp_path / "swapped.npz", x=rows["x"], y=9 - rows["y"])
        with pytest.raises(InputError, match="wrong order"):
            evaluate(
                swapped.replace(data=swapped.data.replace(source=str(tmp_path / "swapped.npz"))),
                tmp_path / "other",
            )
        assert (used := server.used()) > 367
        assert evaluate(scenario, tmp_path / "out") == Results.read(tmp_path / "out") == results
        assert server.used() == used + 32
    assert "hush" not in (tmp_path / "out/results.json").read_text()
    assert "a further 264 queries" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(MexmiError, match="No answer from"):
        evaluate(scenario, tmp_path / "out")
    with Server(victim.folder, tmp_path, "--label-only", port=server.client.base_url.port) as now:
        (run,) = evaluate(scenario, tmp_path / "out").runs
        assert now.used() == used + 2 * 32 + 120 + 100  # Labels calibrate no detector.
    assert run.cell != results.runs[0].cell


def test_a_pipeline_gets_its_own_spellings_and_categories(tmp_path):
    rows = pd.DataFrame({"job-kind": [" clerk", " ?", " pilot", " chef"] * 30, "n": np.float32(1)})
    rows["job-kind"] = rows["job-kind"].astype(object)
    labels = ["a", "b", "c", "c"] * 30
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job-kind"]), remainder="passthrough"
    )
    model = make_pipeline(steps, LogisticRegression()).fit(rows, labels)
    to_onnx(model, rows[:1], tmp_path / "m.onnx")
    rows.assign(label=labels)[:3].to_csv(tmp_path / "rows.csv", index=False)
    spec = import_model(
        tmp_path / "m.onnx", tmp_path / "b", data=tmp_path / "rows.csv"
    ).record.task.inputs
    inputs = spec.from_records(
        [{"job-kind": job, "n": 1} for job in (" clerk", None, " pilot", " chef")]
    )
    assert np.allclose(
        Bundle(tmp_path / "b").probabilities(inputs), model.predict_proba(rows[:4]), atol=1e-5
    )


def test_the_preflight_accepts_a_good_model_of_a_rare_class():
    labels = (np.arange(200) < 1).astype(int)
    assert check_labels(labels, labels, ("fine", "fraud")) == 1


def test_too_little_data_is_named(staff, tmp_path):
    staff[:20].to_csv(tmp_path / "few.csv", index=False)
    assert_one_sentence(mexmi("init", "few.csv", cwd=tmp_path, check=False), 2, "there are 20")


def test_a_notebook_beside_another_shared_gets_one_clear_error(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/__init__.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import mexmi_lab"],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert "hides MExMI Lab's own package 'shared'" in done.stderr.splitlines()[-1]


def test_help_loads_nothing_heavy():
    script = "import sys, mexmi_lab.cli; print({'numpy', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
