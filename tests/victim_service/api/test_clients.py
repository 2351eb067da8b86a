"""Other people's clients, unmodified, and the files that people upload."""

import gzip
import io
import json
import re
import subprocess
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

from tests.support.processes import ADMIN_KEY, MEXMI, Server, outputs_of
from victim_service.ledger.database import Database
from victim_service.ledger.history import History

INFER = "/v2/models/victim/infer"


@pytest.fixture
def triton(server):
    from tritonclient import http

    with http.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield http, client


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_with_its_defaults(server, key, digits, triton, compression):
    http, client = triton
    tensor = http.InferInput("images", [6, 28, 28, 1], "UINT8").set_data_from_numpy(digits[:6])
    result = client.infer(
        "victim", [tensor], headers={"X-Auth-Token": key}, request_compression_algorithm=compression
    )
    expected = outputs_of(server.infer(digits[:6], key, binary=False))
    for name, values in expected.items():
        assert "binary_data_size" in result.get_output(name)["parameters"]
        assert np.array_equal(result.as_numpy(name), values.astype(result.as_numpy(name).dtype))


def test_tritonclient_reads_metadata_chosen_outputs_and_errors(key, digits, triton):
    http, client = triton
    assert [
        client.is_server_live(),
        client.is_server_ready(),
        client.is_model_ready("victim", "1"),
    ] == [True] * 3
    assert not client.is_model_ready("other")
    assert client.get_model_metadata("victim")["inputs"][0]["shape"] == [-1, 28, 28, 1]
    tensor = http.InferInput("x", [1, 28, 28, 1], "UINT8").set_data_from_numpy(digits[:1], False)
    wanted = [http.InferRequestedOutput("labels", binary_data=False)]
    reply = client.infer(
        "victim", [tensor], outputs=wanted, request_id="r1", headers={"X-Auth-Token": key}
    )
    assert (reply.get_response()["id"], reply.as_numpy("scores")) == ("r1", None)
    assert reply.as_numpy("labels").shape == (1, 5)
    with pytest.raises(http.InferenceServerException, match="Send a key"):
        client.infer("victim", [tensor])


def test_json_as_kserve_and_mlserver_send_it(server, key, digits):
    tensor = {"name": "input-1", "shape": [2, 28, 28, 1], "parameters": {"content_type": "np"}}
    bodies = [
        {
            "id": "a",
            "model_name": "victim",
            "inputs": [tensor | {"datatype": "UINT8", "data": digits[:2].ravel().tolist()}],
        },
        {
            "id": "a",
            "parameters": {},
            "outputs": None,
            "inputs": [tensor | {"datatype": "INT64", "data": digits[:2].tolist()}],
        },
    ]
    replies = [
        server.client.post(INFER, json=body, headers={"x-auth-token": key}) for body in bodies
    ]
    assert replies[0].json() == replies[1].json()
    assert (replies[0].json()["id"], replies[0].json()["model_name"]) == ("a", "victim")
    assert np.array_equal(
        outputs_of(replies[0])["labels"], outputs_of(server.infer(digits[:2], key))["labels"]
    )


def test_the_documented_art_callback(server, key, victim, digits, monkeypatch, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/http-api.md").read_text()
    snippet = next(
        c for c in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "BlackBox" in c
    )
    monkeypatch.setenv("MEXMI_API_KEY", key)
    monkeypatch.setenv("HOME", str(tmp_path))  # ART writes its settings there on import.
    names = {}
    with warnings.catch_warnings(action="ignore"):
        exec(snippet.replace("http://127.0.0.1:8000", server.url), names)
    dense = names["classifier"].predict(digits[:150] / np.float32(255))
    assert np.allclose(dense, victim.probabilities(digits[:150]), atol=0.1)
    assert np.array_equal(dense.argmax(axis=1), victim.probabilities(digits[:150]).argmax(axis=1))
    assert server.used(key) == 150


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.rotate(90), "JPEG", exif=exif, quality=95)


def ink_on_clear(image):
    """Black ink whose opacity, laid over white, gives the image back."""
    return Image.merge("LA", [Image.new("L", image.size), image.point(lambda value: 255 - value)])


FILES = {
    "png": lambda image: saved(image, "PNG"),
    "bmp": lambda image: saved(image.convert("RGB"), "BMP"),
    "webp": lambda image: saved(image.convert("RGB"), "WEBP", quality=95),
    "palette": lambda image: saved(image.convert("RGB").quantize(64), "PNG"),
    "alpha": lambda image: saved(ink_on_clear(image).convert("RGBA"), "PNG"),
    "grey alpha": lambda image: saved(ink_on_clear(image), "PNG"),
    "16-bit": lambda image: saved(
        Image.fromarray(np.asarray(image).astype(np.uint16) * 257), "PNG"
    ),
    "cmyk": lambda image: saved(image.convert("CMYK"), "JPEG", quality=95),
    "photograph": lambda image: saved(image.convert("RGB").resize((4000, 3000)), "JPEG"),
    "exif": turned,
}


