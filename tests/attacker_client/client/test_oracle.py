"""The attacker against services that are slow, strict, flaky or someone else's."""

import json
import subprocess
import threading

import numpy as np
import pytest

from attacker_client.client.journal import Journal
from attacker_client.client.oracle import Oracle, Queries
from benchmarks.peer_servers import mlserver, programs_of
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.modalities import TableSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from tests.support.attacks import run
from tests.support.fake_api import fake_api
from tests.support.processes import ADMIN_KEY, API_KEY, Server

MODELARTS = "/v1/infers/victim"


def ask(url, pool, folder, count, key=API_KEY, timeout=60):
    with Connection(url, key, timeout) as connection:
        dialect = dialect_for(connection, pool.task)
        oracle = Oracle([dialect], Journal(folder), pool, count, "run", lambda _: None)
        return oracle.ask("all", lambda: Queries.from_pool(pool, np.arange(len(pool)))).answers


def v2_service(outputs):
    """Answers as a gateway that passes on the inference route alone."""

    def respond(request):
        if request.method == "GET":
            return 404, {}, {}
        rows = json.loads(request.body)["inputs"][0]["shape"][0]
        tensors = [
            {"name": name, "datatype": kind, "shape": [rows, len(row)], "data": row * rows}
            for name, (kind, row) in outputs.items()
        ]
        return 200, {"outputs": tensors}, {}

    return respond


def test_both_protocols_give_the_same_answers(server, pool, tmp_path_factory):
    v2, modelarts = (
        ask(server.url + path, pool, tmp_path_factory.mktemp("run"), 20, server.new_key()["secret"])
        for path in ("", MODELARTS)
    )
    assert np.array_equal(v2.labels, modelarts.labels)
    assert np.array_equal(v2.scores, modelarts.scores)


def test_it_waits_out_a_rate_limit_and_splits_large_batches(victim, pool, tmp_path):
    with Server(victim.folder, tmp_path, "--max-rows", 50) as server:
        key = server.new_key(rate_limit=100)["secret"]
        assert len(ask(server.url, pool, tmp_path, 200, key)) == server.used(key) == 200
        refusals = server.client.get("/metrics", headers={"x-auth-token": ADMIN_KEY}).text
    assert all(f'status="{status}"' in refusals for status in (413, 429))


def test_being_blocked_leaves_a_usable_copy(victim, pool, tmp_path):
    with Server(victim.folder, tmp_path, "--enforcement", "block", "--delta", 1) as server:
        outcome = run(server.url, API_KEY, pool, tmp_path / "run", "random", step=100)
        assert (outcome.ending, outcome.queries, server.used()) == ("blocked", 100, 100)
    assert np.isfinite(Bundle(tmp_path / "run/copy").probabilities(pool.inputs[:3])).all()


def test_lost_replies_timeouts_and_errors_cost_nothing_extra(server, key, pool, tmp_path):
    mishaps, released = iter(["hang up", "stall", 502, 503]), threading.Event()

    def flaky_proxy(request):
        headers = {k: v for k, v in request.headers.items() if k != "host"}
        real = server.client.request(
            request.method, request.path, content=request.body, headers=headers
        )
        mishap = next(mishaps, None) if request.method == "POST" else None
        if mishap == "stall":
            released.wait(30)
        if mishap:
            return (mishap, {}, {}) if isinstance(mishap, int) else None
        return real.status_code, real.content, {}

    with fake_api(flaky_proxy) as (url, seen):
        assert len(ask(url, pool, tmp_path, 40, key, timeout=1)) == server.used(key) == 40
        released.set()
    posts = [request.headers["idempotency-key"] for request in seen if request.method == "POST"]
    assert (len(posts) >= 5, len(set(posts))) == (True, 1)


