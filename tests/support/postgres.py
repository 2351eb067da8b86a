"""A throwaway PostgreSQL server on loopback, with password authentication."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import free_port


def _programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not any(found):
        pytest.skip("PostgreSQL is not installed")
    return Path(next(filter(None, found))).parent


class Postgres:
    def __init__(self, user="mexmi", password=None):
        self.programs = _programs()
        self.user, self.password = user, password or secrets.token_hex(8)
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="mexmi-postgres-"))
        self._owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        (self._folder / "password").write_text(self.password)
        if self._owner:
            shutil.chown(self._folder, self._owner)
        self._run(
            "initdb", "-U", user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "-w", "-l", "log", "-o", options, "start")

    def stop(self):
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, user=self._owner, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
