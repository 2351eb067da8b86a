"""Tasks in worker processes."""

import operator
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from mexmi_lab.processes.jobs import run_all
from tests.support.processes import environment

UNGUARDED = """
from mexmi_lab.processes.jobs import run_all
list(run_all([int, int], 2, 1, ""))
"""


def test_a_failed_or_killed_task_costs_no_other():
    tasks = [
        partial(operator.truediv, 1, 0),
        partial(signal.raise_signal, signal.SIGKILL),
        os.getpid,
    ]
    outcomes = dict(run_all(tasks, 2, 1, "Testing"))
    assert str(outcomes[0]).startswith("ZeroDivisionError")
    assert "Traceback" in outcomes[0].__notes__[0]
    assert "was killed" in str(outcomes[1])
    assert outcomes[2] not in (0, os.getpid())


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert '`if __name__ == "__main__":`' in done.stderr.splitlines()[-1]
