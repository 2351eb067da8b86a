"""Detection in a running server, and the log tools that share its state."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shared.datasets.bundled import letters_and_photos
from tests.support.processes import (
    API_KEY,
    Server,
    assert_one_sentence,
    mexmi,
    outputs_of,
    wait_until,
)
from victim_service.detectors import Evidence
from victim_service.detectors.watcher import Watcher
from victim_service.ledger.database import Database
from victim_service.ledger.detector_store import DetectorStore
from victim_service.settings import Detection


def expected_evidence(victim, inputs):
    detectors = [settings.start() for settings in Detection().calibrated(victim.folder).detectors]
    for detector in detectors:
        detector.observe(victim.task.inputs.features(inputs), victim.probabilities(inputs))
    return [detector.evidence() for detector in detectors]


def evidence_at(server, queries, key_id=1):
    def caught_up():
        found = server.admin("GET", f"/keys/{key_id}")["evidence"]
        return found and found[0]["queries"] == queries and [Evidence(**each) for each in found]

    return wait_until(caught_up)


@pytest.mark.slow
def test_state_survives_a_crash_a_restart_and_pruning(victim, digits, tmp_path):
    with Server(victim.folder, tmp_path) as server:
        server.infer(digits[:700])
        server.kill()
    with Server(victim.folder, tmp_path) as server:
        assert evidence_at(server, 700) == expected_evidence(victim, digits[:700])
        server.infer(digits[700:1500])
    with Server(victim.folder, tmp_path) as server:
        server.infer(digits[1500:1600])
        pruned = mexmi("log", "prune", "--older-than-days", 0, "--database", server.database)
        assert "1,600" in pruned.stdout
        server.infer(digits[1600:1800])
        server.kill()
    with Server(victim.folder, tmp_path) as server:
        server.infer(digits[1800:1801])
        assert evidence_at(server, 1801) == expected_evidence(victim, digits[:1801])
        assert server.used() == 1801
    replayed = mexmi("log", "replay", "--database", server.database, check=False)
    assert_one_sentence(replayed, 2, "'first'", "pruned")


@pytest.fixture(scope="module")
def foreign(victim):
    """Inputs that the model is unsure of, and the query at which they raise an alarm."""
    inputs = letters_and_photos(victim.task.inputs, 400, np.random.default_rng(0))[::2]
    return inputs, min(each.first_alarm or 10**6 for each in expected_evidence(victim, inputs))


def test_replicas_agree_and_block_at_the_same_query(victim, foreign, postgres, tmp_path):
    options, url, (stream, alarm) = ("--enforcement", "block"), postgres.new_database(), foreign
    with (
        Server(victim.folder, tmp_path, *options, database=url) as one,
        Server(victim.folder, tmp_path, *options, database=url) as two,
    ):
        statuses = [
            (one, two)[turn % 2].infer(stream[10 * turn : 10 * turn + 10]).status_code
            for turn in range(20)
        ]
        answered = -(-alarm // 10)
        assert statuses == [200] * answered + [403] * (20 - answered)
        assert evidence_at(two, 10 * answered) == expected_evidence(victim, stream[: 10 * answered])
        assert [alert["query"] for alert in one.admin("GET", "/alerts")] == [alarm]
    assert postgres.password not in one.output + two.output


def test_degrade_gives_labels_only_until_the_operator_relents(victim, digits, foreign, tmp_path):
    with Server(victim.folder, tmp_path, "--enforcement", "degrade") as server:
        for _ in range(2):  # Not even a retry of the batch that tripped the alarm has scores.
            reply = server.infer(foreign[0], headers={"idempotency-key": "batch"})
            assert outputs_of(reply)["scores"].shape == (200, 1)
        assert outputs_of(server.infer(digits[:2]))["scores"].tolist() == [[1], [1]]
        assert (
            len(server.upload(victim.task.inputs.to_upload(digits[0]).content).json()["scores"])
            == 1
        )
        server.admin("POST", "/keys/1/unblock")
        server.kill()
    with Server(victim.folder, tmp_path, "--enforcement", "degrade") as server:
        assert outputs_of(server.infer(digits[:2]))["scores"].shape == (2, 5)


def test_an_alert_is_logged_but_invisible_to_the_caller(server, foreign):
    account, (stream, alarm) = server.new_key(), foreign
    before = server.infer(stream[:1], account["secret"])
    server.infer(stream[1:], account["secret"])
    wait_until(lambda: server.admin("GET", f"/alerts?key_id={account['id']}"))
    after = server.infer(stream[:1], account["secret"])
    assert (after.content, after.headers.keys()) == (before.content, before.headers.keys())
    wait_until(lambda: f'"key_id":{account["id"]},' in server.output)
    lines = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
    expected = {"message": "alert", "key_id": account["id"], "query": alarm}
    assert any(expected.items() <= line.items() for line in lines)


@pytest.fixture(scope="module")
def logged(victim, digits, tmp_path_factory):
    """A stopped server's ledger. A key's name and the class names look like formulas."""
    folder = tmp_path_factory.mktemp("logged")
    bundle = shutil.copytree(victim.folder, folder / "victim")
    task = victim.task.replace(classes=tuple(f"={digit}+1" for digit in range(10)))
    victim.record.replace(task=task).write(bundle)
    with Server(bundle, folder) as server:
        for key, start in ((API_KEY, 0), (server.new_key(name="@SUM(A1)")["secret"], 1200)):
            for at in (start, start + 600):
                server.infer(digits[at : at + 600], key)
    return server.database


def test_unloading_idle_keys_changes_no_verdict(logged, victim, digits, tmp_path):
    path = shutil.copy(logged.removeprefix("sqlite:///"), tmp_path)
    with Database.open(f"sqlite:///{path}") as database:
        with database.write() as connection:
            for table in ("snapshots", "evidence"):
                connection.exec_driver_sql(f"DELETE FROM {table}")
        watcher = Watcher(database, Detection().calibrated(victim.folder), 1)
        for key_id in (1, 2, 1, 2):
            watcher.fold_page(key_id)
            assert 0 < watcher.nbytes < 1200 * 1300
        watcher.close()
        assert DetectorStore(database).evidence(2) == expected_evidence(victim, digits[1200:2400])


def test_replay_repeats_the_live_verdict_and_takes_another_delta(logged, victim, digits):
    def replay(*options):
        done = mexmi("log", "replay", "--json", "--database", logged, *options)
        return [Evidence(**each) for each in json.loads(done.stdout)["first"]]

    assert replay() == expected_evidence(victim, digits[:1200])
    assert replay("--delta", 0.9999)[0].first_alarm == replay()[0].trace[0][0]
    lenient = '{kind = "confidence", false_alarm_rate = 0.2}'
    (found,) = replay("--detector", lenient, "--victim", victim.folder)
    assert found.threshold == -1


def test_exports_agree_and_spreadsheets_get_text(logged, victim, digits, tmp_path):
    for suffix in ("parquet", "csv", "jsonl"):
        mexmi("log", "export", tmp_path / f"log.{suffix}", "--inputs", "--database", logged)
    parquet = pq.read_table(tmp_path / "log.parquet").to_pylist()
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    with (tmp_path / "log.csv").open(newline="") as file:
        cells = list(csv.DictReader(file))
    labels = [f"={label}+1" for label in victim.probabilities(digits[:2400]).argmax(axis=1)]
    assert [row["label"] for row in parquet] == [row["label"] for row in lines] == labels
    assert [row["label"] for row in cells] == [f"'{label}" for label in labels]
    assert (cells[-1]["key"], cells[-1]["query"], lines[-1]["key"]) == (
        "'@SUM(A1)",
        "1200",
        "@SUM(A1)",
    )
    assert json.loads(cells[7]["scores"]) == lines[7]["scores"]
    assert np.array_equal(Image.open(io.BytesIO(parquet[7]["input"])), digits[7, ..., 0])
    again = mexmi("log", "export", tmp_path / "log.csv", "--database", logged, check=False)
    assert_one_sentence(again, 2, "--overwrite")


def test_forgetting_leaves_no_input_in_the_ledger(logged, digits, tmp_path):
    path = Path(shutil.copy(logged.removeprefix("sqlite:///"), tmp_path))

    def holds_first_input(*options):
        mexmi("log", "prune", "--older-than-days", 0, "--database", f"sqlite:///{path}", *options)
        with closing(sqlite3.connect(path)) as connection:
            return any(digits[0].tobytes().hex() in line.lower() for line in connection.iterdump())

    assert holds_first_input()
    assert not holds_first_input("--forget")


def test_pruning_spares_recent_inputs(logged):
    done = mexmi("log", "prune", "--older-than-days", 1, "--database", logged)
    assert "of 0 queries" in done.stdout


def test_another_models_database_is_noticed(logged, victim):
    done = mexmi("serve", victim.folder, "--port", 0, "--database", logged, check=False)
    assert_one_sentence(done, 2, "made for another model")
