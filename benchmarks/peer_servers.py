"""Other model servers, each in a virtual environment of its own, on loopback only."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.processes import free_port, wait_until

PEERS = Path(__file__).with_name("peers")
ENVIRONMENTS = Path(__file__).parents[1] / ".tools"
MLSERVER_PYTHON = os.environ.get("MLSERVER_PYTHON", "python3.12")  # It runs on no later one.
REQUIREMENTS = {
    "mlserver": [
        "mlserver==1.7.1",
        "mlserver-sklearn==1.7.1",
        "onnxruntime",
        "pillow",
        "httptools",
        "uvloop==0.21.0",
    ],
    "mlflow": ["mlflow-skinny==3.19.0", "scikit-learn", "pandas", "fastapi", "uvicorn", "flask"],
    "litserve": ["litserve==0.2.19", "onnxruntime", "pillow", "httptools", "uvloop"],
}


def programs_of(peer):
    """Install a peer on first use, and return its `bin` folder."""
    folder, wanted = ENVIRONMENTS / peer, REQUIREMENTS[peer]
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != repr(wanted):
        python = MLSERVER_PYTHON if peer == "mlserver" else sys.executable
        subprocess.run([python, "-m", "venv", "--upgrade-deps", folder], check=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-q", *wanted], check=True, capture_output=True
        )
        stamp.write_text(repr(wanted))
    return folder / "bin"


@contextmanager
def _running(command, folder, ready_url, variables):
    env = os.environ | {"PYTHONPATH": str(PEERS)} | variables
    with (folder / "peer.log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            env=env,
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def is_ready():
        assert process.poll() is None, (folder / "peer.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(ready_url, verify=False).is_success

    try:
        wait_until(is_ready)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def mlserver(folder, model_settings, workers=0, **variables):
    """Yield the URL of an MLServer that serves the given model as `victim`."""
    folder.mkdir(exist_ok=True)
    port = free_port()
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": free_port(),
        "parallel_workers": workers,
        "metrics_endpoint": None,
        "debug": False,
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps({"name": "victim"} | model_settings))
    url, command = (
        f"http://127.0.0.1:{port}",
        [programs_of("mlserver") / "mlserver", "start", folder],
    )
    with _running(command, folder, f"{url}/v2/models/victim/ready", variables):
        yield url


@contextmanager
def litserve(folder, max_batch, workers, **variables):
    folder.mkdir(exist_ok=True)
    port = free_port()
    command = [
        programs_of("litserve") / "python",
        PEERS / "litserve_server.py",
        port,
        max_batch,
        workers,
    ]
    with _running(command, folder, f"http://127.0.0.1:{port}/health", variables):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def mlflow(folder, model):
    port, programs = free_port(), programs_of("mlflow")
    command = [programs / "mlflow", "models", "serve", "--env-manager", "local", "-m", model]
    command += ["--host", "127.0.0.1", "--port", port]
    variables = {"PATH": f"{programs}:{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with _running(command, folder, f"http://127.0.0.1:{port}/ping", variables):
        yield f"http://127.0.0.1:{port}"
