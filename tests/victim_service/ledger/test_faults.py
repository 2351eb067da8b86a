"""The ledger under races, crashes and a failing database."""

import re
import resource
import shutil
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException

import numpy as np
import onnx.parser
import psutil
import pytest

from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.errors import MexmiError
from shared.files import file_digest
from shared.protocols import tensors
from tests.support.processes import API_KEY, Server, is_ready, outputs_of, wait_until
from victim_service.ledger.database import Database
from victim_service.ledger.history import History


def send_many(url, images, names, key=API_KEY, on_reply=lambda name, status: None):
    """One request for each name, on one connection, until the server goes away."""
    statuses = {}
    with (
        closing(HTTPConnection(url.removeprefix("http://"))) as connection,
        suppress(OSError, HTTPException),
    ):
        for index, name in enumerate(names):
            body, length = tensors.encode({}, "inputs", {"x": images[[index % len(images)]]}, ["x"])
            headers = {"x-auth-token": key, tensors.LENGTH_HEADER: length, "idempotency-key": name}
            connection.request("POST", "/v2/models/victim/infer", body, headers)
            reply = connection.getresponse()
            reply.read()
            statuses[name] = reply.status
            on_reply(name, reply.status)
    return statuses


def logged_names(url):
    """The idempotency keys in the first key's log, whose numbering must have no gap."""
    with Database.open(url) as database:
        rows = [row for page in History(database).whole_requests(1) for row in page]
    assert [row.query_offset for row in rows] == list(range(len(rows)))
    return {row.idempotency_key for row in rows}


@pytest.mark.parametrize("replicas", [1, 2], ids=["sqlite", "two replicas on postgresql"])
def test_64_connections_share_a_quota_exactly(victim, digits, tmp_path, request, replicas):
    url = request.getfixturevalue("postgres").new_database() if replicas > 1 else None
    with ExitStack() as stack, ThreadPoolExecutor(64) as threads:
        servers = [
            stack.enter_context(Server(victim.folder, tmp_path, "--quota", 1000, database=url))
            for _ in range(replicas)
        ]

        def race(client):
            names = [f"{client}-{turn}" for turn in range(25)]
            return send_many(servers[client % replicas].url, digits, names)

        statuses = {n: s for sent in threads.map(race, range(64)) for n, s in sent.items()}
        assert Counter(statuses.values()) == {200: 1000, 403: 600}
        assert logged_names(servers[0].database) == {n for n, s in statuses.items() if s == 200}
        assert servers[-1].used() == 1000

        key = servers[0].new_key()["secret"]
        retries = threads.map(
            lambda n: send_many(servers[n % replicas].url, digits, ["once"], key), range(64)
        )
        assert list(retries) == [{"once": 200}] * 64
        assert servers[0].used(key) == 1


def load_until(server, digits, label, stop):
    """Call `stop` under load, and return every reply's status."""
    replies = []
    with ThreadPoolExecutor(16) as threads:
        for client in range(16):
            names = [f"{label}-{client}-{turn}" for turn in range(2000)]
            threads.submit(
                send_many, server.url, digits, names, API_KEY, lambda *r: replies.append(r)
            )
        wait_until(lambda: len(replies) > 300)
        stop()
    return dict(replies)


def test_every_answer_survives_kill_9(victim, digits, tmp_path):
    answered = set()
    for life in range(4):
        with Server(victim.folder, tmp_path) as server:
            statuses = load_until(server, digits, life, server.kill)
        assert set(statuses.values()) == {200}
        answered |= set(statuses)
    assert answered <= logged_names(server.database)


def test_a_graceful_shutdown_answers_all_that_it_charges(victim, digits, tmp_path):
    with Server(victim.folder, tmp_path) as server:
        statuses = load_until(server, digits, "a", server.stop)
    assert set(statuses) == logged_names(server.database)
    assert '"level":"error"' not in server.output


def assert_unavailable_then_recovers(server, digits, fail, recover):
    assert server.infer(digits[:1]).status_code == 200
    fail()
    try:
        refused = [server.infer(digits[:100]) for _ in range(3)]
        assert [(r.status_code, r.json()["code"]) for r in refused] == [(503, "unavailable")] * 3
        assert not is_ready(server.url)
        assert server.client.get("/v2/health/live").status_code == 200
    finally:
        recover()
    wait_until(lambda: is_ready(server.url))
    assert server.infer(digits[:1]).status_code == 200
    assert server.used() == 2


