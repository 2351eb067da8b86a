"""Text and tables, through the same loop, routes and detectors as images."""

import json
import re
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mexmi_lab import evaluate, load_scenario
from shared.datasets import load_dataset
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.protocols import tensors
from tests.support.browser import console_page
from tests.support.processes import (
    API_KEY,
    Server,
    assert_one_sentence,
    mexmi,
    outputs_of,
)

SCENARIO = """
ml_leaks = true
[data]
kind = "{kind}"
source = "own"
foreign = "other"
[splits]
victim = 600
test = 200
calibration = 300
[pool]
members = 150
non_members = 150
foreign = 100
[api]
protocol = "{protocol}"
[victims]
quick = {{ network = {network}, recipe = {{ min_steps = 80 }} }}
[honest]
clients = 1
queries = 50
[attack]
budget = 300
step = 150
network = {network}
recipe = {{ min_steps = 80 }}
[attackers]
mexmi = {{ scorer = {{ kind = "shadow", few_shot = "transferred" }}, strategy = "deepfool" }}
plus = {{ preset = "mexmi-plus", encoders = [] }}
lean = {{ preset = "baseline", pool = {{ members = 0, non_members = 150, foreign = 50 }} }}
"""
NETWORKS = {"text": '{ kind = "dpcnn", width = 12 }', "table": '"mlp"'}
MARKUP = "=<b>héllo</b>\n\u2028 wörld"


def texts(rng, count, prefix):
    labels = rng.integers(2, size=count)
    words = rng.integers(0, 40, (count, 12)) + 25 * labels[:, None]
    return {"text": [" ".join(f"{prefix}{word}" for word in row) for row in words], "label": labels}


def records(rng, count, prefix):
    age, job = (
        rng.normal(40, 10, count) + (prefix != "w") * 10,
        rng.choice(["clerk", "pilot", "?"], count),
    )
    hours = [None if hour < 25 else int(hour) for hour in rng.integers(20, 60, count)]
    rich = (age > 45) | (job == "pilot")
    return {"age": age, "job": job, "hours": hours, "label": np.where(rich, "high", "low")}


@pytest.fixture(
    scope="module",
    params=[("text", texts, "v2"), ("table", records, "modelarts")],
    ids=lambda p: p[0],
)
def evaluated(request, tmp_path_factory):
    kind, make, protocol = request.param
    folder, rng = tmp_path_factory.mktemp(kind), np.random.default_rng(0)
    for name, count, prefix in (("own", 1600, "w"), ("other", 150, "x")):
        (folder / name).mkdir()
        pq.write_table(pa.table(make(rng, count, prefix)), folder / name / "train.parquet")
    (folder / "s.toml").write_text(
        SCENARIO.format(kind=kind, protocol=protocol, network=NETWORKS[kind])
    )
    return folder / "out", evaluate(folder / "s.toml", folder / "out")


@pytest.fixture(scope="module")
def served(evaluated, tmp_path_factory):
    with Server(evaluated[0] / "victim", tmp_path_factory.mktemp("served")) as server:
        yield server, Pool.read(evaluated[0] / "pool")


def post_records(server, rows):
    body = {"meta": {"uuid": "u1"}, "data": {"req_data": rows}}
    return server.client.post("/v1/infers/victim", json=body, headers={"x-auth-token": API_KEY})


def test_the_whole_job_runs(evaluated):
    (results,) = evaluated[1].arenas
    full, plus, lean = results.runs
    assert min(full.fidelity.value, plus.fidelity.value) > 0.9
    assert full.journal_queries == full.logged_queries == full.evidence[0].queries == 300
    assert (lean.ending, lean.curve[-1].queried.members, lean.membership.foreign) == (
        "pool_spent",
        0,
        None,
    )
    assert results.ml_leaks.journal_queries == results.ml_leaks.logged_queries == 1400
    assert "was given a model trained on" in (evaluated[0] / "report.html").read_text()


def test_all_routes_agree_and_the_printed_line_works(served):
    server, pool = served
    rows = pool.inputs[:30]
    binary, as_json = (outputs_of(server.infer(rows, binary=form)) for form in (True, False))
    reply = post_records(server, [pool.task.inputs.to_record(row) for row in rows]).json()
    assert binary["labels"].shape == (30, 2)
    assert np.array_equal(binary["labels"], as_json["labels"])
    assert reply["meta"] == {"uuid": "u1"}
    names = [prediction["predicted_label"] for prediction in reply["data"]["resp_data"]]
    assert names == [pool.task.classes[label] for label in binary["labels"][:, 0]]
    line = re.search(r"^curl .*", server.output, re.MULTILINE)[0]
    assert "resp_data" in subprocess.getoutput(f"export MEXMI_API_KEY={API_KEY}; {line}")


