"""Starts servers for a parent process, one at a time. Each is a fork, so imports are paid once.

For each, the parent writes a line with a log's path and the settings, and reads the URL. It stops
that server with another line, and reads one back when it has stopped.
"""

import json
import multiprocessing
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from shared.files import open_to_append
from shared.models.onnx_session import onnx_runtime
from victim_service.process.server import DRAIN_SECONDS, listen, run, stop_with_parent, url_of
from victim_service.settings import ServiceSettings


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    os.environ.pop("MEXMI_WEBHOOK_URL", None)  # Simulated thieves must wake nobody.
    onnx_runtime()
    # The pipe closes however the parent ends, even by SIGKILL, and then reads as an empty line.
    while request := sys.stdin.readline():
        with listen("127.0.0.1", 0) as listener:
            arguments = (listener, *json.loads(request))
            server = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
            server.start()
            _reply(url_of(listener))
        sys.stdin.readline()
        server.terminate()
        server.join(DRAIN_SECONDS + 10)
        server.kill()
        _reply("")


def _reply(line: str) -> None:
    with suppress(BrokenPipeError):  # The parent has died, which the next read shows.
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _serve(listener: socket.socket, log_path: str, settings: str) -> None:
    with open_to_append(Path(log_path)) as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    stop_with_parent()
    run(ServiceSettings.model_validate_json(settings), listener)


if __name__ == "__main__":
    main()