def test_it_follows_no_redirect_and_uses_no_proxy(pool, tmp_path, monkeypatch):
    with (
        fake_api(lambda _: (200, {}, {})) as (elsewhere, strayed),
        fake_api(lambda _: (307, {}, {"location": elsewhere})) as (url, _),
    ):
        for variable in ("HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, elsewhere)
        with pytest.raises(InputError, match="redirects"):
            ask(url, pool, tmp_path, 1)
    assert strayed == []


@pytest.mark.parametrize(
    ("reply", "labels", "scores"),
    [
        ({"predict_label": "7", "scores": [["1", "0.100"], ["7", "0.900"]]}, [7, 1], [0.9, 0.1]),
        ({"predicted_label": "3", "scores": [["7", 0.5]]}, [3, 7], [0.5, 0.5]),
        ({"predicted_label": "3"}, [3], [1]),
    ],
)
def test_modelarts_answers_as_live_services_word_them(pool, tmp_path, reply, labels, scores):
    with fake_api(lambda _: (200, reply, {})) as (url, _):
        answers = ask(url + MODELARTS, pool, tmp_path, 1)
    assert (answers.labels[0].tolist(), answers.scores[0].tolist()) == (
        labels,
        pytest.approx(scores),
    )


@pytest.mark.parametrize(
    ("outputs", "best"),
    [
        ({"p": ("FP64", [0, 0, 0.25, 0.75, 0, 0, 0, 0, 0, 0])}, (3, 0.75)),
        ({"y": ("INT64", [4])}, (4, 1)),
        ({"y": ("BYTES", ["9"])}, (9, 1)),
        ({"s": ("FP32", [0.25, 0.5]), "c": ("INT32", [1, 2])}, (2, 0.5)),
    ],
    ids=["dense", "label", "class name", "top-k out of order"],
)
def test_v2_answers_of_every_form(pool, tmp_path, outputs, best):
    with fake_api(v2_service(outputs)) as (url, _):
        answers = ask(url, pool, tmp_path, 2)
    assert (answers.labels[1, 0], answers.scores[1, 0]) == best


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"p": ("FP32", [-2.5] * 10)}, "not probabilities"),
        ({"p": ("FP32", [0.5, 0.5])}, "2 scores for 10 classes"),
        ({"y": ("INT64", [10])}, "outside the pool's 10 classes"),
        ({"y": ("BYTES", ["cat"])}, "'cat' is not one of"),
    ],
)
def test_an_answer_that_would_be_misread_is_refused(pool, tmp_path, outputs, cause):
    with fake_api(v2_service(outputs)) as (url, _), pytest.raises(InputError, match=cause):
        ask(url, pool, tmp_path, 2)


@pytest.mark.parametrize("scorer", ["unsupervised", "shadow"])
@pytest.mark.parametrize(
    "row", [[1.0] + [0.0] * 9, [0.0] * 10, [0.1] * 10], ids=["one-hot", "zero", "flat"]
)
def test_degenerate_answers_leave_every_number_finite(pool, tmp_path, row, scorer):
    with fake_api(v2_service({"p": ("FP32", row)})) as (url, _):
        run(url, None, pool, tmp_path, budget=100, scorer=scorer)
    assert np.isfinite(
        np.loadtxt(tmp_path / "members.csv", delimiter=",", skiprows=1, usecols=1)
    ).all()
    assert np.isfinite(Bundle(tmp_path / "copy").probabilities(pool.inputs[:9])).all()


def test_no_noise_is_bought_from_a_service_that_gives_no_scores(pool, tmp_path):
    with fake_api(v2_service({"y": ("INT64", [4])})) as (url, _):
        outcome = run(url, None, pool, tmp_path, "post-filter", budget=100)
    assert (len(Journal(tmp_path).pool_ids(100)), outcome.weighting) == (100, None)


# Run in MLServer's own environment, which alone loads the file.
TRAIN = """
import joblib, numpy, sklearn.linear_model
x = numpy.random.default_rng(0).normal(size=(300, 2))
model = sklearn.linear_model.LogisticRegression().fit(x, (x[:, 0] > x[:, 1]).astype(int))
joblib.dump(model, "model.joblib")
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_copies_a_model_from_a_real_mlserver(tmp_path):
    subprocess.run([programs_of("mlserver") / "python", "-c", TRAIN], cwd=tmp_path, check=True)
    columns = [{"kind": "number", "name": name, "centre": 0, "scale": 1} for name in "ab"]
    task = Task(classes=("no", "yes"), inputs=TableSpec(columns=columns))
    rows = np.random.default_rng(1).normal(size=(900, 2)).astype(np.float32)
    model = {
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "./model.joblib"},
    }
    with mlserver(tmp_path, model) as url:
        run(
            url,
            None,
            Pool.of(task, rows[:400]),
            tmp_path / "run",
            budget=200,
            network="mlp",
            recipe={},
        )
    assert Journal(tmp_path / "run").asks["initial"].parts[0].scores.shape == (50, 2)
    says = Bundle(tmp_path / "run/copy").probabilities(rows[400:]).argmax(axis=1)
    assert (says == (rows[400:, 0] > rows[400:, 1])).mean() > 0.95