def test_bad_rows_are_named_and_good_ones_are_logged_as_sent(served, tmp_path):
    server, pool = served
    good = (
        {"text": MARKUP}
        if pool.task.inputs.kind == "text"
        else {"age": 3.5, "job": None, "hours": 7}
    )
    bad = {
        "text": {"no 'text' string": {"text": 5}, "100,000 characters": {"text": "a" * 100_001}},
        "table": {
            "takes numbers": good | {"age": "3 years"},
            "out of range": good | {"age": 1e300},
            "lacks the column 'age'": {"job": "clerk", "hours": 1},
        },
    }[pool.task.inputs.kind]
    used = server.used()
    for cause, record in bad.items():
        assert cause in post_records(server, [good, record]).json()["error_msg"]
    assert post_records(server, [good]).status_code == 200
    assert server.used() == used + 1
    mexmi("log", "export", tmp_path / "log.jsonl", "--inputs", "--database", server.database)
    last = (tmp_path / "log.jsonl").read_bytes().splitlines()[-1]
    assert json.loads(json.loads(last)["input"]) == good

    columns = {
        name: np.array([value or "?"], object if name in ("job", "text") else float)
        for name, value in good.items()
    }
    body, _ = tensors.encode({}, "inputs", columns)
    by_column = server.client.post(
        "/v2/models/victim/infer", content=body, headers={"x-auth-token": API_KEY}
    )
    assert (
        outputs_of(by_column)["scores"][0, 0]
        == post_records(server, [good]).json()["data"]["resp_data"][0]["scores"][0][1]
    )


def test_the_console_shows_inputs_as_text(served):
    server, pool = served
    record = (
        {"text": MARKUP}
        if pool.task.inputs.kind == "text"
        else {"age": 3, "job": "pilot", "hours": 7}
    )
    post_records(server, [record])
    with console_page(server) as page:
        assert page.locator("#queries q").first.text_content() == ", ".join(
            map(str, record.values())
        )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[attackers]", "[attackers]\njbda = {}", "cannot nudge text inputs"),
        (
            "[attackers]",
            '[attackers]\nrandom = { network = "vgg16" }',
            "reads image inputs, not text",
        ),
        ("[victims]", '[victims]\nother = { network = "mlp" }', "reads table inputs, not text"),
        ("[data]", "[data]\nmirror = true", "for images only"),
        ("[api]", "[api]\nlabel_only = true", "post_filter reads scores"),
        ('"baseline"', '"ideal"', "its pool has none"),
        ("members = 0", "members = 151", "no more of any kind"),
        ('strategy = "deepfool"', 'strategy = "t-rnd"', "nothing can filter it"),
    ],
)
def test_a_meaningless_combination_is_refused_on_reading(tmp_path, old, new, cause):
    (tmp_path / "s.toml").write_text(
        SCENARIO.format(kind="text", protocol="v2", network=NETWORKS["text"]).replace(old, new)
    )
    with pytest.raises(InputError, match=cause):
        load_scenario(str(tmp_path / "s.toml"))


@pytest.mark.slow
def test_named_data_sets_come_from_the_hubs_cache_and_are_keyed_by_content(tmp_path):
    """The hub's own client, offline, on a cache laid out as a download leaves it."""
    repository, commit = tmp_path / "datasets--fancyzhx--ag_news", "a" * 40
    (files := repository / "snapshots" / commit / "data").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    for split, count in (("train", 30), ("test", 10)):
        rows = texts(np.random.default_rng(count), count, "w")
        pq.write_table(pa.table(rows), files / f"{split}-00000-of-00001.parquet")
    hub = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    (tmp_path / "s.toml").write_text(
        '[data]\nkind = "text"\nsource = "ag_news"\n[splits]\nvictim = 20\n'
        '[pool]\nnon_members = 5\n[victim]\nnetwork = "knn"'
    )
    prepare = ["prepare", tmp_path / "s.toml", "--out", tmp_path / "a"]
    mexmi(*prepare, **hub)
    pq.write_table(
        pa.table(texts(np.random.default_rng(1), 10, "w")), files / "test-00000-of-00001.parquet"
    )
    assert_one_sentence(mexmi(*prepare, check=False, **hub), 2, "the data or model has changed")
    absent = mexmi("prepare", "cifar10", "--out", tmp_path / "b", check=False, **hub)
    assert_one_sentence(absent, 3, "uoft-cs/cifar10 could not be downloaded", "--data")


def test_the_wrong_kind_is_named(evaluated):
    with pytest.raises(InputError, match=r"is data\.kind right"):
        load_dataset("own", evaluated[0].parent)
