"""Runs the `mexmi` command in a fork of a process that has already imported its libraries.

Importing them takes far longer than most commands do.
"""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing import forkserver

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = ["mexmi_lab.cli", "mexmi_lab.api", "skops.io", "torch.onnx", "torchvision"]


def warm_up():
    _CONTEXT.set_forkserver_preload(_PRELOADED)
    forkserver.ensure_running()


class Fork:
    """Has the parts of `subprocess.Popen` that the tests use. `stdout` and `stderr` are files."""

    def __init__(self, command, env, cwd, stdout, stderr):
        arguments = command, env, cwd, stdout.name, stderr.name
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "the process did not end"
        return self.poll()


def _run(command, env, cwd, stdout, stderr):
    from mexmi_lab.cli import main

    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate((stdout, stderr), 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv, tempfile.tempdir = command, None
    main()
