"""Run the victim in a process of its own, on a free loopback port."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shared.errors import MexmiError
from victim_service.settings import ServiceSettings

_SHUTDOWN_SECONDS = 30


@contextmanager
def served(settings: ServiceSettings, log_path: Path) -> Iterator[str]:
    """Yield the server's URL. `settings` must have passed `preflight`."""
    # -P keeps a `shared` folder in the working directory from shadowing our package.
    command = [sys.executable, "-P", "-m", "victim_service.child"]
    pipe = subprocess.PIPE
    with (
        log_path.open("ab") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as server,
    ):
        assert server.stdout is not None
        try:
            print(settings.model_dump_json(), file=server.stdin, flush=True)
            if not (url := server.stdout.readline().strip()):
                raise MexmiError(f"The victim's server did not start; see {log_path}.")
            yield url
        finally:
            try:
                server.terminate()
                server.wait(_SHUTDOWN_SECONDS)
            finally:
                server.kill()
