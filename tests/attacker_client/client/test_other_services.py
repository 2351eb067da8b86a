"""Services that are not ours, as their protocols' documents describe them."""

import json

import numpy as np
import pytest

from attacker_client.client.journal import Journal
from attacker_client.client.query_all import query_all
from mexmi_lab import InputError, evaluate, load_scenario
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.modalities import ImageSpec, TableSpec, TextSpec
from shared.modalities.task import Task
from shared.protocols import tensors
from tests.support.fake_api import fake_api
from tests.support.processes import mexmi
from tests.support.scenarios import QUICK_ATTACK

AGE = {"kind": "number", "name": "age", "centre": 0, "scale": 1}
FLOOR = {"kind": "category", "name": "floor", "values": ["2", "7"]}
JOB = {"kind": "category", "name": "job", "values": ["clerk", "pilot"]}
ROWS = np.array([[30, 1], [41, 0], [52, 1]], np.float32)
IMAGE = ImageSpec(height=8, width=8, channels=3)
WHITE = np.full((3, 8, 8, 3), 255, np.uint8)


def strict_v2(declared, model, max_batch=64):
    """Like Triton, it converts no type or shape, and refuses a large batch with 400."""
    listed = [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in declared]

    def respond(request):
        if request.method == "GET":
            return 200, {"inputs": listed}, {}
        sent = json.loads(request.body)["inputs"]
        for got, wanted in zip(sent, listed, strict=True):
            fits = len(got["shape"]) == len(wanted["shape"]) and all(
                size in (-1, given)
                for size, given in zip(wanted["shape"], got["shape"], strict=False)
            )
            if not fits or (got["name"], got["datatype"]) != (wanted["name"], wanted["datatype"]):
                return 400, {"error": f"unexpected input {got['name']}"}, {}
        if sent[0]["shape"][0] > max_batch:
            return 400, {"error": f"inference request batch-size must be <= {max_batch}"}, {}
        given = tensors.decode(request.body, None, "inputs")[1]
        return 200, tensors.encode({}, "outputs", model(given))[0], {}

    return respond


def ask(url, spec, inputs, folder, **wire):
    task = Task(classes=("no", "yes"), inputs=spec, wire=wire)
    with (
        Connection(url, None) as connection,
        query_all("A test", len(inputs), task, connection, Journal(folder), "run") as asking,
    ):
        return asking("all", inputs)


def received(declared, spec, inputs, folder, **wire):
    batches = []

    def model(given):
        batches.append(given)
        return {"y": np.zeros(len(next(iter(given.values()))), np.int64)}

    with fake_api(strict_v2(declared, model, max_batch=2)) as (url, _):
        assert len(ask(url, spec, inputs, folder, **wire)) == len(inputs)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.parametrize(
    ("declared", "spec", "inputs", "expected"),
    [
        (
            [("x", "FP64", [1, 2])],
            TableSpec(columns=[AGE, FLOOR]),
            ROWS,
            {"x": [[30, 7], [41, 2], [52, 7]]},
        ),
        (
            [("job", "BYTES", [-1, 1]), ("age", "INT64", [-1, 1])],
            TableSpec(columns=[AGE, JOB]),
            ROWS,
            {"job": [["pilot"], ["clerk"], ["pilot"]], "age": [[30], [41], [52]]},
        ),
        ([("t", "BYTES", [-1, 1])], TextSpec(), np.array(["a"], object), {"t": [["a"]]}),
        (
            [("x", "BYTES", [-1, 2])],
            TableSpec(columns=[AGE, JOB]),
            ROWS[:1],
            {"x": [["30", "pilot"]]},
        ),
        (
            [("age", "UINT8", [-1])],
            TableSpec(columns=[AGE]),
            ROWS[:, :1] * 8,
            {"age": [240, 255, 255]},
        ),
    ],
    ids=[
        "a matrix of codes, one row at a time",
        "typed columns",
        "texts as a column",
        "a matrix of text",
        "too large",
    ],
)
def test_inputs_take_the_declared_type_and_shape(tmp_path, declared, spec, inputs, expected):
    found = received(declared, spec, inputs, tmp_path)
    # Single rows are sent together, and arrive in any order.
    assert {name: sorted(values.tolist()) for name, values in found.items()} == {
        name: sorted(values) for name, values in expected.items()
    }


def test_images_are_scaled_as_stated(tmp_path):
    declared = [("x", "FP32", [-1, 3, 8, 8])]
    found = received(declared, IMAGE, WHITE, tmp_path, scale=1, mean=(0, 0.5, 1), std=(0.5,))
    assert np.allclose(found["x"][:, :, 0, 0], [[2, 1, 0]] * 3, atol=1e-6)


@pytest.mark.parametrize(
    ("declared", "spec", "inputs", "cause"),
    [
        (("x", "FP32", [-1, 3, 8, 8]), IMAGE, WHITE, "pass --scale"),
        (("x", "UINT8", [3, 8, 8]), IMAGE, WHITE, "first size must be the batch's"),
        (("x", "UINT8", [-1, 9, 9, 3]), IMAGE, WHITE, r"\[9, 9, 3\], but the data's"),
        (("x", "FP32", [-1, 2]), TableSpec(columns=[AGE, JOB]), ROWS, "'job' holds text"),
        (("age", "INT32", [-1]), TableSpec(columns=[AGE]), ROWS[:, :1] * np.nan, "be missing"),
    ],
)
def test_what_would_be_a_guess_is_not_sent(tmp_path, declared, spec, inputs, cause):
    with (
        fake_api(strict_v2([declared], None)) as (url, seen),
        pytest.raises(InputError, match=cause),
    ):
        ask(url, spec, inputs, tmp_path)
    assert {request.method for request in seen} == {"GET"}


