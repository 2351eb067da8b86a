"""A real Dask scheduler and two workers on loopback, each in a folder of its own."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from mexmi_lab import evaluate
from mexmi_lab.scoring.results import Results
from tests.support.processes import MEXMI, environment, free_port, wait_until
from tests.support.scenarios import TINY, timeless, with_models_of

DASK = str(Path(sys.executable).with_name("dask"))
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_results(prepared, tmp_path):
    scenario, port = tmp_path / "s.toml", free_port()
    scenario.write_text(
        f"{TINY}\n[attackers]\nrandom = {{ seeds = [0, 1] }}\nmexmi = {{}}\n[audit]\nreferences = 0"
    )
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(name, *command):
            (folder := tmp_path / name).mkdir()
            variables = environment(TMPDIR=str(folder))
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), cwd=folder, env=variables)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", DASK, "scheduler", "--port", port, *QUIET)
        doomed, _ = (
            start(name, DASK, "worker", address, "--nthreads", 1, "--no-nanny", *QUIET)
            for name in "ab"
        )
        out = with_models_of(prepared, tmp_path / "out")
        driver = start("driver", MEXMI, "evaluate", scenario, "--out", out, "--scheduler", address)
        wait_until(lambda: list(tmp_path.glob("a/mexmi-cell-*/cell/ledger.db")), 120)
        doomed.kill()
        assert driver.wait() == 0
    assert not list(out.glob("cells/*/ledger.db"))
    local = evaluate(scenario, with_models_of(prepared, tmp_path / "local"))
    assert timeless(Results.read(out)) == timeless(local)