def test_a_database_that_is_down(victim, digits, postgres, tmp_path):
    with Server(victim.folder, tmp_path, database=postgres.new_database()) as server:
        assert_unavailable_then_recovers(server, digits, postgres.stop, postgres.start)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_is_full(victim, digits, tmp_path):
    with Server(victim.folder, tmp_path) as server:

        def limit_files(size):
            psutil.Process(server.process.pid).rlimit(resource.RLIMIT_FSIZE, (size, -1))

        assert_unavailable_then_recovers(
            server, digits, lambda: limit_files(20_000), lambda: limit_files(-1)
        )
        limit_files(20_000)
        with (
            Connection(server.url, API_KEY) as line,
            pytest.raises(MexmiError, match="disk is full"),
        ):
            dialect_for(line, victim.task).ask(digits[:50], "once")


def test_a_ledger_that_hangs_gives_503_and_charges_no_waiting_request(victim, digits, tmp_path):
    with Server(victim.folder, tmp_path, "--max-seconds", 1) as server:
        assert server.infer(digits[:1]).status_code == 200
        with Database.open(server.database) as database, database.write():
            replies = [server.infer(digits[:count]) for count in (10, 100)]
        assert [reply.status_code for reply in replies] == [503, 503]
        assert "limit of 1 seconds" in replies[1].json()["error"]
        assert server.infer(digits[:1]).status_code == 200
        assert server.used() == 12  # Only the request whose commit had begun is charged.


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\nx: ")
        with pytest.raises(ConnectionError):
            connection.sendall(b"a" * (64 << 20))


def test_a_full_queue_refuses_only_the_key_that_filled_it(victim, digits, tmp_path):
    head = "POST /v2/models/victim/infer HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\n"
    head += f"x-auth-token: {API_KEY}\r\n\r\n"
    with Server(victim.folder, tmp_path, "--max-queue", 3) as server:
        assert server.infer(digits[:1]).status_code == 200
        with ExitStack() as stalled:
            for _ in range(3):
                address = ("127.0.0.1", server.client.base_url.port)
                stalled.enter_context(socket.create_connection(address)).sendall(head.encode())
            wait_until(
                lambda: re.search(r"queued_requests\S* 3", server.client.get("/metrics").text)
            )
            assert "limit of 3 requests" in server.infer(digits[:1]).json()["error"]
            assert server.infer(digits[:1], server.new_key()["secret"]).status_code == 200
        wait_until(lambda: server.infer(digits[:1]).status_code == 200)


def test_an_input_that_gives_nan_fails_alone_and_is_not_charged(victim, digits, tmp_path):
    bundle = shutil.copytree(victim.folder, tmp_path / "victim")
    # Ten pixel rows' shares of their total brightness: 0 / 0 for a blank image.
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        share (uint8[n, 28, 28, 1] x) => (float[n, 10] y) {
            pixels = Cast<to = 1>(x)
            rows = ReduceMax<axes = [2, 3], keepdims = 0>(pixels)
            ten = Constant<value = int64[10] {9, 10, 11, 12, 13, 14, 15, 16, 17, 18}>()
            middle = Gather<axis = 1>(rows, ten)
            total = ReduceL1<axes = [1]>(middle)
            y = Div(middle, total)
        }""")
    (bundle / "model.onnx").write_bytes(model.SerializeToString())
    victim.record.replace(model_digest=file_digest(bundle / "model.onnx")).write(bundle)
    batches = [np.zeros_like(digits[:1]), *(digits[row : row + 2] for row in range(20))]
    with Server(bundle, tmp_path) as server, ThreadPoolExecutor(21) as threads:
        bad, *good = threads.map(server.infer, batches)
        assert (bad.status_code, bad.json()["code"]) == (422, "no_answer")
        for batch, reply in zip(batches[1:], good, strict=True):
            brightest = batch[:, 9:19].max(axis=(2, 3))
            assert np.array_equal(outputs_of(reply)["labels"][:, 0], brightest.argmax(axis=1))
        assert server.used() == 40
