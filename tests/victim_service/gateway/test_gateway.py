"""A real gateway in front of a scripted service, as its owner sets one up."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mexmi_lab import evaluate, init, load_scenario, prepare
from tests.support.fake_api import fake_api
from tests.support.loans import FEATURES, encoded, loans
from tests.support.processes import API_KEY, Server, assert_one_sentence, mexmi

FRAME = loans(700)
MODEL = encoded(LogisticRegression(max_iter=500)).fit(FRAME[FEATURES], FRAME.label)
PATH, SECRET = "/v1/models/loans:predict", "the-upstreams-own-secret"
RECORDS = FRAME[FEATURES].to_dict("records")


class Upstream:
    """Answers as TF Serving does, unless it is given another `reply`."""

    reply = None

    def __call__(self, request):
        if request.method == "GET":
            return (200, {"status": "up"}, {}) if request.path == "/ping" else (405, {}, {})
        if self.reply:
            return self.reply(request)
        body = json.loads(request.body)
        frame = FRAME.from_records(body["instances"])[FEATURES]
        found = {"predictions": MODEL.predict_proba(frame).tolist(), "echo": body.get("trace")}
        return 200, found, {"x-model-version": "7", "etag": "of-the-true-scores"}


@pytest.fixture(scope="module")
def owned(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("owned"), Upstream()
    FRAME.to_csv(folder / "rows.csv", index=False)
    with fake_api(script) as (url, seen):
        prepare(init(folder / "rows.csv", folder / "s.toml", url=url + PATH), folder)
        yield folder, script, seen


@pytest.fixture
def upstream(owned):
    _, script, seen = owned
    script.reply, script.seen = None, seen
    seen.clear()
    return script


@contextmanager
def gateway_in(owned, folder, *options):
    with Server(owned[0] / "victim", folder, *options, MEXMI_UPSTREAM_KEY=SECRET) as server:
        owned[2].clear()
        yield server


@pytest.fixture(scope="module")
def gateway(owned, tmp_path_factory):
    options = ["--decimals", 1, "--pass-through", "/ping", "--upstream-seconds", 1]
    options += ["--client-header", "X-Consumer", "--trusted-proxy", "192.0.2.0/24"]
    with gateway_in(owned, tmp_path_factory.mktemp("gateway"), *options) as server:
        yield server


def post(server, records=RECORDS[:3], key=API_KEY, path=PATH, headers=None, **fields):
    sent = ({"authorization": f"Bearer {key}"} if key else {}) | (headers or {})
    return server.client.post(path, json={"instances": records, **fields}, headers=sent)


def posts(upstream):
    return [request for request in upstream.seen if request.method == "POST"]


def test_clients_change_only_the_host_and_only_the_scores_change(gateway, upstream):
    key = gateway.new_key()["secret"]
    reply = post(gateway, key=key, trace="abc", headers={"x-request-id": "r1"})
    expected = MODEL.predict_proba(FRAME[FEATURES][:3]).round(1)
    assert np.allclose(reply.json()["predictions"], expected, atol=1e-5)
    assert (reply.json()["echo"], reply.headers["x-model-version"]) == ("abc", "7")
    assert "etag" not in reply.headers
    (sent,) = posts(upstream)
    assert (sent.headers["authorization"], sent.headers["x-request-id"]) == (
        f"Bearer {SECRET}",
        "r1",
    )
    assert key not in str(sent.headers)
    assert gateway.used(key) == 3
    assert "every detector and answer policy works" in gateway.output


@pytest.mark.parametrize(
    "path", ["/v1/models/loans/versions/1:predict", f"/{PATH}", "/v1/infers/victim"]
)
def test_other_paths_are_refused(gateway, upstream, path):
    assert post(gateway, path=gateway.url + path).status_code == 404
    assert upstream.seen == []


def test_a_listed_path_passes_for_a_key(gateway, upstream):
    assert gateway.client.get("/ping").status_code == 401
    reply = gateway.client.get("/ping", headers={"x-auth-token": API_KEY, "host": "other.invalid"})
    assert reply.json() == {"status": "up"}
    assert upstream.seen[0].headers["host"].startswith("127.0.0.1")


def test_a_refused_request_costs_the_upstream_nothing(gateway, upstream):
    blocked, limited = gateway.new_key(), gateway.new_key(quota=5)["secret"]
    gateway.admin("POST", f"/keys/{blocked['id']}/block")
    assert post(gateway, key=blocked["secret"]).status_code == 403
    assert post(gateway, key="unknown", headers={"x-consumer": "untrusted"}).status_code == 401
    assert post(gateway, [[1, 2]]).status_code == 400
    with ThreadPoolExecutor(20) as threads:
        replies = threads.map(
            partial(post, gateway, key=limited), [[each] for each in RECORDS[:20]]
        )
    assert sorted(reply.status_code for reply in replies) == [200] * 5 + [403] * 15
    assert len(posts(upstream)) == 5


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (lambda _: (500, {"error": "0.987"}, {}), 502),
        (lambda _: (503, {}, {}), 503),
        (lambda _: None, 502),
        (lambda _: time.sleep(1.3), 504),
        (lambda _: (307, {}, {"location": "/elsewhere"}), 502),
        (lambda _: (200, b"0.987 is no JSON", {}), 502),
        (lambda _: (200, {"predictions": [[0.987, 0.013]]}, {}), 502),
        (lambda _: (200, {"predictions": [[0.987, 7.0]] * 3}, {}), 502),
    ],
)
def test_a_failing_upstream_is_uncharged_and_shows_in_readiness(gateway, upstream, reply, status):
    key, upstream.reply = gateway.new_key()["secret"], reply
    failed = post(gateway, key=key)
    assert (failed.status_code, gateway.used(key)) == (status, 0)
    assert "0.987" not in failed.text
    assert gateway.client.get("/v2/health/ready").status_code == 503
    upstream.reply = None
    assert post(gateway, key=key).status_code == 200
    assert gateway.client.get("/v2/health/ready").status_code == 200


def test_its_own_refusal_reaches_the_client_without_the_credential(gateway, upstream):
    upstream.reply = lambda r: (422, {"bad": r.headers["authorization"]}, {"x-was": SECRET})
    reply = post(gateway, key=(key := gateway.new_key()["secret"]))
    assert (reply.status_code, reply.json(), gateway.used(key)) == (422, {"bad": "Bearer [key]"}, 0)
    assert SECRET not in str(reply.headers) + gateway.output


def test_a_trusted_header_names_the_client(owned, upstream, tmp_path):
    options = "--client-header", "X-Consumer", "--trusted-proxy", "127.0.0.1", "--label-only"
    with gateway_in(owned, tmp_path, *options) as server:
        reply = post(server, key=None, headers={"x-consumer": "acme"})
        assert np.sort(reply.json()["predictions"]).tolist() == [[0, 1]] * 3
        assert {key["name"]: key["used"] for key in server.admin("GET", "/keys")}["acme"] == 3
        assert post(server, key=None).status_code == 401


def test_watching_changes_nothing_and_refuses_nothing(owned, upstream, tmp_path):
    with gateway_in(owned, tmp_path, "--watch-only", "--quota", 1) as server:
        exact = MODEL.predict_proba(FRAME[FEATURES][:3]).tolist()
        assert post(server).json()["predictions"] == exact
        assert post(server, key="their-old-key").json()["predictions"] == exact
        # The gateway's credential is lent to no stranger.
        assert posts(upstream)[-1].headers["authorization"] == "Bearer their-old-key"
        assert server.client.get("/ping").json() == {"status": "up"}
        for status, body in ((200, b"nonsense"), (500, b"oh")):
            upstream.reply = lambda _, status=status, body=body: (status, body, {})
            assert (post(server).status_code, post(server).content) == (status, body)
        used = {key["name"]: key["used"] for key in server.admin("GET", "/keys")}
        assert used == {"first": 3, "unidentified": 3}


def test_a_service_that_gives_labels_has_no_answer_policy(owned, upstream, tmp_path):
    def labels(request):
        frame = FRAME.from_records(json.loads(request.body)["instances"])[FEATURES]
        return 200, {"predictions": MODEL.predict(frame).tolist()}, {}

    upstream.reply = labels
    prepare(owned[0] / "s.toml", tmp_path)
    database = f"sqlite:///{tmp_path}/ledger.db"
    options = "--port", 0, "--database", database, "--perturb", "noise"
    assert_one_sentence(
        mexmi("serve", tmp_path / "victim", *options, check=False), 2, "only a label"
    )
    with Server(tmp_path / "victim", tmp_path) as server:
        assert post(server).json()["predictions"] == MODEL.predict(FRAME[FEATURES][:3]).tolist()
        assert "confidence" not in server.admin("GET", "/overview")["detectors"]


def test_defences_are_compared_at_one_query_for_each_distinct_input(owned, upstream, tmp_path):
    shutil.copytree(owned[0] / "cache", tmp_path / "cache")
    scenario = load_scenario(owned[0] / "s.toml").replace(
        defences={"current": {}, "label-only": {"label_only": True}},
        attack={"budget": 100, "network": "logistic-regression"},
        attackers={"random": {}},
        honest={"clients": 1, "queries": 50, "replayed": 5},
    )
    results = evaluate(scenario, tmp_path, jobs=1)
    assert [row.fidelity.low > row.commonest_class.value for row in results.decisions] == [
        True,
        True,
    ]
    assert results.decisions[1].distortion.value > results.decisions[0].distortion.value + 0.05
    asked = [str(row) for each in posts(upstream) for row in json.loads(each.body)["instances"]]
    assert len(asked) == len(set(asked)) > 100
