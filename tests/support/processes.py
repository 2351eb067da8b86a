"""The real command and the real server, as child processes."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import psutil

from shared.protocols import tensors
from tests.support.forks import Fork

MEXMI = str(Path(sys.executable).with_name("mexmi"))
API_KEY = "test-api-key"
ADMIN_KEY = "test-admin-key"


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("MEXMI_")}
    # One thread each: several busy processes would otherwise starve torch's spinning threads.
    merged = inherited | {"OMP_NUM_THREADS": "1"} | variables
    return {name: value for name, value in merged.items() if value is not None}


def start(arguments, variables, fresh, **places):
    """A fork, unless a new interpreter is asked for or would read a variable as it starts."""
    fresh = fresh or not all(name.startswith(("MEXMI_", "TMPDIR")) for name in variables)
    kind = subprocess.Popen if fresh or Path(MEXMI).parent != Path(sys.executable).parent else Fork
    return kind([MEXMI, *map(str, arguments)], env=environment(**variables), **places)


def mexmi(*arguments, check=True, cwd=None, fresh=False, **variables):
    with NamedTemporaryFile() as out, NamedTemporaryFile() as errors:
        code = start(arguments, variables, fresh, cwd=cwd, stdout=out, stderr=errors).wait()
        texts = (Path(file.name).read_text() for file in (out, errors))
        done = subprocess.CompletedProcess(arguments, code, *texts)
    assert not check or done.returncode == 0, done.stderr
    return done


def assert_one_sentence(done, exit_code, *fragments):
    assert "Traceback" not in done.stderr
    assert done.returncode == exit_code, done.stderr
    last = done.stderr.strip().splitlines()[-1]
    assert last.startswith("Error: ")
    assert all(fragment in last for fragment in fragments), last


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    """Return the first truthy value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_ready(url):
    try:
        return httpx.get(f"{url}/v2/health/ready", verify=False).status_code == 200
    except httpx.TransportError:
        return False


class Server:
    """`mexmi serve` on a free port, writing its output to a file in `folder`."""

    def __init__(self, victim, folder, *options, database=None, port=0, fresh=False, **variables):
        self.database = database or f"sqlite:///{folder}/ledger.db"
        self.log_path = folder / f"server-{time.monotonic_ns()}.log"
        keys = {"MEXMI_API_KEY": API_KEY, "MEXMI_ADMIN_KEY": ADMIN_KEY, "TMPDIR": str(folder)}
        arguments = [*filter(None, [victim]), "--port", port, "--database", self.database, *options]
        with self.log_path.open("w") as log:
            self.process = start(
                ["serve", *arguments], keys | variables, fresh, cwd=folder, stdout=log, stderr=log
            )
        self.client = httpx.Client(timeout=60, verify=False)
        try:
            self.url = self.client.base_url = wait_until(self._announced_url, 120)
            wait_until(lambda: is_ready(self.url))
        except BaseException:
            self.stop()
            raise

    def _announced_url(self):
        assert self.process.poll() is None, self.output
        found = re.search(r"Serving .* at (\S+)", self.output)
        return found and found[1]

    @property
    def output(self):
        return self.log_path.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        with closing(self.client):
            self.process.terminate()
            self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def infer(self, inputs, key=API_KEY, binary=True, headers=None):
        """POST a batch to the V2 route. The answer comes as JSON."""
        body, length = tensors.encode({}, "inputs", {"x": inputs}, ["x"] if binary else [])
        sent = {"x-auth-token": key} | ({tensors.LENGTH_HEADER: str(length)} if binary else {})
        return self.client.post(
            "/v2/models/victim/infer", content=body, headers=sent | (headers or {})
        )

    def upload(self, content, key=API_KEY, headers=None):
        return self.client.post(
            "/v1/infers/victim",
            files={"images": ("upload", content)},
            headers={"x-auth-token": key} | (headers or {}),
        )

    def used(self, key=API_KEY):
        return self.client.get("/v1/usage", headers={"x-auth-token": key}).json()["used"]

    def admin(self, method, path, **options):
        reply = self.client.request(
            method, f"/admin{path}", headers={"x-auth-token": ADMIN_KEY}, **options
        )
        assert reply.is_success, reply.text
        return reply.json()

    def new_key(self, **terms):
        """Return the new key as the admin API describes it, with its `id` and `secret`."""
        return self.admin("POST", "/keys", json={"name": f"key {time.monotonic_ns()}"} | terms)


def outputs_of(reply):
    """The `labels` and `scores` of a successful V2 reply."""
    assert reply.status_code == 200, reply.text
    return tensors.decode(reply.content, reply.headers.get(tensors.LENGTH_HEADER), "outputs")[1]
