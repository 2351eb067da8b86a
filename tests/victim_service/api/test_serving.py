"""The answers, the quota and the log of a real server."""

import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.processes import API_KEY, Server, assert_one_sentence, mexmi, outputs_of
from victim_service.ledger import schema
from victim_service.ledger.database import Database
from victim_service.ledger.history import History, served_answers
from victim_service.policy import AnswerPolicy


def test_answers_are_the_top_five_to_three_decimals(server, key, victim, digits):
    outputs, exact = outputs_of(server.infer(digits[:40], key)), victim.probabilities(digits[:40])
    assert np.array_equal(outputs["labels"], np.argsort(-exact, axis=1)[:, :5])
    assert np.allclose(outputs["scores"], -np.sort(-exact, axis=1)[:, :5], atol=5.1e-4, rtol=0)
    assert np.array_equal(outputs["scores"], outputs["scores"].round(3))


def test_every_route_gives_the_same_answer(server, key, victim, digits):
    binary = outputs_of(server.infer(digits[:1], key))
    as_json = outputs_of(server.infer(digits[:1], key, binary=False))
    upload = server.upload(victim.task.inputs.to_upload(digits[0]).content, key).json()
    assert all(np.array_equal(binary[name], as_json[name]) for name in ("labels", "scores"))
    pairs = zip(binary["labels"][0], binary["scores"][0], strict=True)
    assert upload["scores"] == [[str(label), score] for label, score in pairs]
    assert upload["predicted_label"] == upload["scores"][0][0]
    assert server.used(key) == 3


def test_top_five_of_two_classes_has_two_entries():
    answers = AnswerPolicy().apply(np.array([[0.2, 0.8]], np.float32))
    assert answers.labels.tolist() == [[1, 0]]


def test_the_quota_is_exact_and_a_batch_is_refused_whole(server, digits):
    key = server.new_key(quota=10)["secret"]
    statuses = [server.infer(digits[:count], key).status_code for count in (7, 4, 3, 1)]
    assert statuses == [200, 403, 200, 403]
    usage = server.client.get("/v1/usage", headers={"authorization": f"Bearer {key}"})
    assert usage.json() == {"used": 10, "quota": 10}


def test_the_log_holds_input_raw_scores_and_served_answer(server, victim, digits):
    account = server.new_key()
    served = outputs_of(server.infer(digits[:9], account["secret"]))
    with Database.open(server.database) as database:
        page = History(database).page(account["id"], 0)
        ((row,),) = History(database).whole_requests(account["id"])
    assert np.array_equal(page.inputs, digits[:9])
    assert np.allclose(page.raw_scores, victim.probabilities(digits[:9]), atol=1e-5)
    assert np.array_equal(served_answers(row).scores, served["scores"].astype(np.float32))


def test_keys_are_needed_and_never_stored_or_printed(server, key, digits):
    assert server.infer(digits[:1], "wrong").status_code == 401
    assert server.client.post("/v1/infers/victim").json()["error_code"] == "ModelArts.0201"
    with closing(sqlite3.connect(server.database.removeprefix("sqlite:///"))) as database:
        stored = repr(database.execute("SELECT * FROM api_keys").fetchall())
    assert not any(secret in stored + server.output for secret in (key, API_KEY))


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_migrations_build_the_declared_tables(backend, tmp_path, request):
    sqlite = f"sqlite:///{tmp_path}/new.db"
    url = sqlite if backend == "sqlite" else request.getfixturevalue("postgres").new_database()
    with Database.open(url) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_the_printed_curl_line_works_and_options_apply(victim, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    options = ("--top-k", 2, "--decimals", 1, "--quota", 1)
    with Server(victim.folder, tmp_path, *options, MEXMI_API_KEY=None) as server:
        line = re.search(r"^curl .*", server.output, re.MULTILINE)[0]
        first, second = (subprocess.getoutput(f"{line} --silent") for _ in range(2))
    assert re.fullmatch(r'{"predicted_label":"\d","scores":\[(\["\d",\d\.\d\],?){2}\]}', first)
    assert "quota" in second


def test_a_damaged_model_does_not_start(victim, tmp_path):
    model = shutil.copytree(victim.folder, tmp_path / "victim") / "model.onnx"
    model.write_bytes(model.read_bytes()[:-100])
    done = mexmi("serve", model.parent, "--port", 0, cwd=tmp_path, check=False)
    assert_one_sentence(done, 2, "model.onnx is damaged")
