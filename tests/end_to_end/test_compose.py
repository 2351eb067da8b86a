"""`docker-compose.yml` without an engine: each service's own command runs as a local process."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import pytest
import yaml

from mexmi_lab.scoring.results import Results
from tests.support.postgres import Postgres
from tests.support.processes import MEXMI, environment, free_port, wait_until
from tests.support.scenarios import timeless

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def mounts(service):
    return dict(volume.split(":")[:2] for volume in SERVICES[service]["volumes"])


@pytest.mark.parametrize("folder", [ROOT, ROOT / "examples/gateway"], ids=lambda path: path.name)
def test_compose_accepts_the_file(folder):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    variables = environment(MEXMI_SCENARIO="modelarts", MEXMI_UPSTREAM="http://model:8080")
    done = subprocess.run(
        ["docker-compose", "config"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_the_attacker_is_kept_apart_and_only_loopback_is_published():
    assert set(mounts("attacker")) == {"pool", "attacker-keys", "attacks"}
    assert not set(SERVICES["attacker"]["networks"]) & set(SERVICES["database"]["networks"])
    assert not {"pool", "truth"} & set(mounts("victim"))
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert [port.split(":")[0] for port in ports] == ["127.0.0.1"]


def test_the_image_is_not_root_and_owns_its_mount_points():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert re.findall(r"^USER (\w+)", dockerfile, re.MULTILINE) == ["mexmi"]
    written = {
        path for name in ("prepare", "attacker", "referee") for path in mounts(name).values()
    }
    assert written <= set(dockerfile.split())


def test_the_hosts_folder_is_shared_in_a_way_that_selinux_allows():
    bound = [v for service in SERVICES.values() for v in service["volumes"] if v.startswith(".")]
    assert bound == ["./reports:/reports:z"]
    assert (ROOT / "reports").is_dir()


class LocalCompose:
    """Gives each service a root folder that holds only its own mounts."""

    def __init__(self, folder, variables):
        self.folder, self.variables = folder, variables
        self.port, self.postgres = free_port(), None
        for service in SERVICES:
            for source, target in mounts(service).items():
                (folder / source).mkdir(exist_ok=True)
                link = self.root(service) / target.lstrip("/")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(folder / source)

    def root(self, service):
        return self.folder / "roots" / service

    def read_only_files(self, service):
        sources = [v.split(":")[0] for v in SERVICES[service]["volumes"] if v.endswith(":ro")]
        files = (file for source in sources for file in (self.folder / source).rglob("*"))
        return {file: file.stat().st_mtime_ns for file in files}

    def localise(self, service, text):
        text = re.sub(r"\$\{(\w+):-(\w*)\}", lambda m: self.variables.get(m[1], m[2]), text)
        text = re.sub(r"(?<![\w/])/(lab|keys|attacks|reports)\b", rf"{self.root(service)}/\1", text)
        text = re.sub(r"\b(victim|database)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        ports = {"8000": self.port, "5432": self.postgres and self.postgres.port}
        return re.sub(r"(?<=[: ])(8000|5432)\b|^5432$", lambda m: str(ports[m[0]]), text).replace(
            "$$", "$"
        )

    def start(self, service, command):
        variables = SERVICES[service].get("environment", {})
        variables = {name: self.localise(service, value) for name, value in variables.items()}
        programs = [
            Path(MEXMI).parent,
            self.postgres and self.postgres.programs,
            "/usr/bin",
            "/bin",
        ]
        env = environment(**variables, PATH=":".join(map(str, filter(None, programs))))
        words = [self.localise(service, word) for word in command]
        return subprocess.Popen(words, env=env, cwd=self.root(service))

    def up(self, running):
        order = TopologicalSorter({name: s.get("depends_on", {}) for name, s in SERVICES.items()})
        for name in order.static_order():
            service = SERVICES[name]
            if name == "database":
                self.start_database(service["environment"])
            elif "healthcheck" in service:
                process = running.enter_context(self.start(name, service["command"]))
                running.callback(process.terminate)
            else:
                before = self.read_only_files(name)
                assert self.start(name, service["command"]).wait() == 0, name
                assert self.read_only_files(name) == before, name
            if check := service.get("healthcheck"):
                wait_until(lambda n=name, c=check: self.start(n, c["test"][1:]).wait() == 0)

    def start_database(self, variables):
        """What the PostgreSQL image does with these variables on its first start."""
        if self.postgres is None:
            password = Path(self.localise("database", variables["POSTGRES_PASSWORD_FILE"]))
            self.postgres = Postgres(variables["POSTGRES_USER"], password.read_text().strip())
            self.postgres.new_database(variables["POSTGRES_DB"])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_up_writes_a_report_reuses_it_and_takes_another_budget(tmp_path, victim, digits):
    compose = LocalCompose(tmp_path, {})
    # Only root can give a folder away, and CI is root.
    owner = 4321 if os.geteuid() == 0 else os.geteuid()
    os.chown(tmp_path / "reports", owner, -1)
    sample = victim.task.inputs.to_upload(digits[0]).content
    results = []
    with ExitStack() as cleanup:
        cleanup.callback(lambda: compose.postgres and compose.postgres.__exit__())
        for budget in ("150", "150", "120"):
            compose.variables["MEXMI_BUDGET"] = budget
            with ExitStack() as running:
                compose.up(running)
                reply = httpx.post(
                    f"http://127.0.0.1:{compose.port}/v1/infers/victim",
                    files={"images": sample},
                    headers={"x-auth-token": (tmp_path / "owner-keys/api-key").read_text().strip()},
                )
                assert reply.status_code == 200
            results.append(Results.read(tmp_path / "reports/demo"))
            assert {file.stat().st_uid for file in (tmp_path / "reports").rglob("*")} == {owner}
            (tmp_path / "reports/demo/report.html").unlink()
    assert [run.attacker for run in results[0].runs] == ["baseline", "mexmi", "random"]
    assert timeless(results[0]) == timeless(results[1])
    charged = [{(run.journal_queries, run.logged_queries) for run in each.runs} for each in results]
    assert charged == [{(150, 150)}, {(150, 150)}, {(120, 120)}]
