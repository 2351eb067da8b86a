"""Clients that hold connections open, and workers that outlive their parent."""

import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.support.processes import MEXMI, Server, is_alive, wait_until


def test_silent_connections_lock_nobody_out_and_are_closed(victim, digits, tmp_path, monkeypatch):
    launcher = tmp_path / "limited"
    launcher.write_text(f'#!/bin/sh\nulimit -n 256\nexec {MEXMI} "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setattr("tests.support.processes.MEXMI", str(launcher))
    with Server(victim.folder, tmp_path) as server, ExitStack() as stack:
        assert psutil.Process(server.process.pid).rlimit(resource.RLIMIT_NOFILE) == (256, 256)
        address = server.client.base_url.host, server.client.base_url.port
        held = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(300)]
        held[-1].sendall(b"POST /v1/infers/victim HTTP/1.1\r\nhost")
        server.client.close()
        server.client = type(server.client)(base_url=server.url, timeout=5, verify=False)
        assert server.infer(digits[:1]).status_code == 200
        assert (held[-1].recv(1), held[-2].recv(1)) == (b"", b"")
        wait_until(lambda: "connections that sent no whole request" in server.output)


@pytest.mark.slow
def test_workers_end_with_a_killed_parent(victim, tmp_path):
    with Server(victim.folder, tmp_path, "--workers", 2, fresh=True) as server:
        workers = psutil.Process(server.process.pid).children()
        assert len(workers) >= 2
        server.kill()
        wait_until(lambda: not any(map(is_alive, workers)))
