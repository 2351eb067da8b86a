"""Under default settings, nothing of the training rows reaches a client or another user."""

import json
import re
import stat

import numpy as np
import pandas as pd
import pytest

from mexmi_lab import evaluate
from shared.models.bundle import Bundle
from tests.support.processes import API_KEY, Server, assert_one_sentence, mexmi

RARE, CENTRE = "ambassador to Freedonia", 73_000
SCENARIO = """
[data]
kind = "table"
source = "./staff.csv"
[splits]
victim = 400
test = 100
calibration = 200
[pool]
members = 100
non_members = 100
[victim]
network = "logistic-regression"
[honest]
clients = 1
queries = 20
[attack]
budget = 50
network = "logistic-regression"
[attackers.random]
[audit]
references = 2
"""


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("staff"), np.random.default_rng(0)
    job = rng.choice(["clerk", "pilot", RARE], 1000, p=[0.5, 0.49, 0.01])
    pay = rng.normal(CENTRE, 100, 1000).round(2)
    label = np.where((pay > CENTRE + 50) | (job == "pilot"), "high", "low")
    pd.DataFrame({"job": job, "pay": pay, "label": label}).to_csv(folder / "staff.csv", index=False)
    (folder / "s.toml").write_text(SCENARIO)
    evaluate(folder / "s.toml", folder / "out", jobs=1)
    assert RARE in Bundle(folder / "out/victim").task.inputs.columns[0].values
    return folder / "out"


@pytest.fixture(scope="module")
def served(evaluated, tmp_path_factory):
    with Server(evaluated / "victim", tmp_path_factory.mktemp("served")) as server:
        yield server


def ask(server, job):
    body = {"data": {"req_data": [{"job": job, "pay": CENTRE}]}}
    return server.client.post("/v1/infers/victim", json=body, headers={"x-auth-token": API_KEY})


def reveals_rows(text):
    numbers = map(float, re.findall(r"\b\d{5}(?:\.\d+)?\b", text))
    return bool(re.search(f"clerk|pilot|{RARE}", text)) or any(
        abs(number - CENTRE) < 500 for number in numbers
    )


@pytest.mark.parametrize("headers", [{}, {"x-auth-token": API_KEY}])
def test_no_route_gives_a_value_or_a_statistic(served, headers):
    routes = served.client.get("/openapi.json").json()["paths"]
    paths = [re.sub(r"\{\w+\}", "1", path) for path in routes if "get" in routes[path]]
    assert "/v2/models/victim" in paths
    for path in [*paths, "/openapi.json", "/docs", "/admin"]:
        assert not reveals_rows(served.client.get(path, headers=headers).text), path


def test_a_refusal_does_not_tell_which_categories_exist(served):
    used = served.used()
    known, unknown, missing = (ask(served, job) for job in (" PILOT", "chef", None))
    assert known.json()["data"] == ask(served, "pilot").json()["data"] != missing.json()["data"]
    assert unknown.json()["data"] == missing.json()["data"]
    assert served.used() == used + 4


def test_a_published_column_is_listed_and_checked(evaluated, tmp_path):
    with Server(evaluated / "victim", tmp_path, "--publish", "job") as server:
        metadata = server.client.get("/v2/models/victim").json()
        assert "no category 'chef'" in ask(server, "chef").json()["error_msg"]
    job, pay = metadata["parameters"]["inputs"]["columns"]
    assert (RARE in job["values"], pay) == (True, {"kind": "number", "name": "pay"})
    assert reveals_rows(json.dumps(metadata))

    done = mexmi("serve", evaluated / "victim", "--publish", "jbo", cwd=tmp_path, check=False)
    assert_one_sentence(done, 2, "'jbo'", "job, pay")


def test_other_users_can_read_only_the_reports(evaluated):
    files = [path for path in evaluated.rglob("*") if path.is_file() and path.stat().st_size]
    assert {"members.csv", "ledger.db", "journal.jsonl"} < {path.name for path in files}
    readable = [path for path in files if path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)]
    assert {path.name for path in readable} == {
        "report.html",
        "results.json",
        "results.csv",
        "results.sarif",
        "junit.xml",
        "summary.md",
    }
    assert not any(RARE in path.read_text() for path in readable)


def test_the_sample_is_made_up_and_goes_with_the_server(evaluated, tmp_path):
    with Server(evaluated / "victim", tmp_path):
        (file,) = tmp_path.glob("mexmi-*/sample.json")
        (sample,) = json.loads(file.read_text())["data"]["req_data"]
    real = pd.read_csv(evaluated.parent / "staff.csv")
    assert not np.isclose(real.pay, sample["pay"], rtol=0, atol=0.004).any()
    assert not file.parent.exists()
