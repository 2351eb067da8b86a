"""One client's rows must never change another's answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime.quantization import quantize_dynamic

from mexmi_lab import import_model
from tests.support.processes import Server, outputs_of

HEADING = """<ir_version: 9, opset_import: ["": 17]>
model (float[n, 4] x) => (float[n, 3] scores)"""
PLAIN = "{ logits = MatMul(x, weights)  scores = Softmax(logits) }"
CENTRED_ON_THE_BATCH = """{
    mean = ReduceMean<axes = [0]>(x)
    centred = Sub(x, mean)
    logits = MatMul(centred, weights)
    scores = Softmax(logits)
}"""
ROWS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
LARGE = np.full((1, 4), 1000, np.float32)


def imported(kind, folder):
    model = parser.parse_model(HEADING + (CENTRED_ON_THE_BATCH if kind == "centred" else PLAIN))
    weights = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    onnx.save(model, path := folder / "m.onnx")
    if kind == "quantised":
        quantize_dynamic(model, path)
    np.savez(folder / "rows.npz", x=ROWS, y=np.arange(60) % 3)
    stated = {"classes": tuple("012"), "outputs": "probabilities", "preflight": False}
    return import_model(path, folder / "bundle", data=folder / "rows.npz", **stated)


def test_an_ordinary_model_keeps_its_batches(tmp_path):
    assert not imported("plain", tmp_path).rows_run_alone


@pytest.mark.parametrize("kind", ["quantised", "centred"])
def test_rows_that_would_mix_are_answered_alone(kind, tmp_path):
    assert imported(kind, tmp_path).rows_run_alone
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    alone = np.concatenate([session.run(None, {"x": row[None]})[0] for row in ROWS]).max(axis=1)
    (mixed,) = session.run(None, {"x": np.concatenate([ROWS, LARGE])})
    assert np.abs(mixed[:-1].max(axis=1) - alone).max() > 0.3

    with Server(tmp_path / "bundle", tmp_path) as server, ThreadPoolExecutor(8) as clients:
        other = server.new_key()["secret"]
        replies = []
        for row in ROWS:
            clients.submit(server.infer, LARGE, other)
            replies.append(clients.submit(server.infer, np.concatenate([row[None], LARGE])))
        served = [outputs_of(reply.result())["scores"][0, 0] for reply in replies]
    assert np.allclose(served, alone, atol=1e-3)