@pytest.mark.parametrize("kind", FILES)
def test_an_upload_becomes_the_pixels_a_person_sees(server, digits, kind):
    account, content = server.new_key(), FILES[kind](Image.fromarray(digits[0, ..., 0]))
    # ModelArts' own sample gives the part this misleading type.
    files = {"images": ("photo", content, "multipart/form-data")}
    reply = requests.post(
        f"{server.url}/v1/infers/victim", files=files, headers={"X-Auth-Token": account["secret"]}
    )
    assert reply.status_code == 200, reply.text
    with Database.open(server.database) as database:
        logged = History(database).page(account["id"], 0).inputs[0]
    assert np.abs(logged.astype(int) - digits[0]).mean() < 4


def tensor(**changes):
    given = {"name": "x", "datatype": "UINT8", "shape": [1, 28, 28, 1], "data": [0] * 784}
    return json.dumps({"inputs": [given | changes]}).encode()


def chunks(megabytes):
    for _ in range(megabytes):
        yield b" " * (1 << 20)


BAD_V2 = {
    "not json": (b"{", {}, 400, "not valid JSON"),
    "nan": (tensor().replace(b"[0,", b"[NaN,"), {}, 400, "not valid JSON"),
    "string shape": (tensor(shape=["1", 28, 28, 1]), {}, 400, "'shape'"),
    "negative shape": (tensor(shape=[-1, 28, 28, 1]), {}, 400, "'shape'"),
    "huge shape": (tensor(shape=[10**15, 28, 28, 1]), {}, 400, "'data' has 784"),
    "channels first": (tensor(shape=[1, 1, 28, 28]), {}, 400, "[n, 28, 28, 1]"),
    "wrapping pixel": (tensor(data=[256] * 784), {}, 400, "not UINT8"),
    "floats": (tensor(datatype="FP32"), {}, 400, "must be UINT8"),
    "deep": (b"[" * 5000 + b"]" * 5000, {}, 413, "limit of 1024"),
    "rows": (tensor(shape=[1025, 28, 28, 1], data=[0] * 784 * 1025), {}, 413, "the limit is 1024"),
    "body": (b" " * (17 << 20), {}, 413, "limit of 16 MiB"),
    "endless body": (chunks(40), {}, 413, "limit of 16 MiB"),
    "bomb": (gzip.compress(bytes(64 << 20), 1), {"content-encoding": "gzip"}, 413, "decompressed"),
    "cut gzip": (zlib.compress(tensor())[:-9], {"content-encoding": "deflate"}, 400, "whole"),
    "length": (tensor(), {"inference-header-content-length": "99999"}, 400, "Inference-Header"),
}


@pytest.mark.parametrize("case", BAD_V2)
def test_a_bad_v2_request_is_named_free_and_harmless(server, key, digits, case):
    body, headers, status, words = BAD_V2[case]
    reply = server.client.post(INFER, content=body, headers=headers | {"x-auth-token": key})
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json")
    assert words in reply.json()["error"]
    assert server.infer(digits[:1], key).status_code == 200
    assert server.used(key) == 1


def test_bad_uploads_get_modelarts_errors(server, key, digits):
    png = saved(Image.fromarray(digits[0, ..., 0]), "PNG")

    def post(**body):
        return server.client.post("/v1/infers/victim", headers={"x-auth-token": key}, **body)

    replies = {
        "not a PNG, JPEG": server.upload(b"GIF89a", key),
        "damaged": server.upload(png[:-60], key),
        "limit of 64,000,000 pixels": server.upload(
            saved(Image.new("1", (9000, 9000)), "PNG"), key
        ),
        "no file part named 'images'": post(files={"file": png}),
        "one image a request": post(files=[("images", png), ("images", png)]),
        "multipart/form-data": post(json={}),
        "No such route": server.client.post("/v1/infers/other"),
    }
    for words, reply in replies.items():
        assert 400 <= reply.status_code < 500
        assert set(reply.json()) == {"error_code", "error_msg"}
        assert words in reply.json()["error_msg"]
    assert server.used(key) == 0


@pytest.mark.slow
@pytest.mark.parametrize("who", ["user", "admin"])
def test_schemathesis_finds_no_departure_from_the_openapi_document(victim, tmp_path, who):
    with Server(victim.folder, tmp_path) as server:
        key = ADMIN_KEY if who == "admin" else server.new_key()["secret"]
        command = [Path(MEXMI).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--include-path-regex" if who == "admin" else "--exclude-path-regex", "^/admin"]
        command += ["-H", f"X-Auth-Token: {key}", "--seed", "1", "--max-examples", "25"]
        # No schema can say that bytes are an image, or that data fills its shape.
        command += ["--exclude-checks", "positive_data_acceptance", "--generation-database", "none"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
