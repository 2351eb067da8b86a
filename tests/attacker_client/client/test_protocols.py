"""Services that speak plain JSON, each in its own shapes."""

import itertools
import json
import subprocess
import threading

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.peer_servers import mlflow, programs_of
from mexmi_lab import InputError, init, prepare
from mexmi_lab.preparation.truth import Truth
from shared.datasets.pool import Pool
from tests.support.fake_api import fake_api
from tests.support.loans import FEATURES, encoded, loans

FRAME = loans(400)
MODEL = encoded(LogisticRegression(max_iter=500)).fit(FRAME[FEATURES], FRAME.label)


def scores(records):
    return MODEL.predict_proba(pd.DataFrame(records, columns=FEATURES)).tolist()


def named(record):
    return dict(zip(MODEL.classes_, scores([record])[0], strict=True))


def ranked(record):
    pairs = sorted(named(record).items(), key=lambda pair: -pair[1])
    return [{"label": label, "score": score} for label, score in pairs]


SERVICES = {
    "instances": (
        "/v1/models/m:predict",
        {},
        lambda body: {"predictions": scores(body["instances"])},
    ),
    "vertex": (
        "/endpoints/1:predict",
        {},
        lambda body: {
            "predictions": [
                {"classes": ["paid", "late"], "scores": row[::-1]}
                for row in scores(body["instances"])
            ]
        },
    ),
    "huggingface": ("/m", {"protocol": "huggingface"}, lambda body: [ranked(body["inputs"])]),
    "one record": ("/predict", {"protocol": "custom"}, named),
    "one score": (
        "/predict",
        {"request": '{"features": "$row"}', "row": "list"},
        lambda body: {"probability": scores([body["features"]])[0][1]},
    ),
    "nested": (
        "/score",
        {"request": '{"v": 2, "batch": "$rows"}', "answers": "result.0.rows"},
        lambda body: {"result": [{"rows": [ranked(record) for record in body["batch"]]}]},
    ),
}


@pytest.fixture
def rows(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def answering(answer):
    def respond(request):
        try:
            return 200, answer(json.loads(request.body)), {}
        except LookupError, ValueError:
            return 422, {"detail": "no such field"}, {}

    return respond


def assert_it_is_the_model(url, rows, auth=None, **wire):
    """Return what `init` said."""
    told, folder = [], rows.parent
    init(rows, folder / "scenario.toml", url=url, tell=told.append, auth=auth, **wire)
    prepare(folder / "scenario.toml", folder / "prepared", auth=auth)
    truth, task = Truth.read(folder / "prepared/truth"), Pool.read(folder / "prepared/pool").task
    expected = scores([task.inputs.to_record(row) for row in truth.test_inputs])
    assert truth.test_says.tolist() == np.argmax(expected, axis=1).tolist()
    return told


@pytest.mark.parametrize("name", SERVICES)
def test_each_shape_gives_the_models_own_answers(name, rows):
    path, wire, answer = SERVICES[name]
    with fake_api(answering(answer)) as (url, _):
        told = assert_it_is_the_model(url + path, rows, **wire)
    assert told[-1] == "It gave scores for 2 of 2 classes."
    assert told[-4].rpartition(" at ")[2] in {f"{max(row):.3f}" for row in scores(FRAME)}


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        ({}, "choose another with --protocol"),
        ({"protocol": "instances"}, "no such field.*protocol instances"),
        ({"request": '{"batch": "$rows"}', "answers": "results"}, "no 'results' in {'result'}"),
        ({"request": '{"batch": $rows}'}, "must be JSON"),
        ({"request": '{"batch": "rows"}'}, r'must hold "\$rows"'),
    ],
)
def test_init_says_what_is_wrong_and_writes_nothing(wire, cause, rows):
    with fake_api(answering(SERVICES["nested"][2])) as (url, _):  # noqa: SIM117
        with pytest.raises(InputError, match=cause):
            init(rows, rows.parent / "scenario.toml", url=f"{url}/score", **wire)
    assert not (rows.parent / "scenario.toml").exists()


def test_single_rows_are_sent_together_up_to_the_limit(rows):
    waiting, most, full = set(), [], threading.Event()

    def answer(record):
        waiting.add(threading.current_thread())
        most.append(len(waiting))
        if len(waiting) == 3:
            full.set()
        if len(most) > 3:  # `init` asks for its three in turn.
            full.wait(5)
        reply = named(record)
        waiting.remove(threading.current_thread())
        return reply

    with fake_api(answering(answer)) as (url, _):
        assert_it_is_the_model(f"{url}/predict", rows, protocol="custom", concurrency=3)
    assert max(most) == 3


def test_a_hook_renews_a_token_that_stays_out_of_the_files(rows):
    class Renewing(httpx.Auth):
        tokens, token = (f"secret-{n}" for n in itertools.count()), "stale"

        def auth_flow(self, request):
            request.headers["x-token"] = self.token
            if (yield request).status_code == 401:
                request.headers["x-token"] = self.token = next(self.tokens)
                yield request

    def respond(request):
        if not request.headers["x-token"].startswith("secret"):
            return 401, {}, {}
        return answering(SERVICES["instances"][2])(request)

    with fake_api(respond) as (url, _):
        assert_it_is_the_model(f"{url}/m:predict", rows, Renewing())
    files = [path for path in rows.parent.rglob("*") if path.is_file()]
    assert not any(b"secret-" in path.read_bytes() for path in files)


# Run in MLflow's own environment, which alone loads the model.
SAVE = """
import mlflow.sklearn, pandas, sklearn.compose, sklearn.linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
x = pandas.read_csv("rows.csv", keep_default_na=False)
y = x.pop("label")
encoder = (OneHotEncoder(sparse_output=False), ["region", "branch"])
steps = sklearn.compose.make_column_transformer(encoder, remainder="passthrough")
model = make_pipeline(steps, sklearn.linear_model.LogisticRegression(max_iter=500)).fit(x, y)
signature = mlflow.models.infer_signature(x, model.predict_proba(x))
mlflow.sklearn.save_model(
    model, "model", signature=signature, pyfunc_predict_fn="predict_proba", pip_requirements=[],
    serialization_format="cloudpickle",
)
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_real_mlflow_server(rows, tmp_path):
    subprocess.run([programs_of("mlflow") / "python", "-c", SAVE], cwd=tmp_path, check=True)
    with mlflow(tmp_path, tmp_path / "model") as url:
        told = assert_it_is_the_model(f"{url}/invocations", rows)
    assert told[-1] == "It gave scores for 2 of 2 classes."