@pytest.mark.parametrize(
    ("outputs", "wire", "expected"),
    [
        ({"p": [0.75]}, {}, 0.75),
        ({"y": [1], "z": [np.log(3)]}, {"outputs": "logits"}, 0.75),
        ({"y": [1, 0], "p": [0.75, 0.25], "other": [2.0, 3.0]}, {"output_name": "p"}, 0.75),
        ({"z": [0.0, np.log(3)]}, {"outputs": "logits"}, 0.75),
        ({"features": [5.0], "p": [0.25, 0.75]}, {"output_name": "p"}, 0.75),
        ({"features": [5.0], "p": [0.25, 0.75]}, {}, "pass --output-name"),
        ({"p": [0.25, 0.75]}, {"outputs": "logits"}, "not the logits that were stated"),
    ],
)
def test_outputs_are_read_as_stated(tmp_path, outputs, wire, expected):
    service = strict_v2(
        [("t", "BYTES", [-1])], lambda _: {k: np.array([v]) for k, v in outputs.items()}
    )
    with fake_api(service) as (url, _):
        arguments = url, TextSpec(), np.array(["a"], object), tmp_path
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                ask(*arguments, **wire)
        else:
            assert ask(*arguments, **wire).dense(2)[0, 1] == pytest.approx(expected)


def test_a_label_beside_the_second_classs_score(tmp_path):
    outputs = {"y": np.array([[0]]), "p": np.array([[0.25]])}
    with fake_api(strict_v2([("t", "BYTES", [-1])], lambda _: outputs)) as (url, _):
        answers = ask(url, TextSpec(), np.array(["a"], object), tmp_path)
    assert answers.dense(2).tolist() == [[0.75, 0]]


@pytest.mark.parametrize(
    ("field", "wire"),
    [("predict_result", {}), ("predictioncol", {}), ("verdict", {"output_name": "verdict"})],
)
def test_modelarts_names_a_tables_label_in_several_ways(tmp_path, field, wire):
    reply = {"data": {"resp_data": [{"age": 30, field: "yes"}]}}
    with fake_api(lambda _: (200, reply, {})) as (url, _):
        spec = TableSpec(columns=[AGE])
        assert ask(f"{url}/v1/infers/a", spec, ROWS[:1, :1], tmp_path, **wire).labels == [[1]]


def test_a_failure_inside_a_modelarts_model_is_quoted(tmp_path):
    reply = {"erno": "MR.0105", "msg": "Recognition failed", "words_result": {}}
    with (
        fake_api(lambda _: (200, reply, {})) as (url, seen),
        pytest.raises(InputError, match="the model failed: Recognition failed"),
    ):
        ask(f"{url}/v1/infers/a", IMAGE, WHITE, tmp_path, file_part="photo")
    assert b'name="photo"' in seen[0].body


def test_a_modelarts_token_travels_in_its_own_header_alone():
    with (
        fake_api(lambda _: (200, {"predicted_label": "no"}, {})) as (url, seen),
        Connection(f"{url}/v1/infers/a", " token ") as connection,
    ):
        dialect_for(connection, Task(classes=("no", "yes"), inputs=IMAGE)).ask(WHITE[:1], "1")
    assert [name for name, value in seen[0].headers.items() if "token" in value] == ["x-auth-token"]


def test_from_init_to_a_report_on_a_service_that_reads_floats(victim, truth, tmp_path, monkeypatch):
    def model(given):
        images = np.rint(255 * given["x"].transpose(0, 2, 3, 1)).astype(np.uint8)
        return {"z": np.log(victim.probabilities(images) + 1e-9) + 3}

    monkeypatch.setenv("MEXMI_API_KEY", "hush")
    monkeypatch.setenv("MEXMI_KEY_HEADER", "X-API-Key")
    np.savez(tmp_path / "digits.npz", x=truth.honest_inputs[:500], y=truth.honest_labels[:500])
    with fake_api(strict_v2([("x", "FP32", [-1, 1, 28, 28])], model)) as (url, seen):
        mexmi("init", "digits.npz", "--url", url, "--scale", 1, "--outputs", "logits", cwd=tmp_path)
        seen.clear()  # That process was given no key.
        scenario = load_scenario(tmp_path / "scenario.toml").replace(
            attack={"budget": 100} | QUICK_ATTACK, attackers={"random": {}}
        )
        (condition,) = evaluate(scenario, tmp_path / "out").arenas
        with pytest.raises(InputError, match=r"pass --scale.*\(to `mexmi init`\)"):
            evaluate(scenario.replace(victim={"url": url}), tmp_path / "unstated")
    assert condition.prepared.test_accuracy > 0.85
    assert condition.runs[0].journal_queries == 100
    assert {(r.headers["x-api-key"], r.headers.get("authorization")) for r in seen} == {
        ("hush", None)
    }
