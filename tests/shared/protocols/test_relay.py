"""Each shape of reply keeps its shape, and gives no more than the policy lets through."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.modalities import ImageSpec, TableSpec, TextSpec
from shared.modalities.task import Task
from shared.protocols import tensors
from shared.protocols.answers import Answers
from shared.protocols.relay import Question, relay_for

CLASSES = ("cat", "dog", "elk", "fox")
ONE_TEXT = Question(np.array(["a"], object), is_batch=False)


def ranked(scores):
    return sorted(zip(CLASSES, scores, strict=True), key=lambda pair: -pair[1])


SHAPES = {
    "dense": lambda s: s,
    "map": lambda s: dict(ranked(s)),
    "partial map": lambda s: dict(ranked(s)[:3]),
    "objects": lambda s: [[{"label": name, "score": score} for name, score in ranked(s)]],
    "modelarts": lambda s: {
        "predicted_label": ranked(s)[0][0],
        "scores": [[name, str(score)] for name, score in ranked(s)[:3]],
    },
    "parallel": lambda s: {
        "displayNames": [name for name, _ in ranked(s)],
        "confidences": [score for _, score in ranked(s)],
        "ids": [name.upper() for name, _ in ranked(s)],
    },
    "several": lambda s: {
        "label": f"LABEL_{np.argmax(s)}",
        "probabilities": s,
        "confidence": max(s),
        "logits": np.log(s).tolist(),
    },
    "wrapped": lambda s: {"result": {"class": int(np.argmax(s)), "probs": s, "model": "m"}},
}


def json_reply(content, served, classes=CLASSES):
    relay = relay_for("custom", Task(classes=classes, inputs=TextSpec()))
    body, _ = relay.reply(json.dumps(content).encode(), {}, ONE_TEXT).rewrite(served)
    return json.loads(body), relay.reply(body, {}, ONE_TEXT).answers


def answers(labels, scores):
    return Answers(np.array([labels], np.int32), np.array([scores], np.float32))


@pytest.mark.parametrize("shape", SHAPES)
@given(order=st.permutations([0.2, 0.1, 0.05]))
def test_under_labels_alone_nothing_else_of_the_scores_shows(shape, order):
    served = answers([0], [1])
    body, read = json_reply(SHAPES[shape]([0.65, *order]), served)
    assert body == json_reply(SHAPES[shape]([0.4, 0.3, 0.2, 0.1]), served)[0]
    assert read.dense(4).tolist() == [[1, 0, 0, 0]]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_client_reads_the_served_label_and_scores(shape):
    served = answers([2, 1], [0.45, 0.35])
    _, read = json_reply(SHAPES[shape]([0.1, 0.42, 0.4, 0.08]), served)
    assert read.labels[0, 0] == 2
    assert np.allclose(read.dense(4), served.dense(4))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (0.123, 0.1),
        ({"label": "no", "probability": 0.877}, {"label": "no", "probability": 0.9}),
        ({"predicted_label": 0, "score": 0.123}, {"predicted_label": 0, "score": 0.1}),
    ],
)
def test_a_single_score_keeps_its_meaning(reply, expected):
    assert json_reply(reply, answers([0, 1], [0.9, 0.1]), ("no", "yes"))[0] == expected


@pytest.mark.parametrize("binary", [(), ("p", "labels")])
@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (
            {
                "labels": [1],
                "p": [[0.1, 0.42, 0.4, 0.08]],
                "logits": [[1.0, 2, 3, 4]],
                "ms": [[3.0]],
            },
            {"labels": [2], "p": [[0, 0, 0.5, 0]], "ms": [[3.0]]},
        ),
        (
            {"labels": [[1, 2, 3]], "p": [[0.42, 0.4, 0.1]]},
            {"labels": [[2, 0, 1]], "p": [[0.5, 0, 0]]},
        ),
    ],
)
def test_tensors_keep_their_form(binary, outputs, expected):
    wire = {"output_name": "p"}
    relay = relay_for("v2", Task(classes=CLASSES, inputs=TextSpec(), wire=wire))
    arrays = {name: np.array(values) for name, values in outputs.items()}
    body, length = tensors.encode({"id": "r1"}, "outputs", arrays, binary)
    headers = {tensors.LENGTH_HEADER: str(length)} if length else {}
    body, headers = relay.reply(body, headers, ONE_TEXT).rewrite(answers([2], [0.5]))
    message, found = tensors.decode(body, headers.get(tensors.LENGTH_HEADER), "outputs")
    assert (message["id"], bool(headers)) == ("r1", bool(binary))
    assert {name: values.tolist() for name, values in found.items()} == expected


TABLE = TableSpec(
    columns=[
        {"kind": "number", "name": "age", "centre": 0, "scale": 1},
        {"kind": "category", "name": "floor", "values": ["3", "7"]},
    ]
)


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("mlflow", {"dataframe_split": {"columns": ["floor", "age"], "data": [[7, 30]]}}),
        ("mlflow", {"dataframe_records": [{"age": 30, "floor": "7", "more": 1}]}),
        ("mlflow", {"inputs": {"age": [30], "floor": [7]}}),
        ("instances", {"instances": [[30, 7]]}),
        ("modelarts", {"data": {"req_data": [{"age": "30", "floor": 7}]}}),
        ("custom", {"age": 30, "floor": 7}),
        ("v2", {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [30, 7]}]}),
    ],
)
def test_a_row_is_logged_alike_in_every_form(protocol, body):
    relay = relay_for(protocol, Task(classes=CLASSES, inputs=TABLE))
    assert relay.question(json.dumps(body).encode(), {}).inputs.tolist() == [[30, 1]]


def test_images_are_logged_as_pixels_however_they_were_sent():
    spec, wire = ImageSpec(height=8, width=9, channels=3), {"scale": 1, "mean": [0.5], "bgr": True}
    task, images = (
        Task(classes=CLASSES, inputs=spec, wire=wire),
        spec.noise(1, np.random.default_rng(0)),
    )
    floats = (images / 255 - 0.5)[..., ::-1].transpose(0, 3, 1, 2)
    png = spec.to_upload(images[0]).content
    for protocol, body in (
        ("v2", tensors.encode({}, "inputs", {"x": np.ascontiguousarray(floats)})[0]),
        (
            "instances",
            json.dumps({"instances": [{"b64": base64.b64encode(png).decode()}]}).encode(),
        ),
        ("huggingface", png),
    ):
        assert np.array_equal(relay_for(protocol, task).question(body, {}).inputs, images)
