"""The package as an outsider gets it: a wheel, in an environment of its own.

These download published models, among them the attacker's default encoders.
"""

import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from mexmi_lab.scoring.results import Results
from shared.datasets.pool import Pool
from shared.models.bundle import Bundle
from tests.support import processes
from tests.support.processes import API_KEY, Server, environment, mexmi

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", ROOT], check=True)
    # The dependencies take gigabytes, so they are lent. The checkout, which a .pth names, is not.
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = [folder / "bin/python", "-P", "-c", "import shared; print(shared.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(packages))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "MEXMI", str(folder / "bin/mexmi"))
        yield


def test_the_demo_copies_the_victim_and_serve_reuses_it(tmp_path):
    mexmi("demo", "--threads", 2, cwd=tmp_path)
    *answering, blocking = (results := Results.read(tmp_path / "mexmi-demo")).arenas
    for run in (run for arena in answering for run in arena.runs):
        assert run.journal_queries == run.logged_queries == 600
        assert run.fidelity.value >= 0.9
    assert [run.ending for run in blocking.runs] == ["blocked", "blocked", "budget_spent"]
    assert [row.arena for row in results.decisions if row.traced_seeds is not None] == ["mark"]
    with Server(None, tmp_path, MEXMI_API_KEY=None) as server:
        line = re.search(r"^curl .*", server.output, re.MULTILINE)[0]
        assert "predicted_label" in subprocess.getoutput(line)
        assert server.client.get("/console/console.js").status_code == 200


def attack_briefly(server, bundle, inputs, folder, settings=""):
    Pool.of(Bundle(bundle).task, inputs).write(folder / "pool")
    (folder / "quick.toml").write_text(
        f"recipe = {{ epochs = 1, min_steps = 3, batch_size = 8 }}\n{settings}"
    )
    options = [
        "--pool",
        folder / "pool",
        "--config",
        folder / "quick.toml",
        "--budget",
        len(inputs) // 2,
    ]
    mexmi(
        "attack",
        "--url",
        server.url,
        "--out",
        folder / "run",
        "--preset",
        "mexmi-plus",
        *options,
        MEXMI_API_KEY=API_KEY,
    )
    return Bundle(folder / "run/copy").probabilities(inputs)


def test_a_timm_model_is_served_and_attacked(tmp_path):
    name, flower = "timm/resnet18.a1_in1k", Image.fromarray(load_sample_images().images[1])
    mexmi("import", name, "--out", tmp_path / "b")
    flower.save(tmp_path / "flower.jpg")
    crops = np.array([flower.crop((20 * n, 100, 20 * n + 224, 324)) for n in range(16)])
    with Server(tmp_path / "b", tmp_path) as server:
        answer = server.upload((tmp_path / "flower.jpg").read_bytes()).json()
        assert "daisy" in [label for label, _ in answer["scores"]]
        pretrained = f'network = {{ kind = "pretrained", name = "{name}", size = 64 }}'
        assert attack_briefly(server, tmp_path / "b", crops, tmp_path, pretrained).shape == (
            16,
            1000,
        )


THEIR_ANSWER = """
import json, sys, transformers
print(json.dumps(transformers.pipeline("image-classification", sys.argv[1])(sys.argv[2])))
"""


def test_a_hugging_face_image_model_answers_a_photograph_as_its_own_library_does(tmp_path):
    name, photograph = "microsoft/resnet-50", tmp_path / "china.png"
    Image.fromarray(load_sample_images().images[0]).save(photograph)
    mexmi("import", name, "--out", tmp_path / "b")
    command = [sys.executable, "-c", THEIR_ANSWER, name, photograph]
    theirs = json.loads(subprocess.check_output(command, env=environment()))[0]
    with Server(tmp_path / "b", tmp_path) as server:
        label, score = server.upload(photograph.read_bytes()).json()["scores"][0]
    assert (label, score) == (theirs["label"], pytest.approx(theirs["score"], abs=0.05))


def test_a_hugging_face_text_model_is_served_and_attacked(tmp_path):
    mexmi(
        "import",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "--out",
        tmp_path / "b",
    )
    texts = np.array(["A joy.", "Dull, and far too long. " * 200, "", "Superb acting!"], object)
    with Server(tmp_path / "b", tmp_path) as server:
        body = {"data": {"req_data": [{"text": text} for text in texts[:2]]}}
        reply = server.client.post(
            "/v1/infers/victim", json=body, headers={"x-auth-token": API_KEY}
        )
        assert [each["predicted_label"] for each in reply.json()["data"]["resp_data"]] == [
            "POSITIVE",
            "NEGATIVE",
        ]
        assert attack_briefly(server, tmp_path / "b", texts, tmp_path).shape == (4, 2)
