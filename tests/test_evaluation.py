"""The whole job, through the `mexmi` command."""

import json
import re
import shutil
import signal
import subprocess

import psutil
import pytest

from attacker_client.journal import Journal
from mexmi_lab.results import Results
from tests.support.processes import (
    MEXMI,
    Server,
    assert_one_sentence,
    environment,
    free_port,
    is_alive,
    mexmi,
    wait_until,
)
from tests.support.scenarios import TINY


@pytest.fixture(scope="module")
def evaluated(tiny_scenario, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    (folder / "shared").mkdir()  # A folder of the user's that is named like our package.
    (folder / "shared/__init__.py").write_text("raise RuntimeError")
    return folder / "out", mexmi("evaluate", tiny_scenario, "--out", "out", cwd=folder)


def test_journal_log_and_report_show_one_count(evaluated):
    folder, done = evaluated
    runs = Results.read(folder).runs
    assert [run.attacker for run in runs] == ["random", "mexmi"]
    assert {n for run in runs for n in (run.journal_queries, run.logged_queries)} == {250}
    assert (folder / "report.html").read_text().count("<td>250</td><td>250</td><td>250</td>") == 2
    assert done.stdout.splitlines()[-1] == f"Report: {folder / 'report.html'}"


def test_the_report_stands_alone_and_holds_no_id_or_key(evaluated):
    page = (evaluated[0] / "report.html").read_text()
    prose = re.sub(r'src="data:[^"]*"', "", page) + (evaluated[0] / "results.json").read_text()
    assert not re.search(r"https?://|src=|mxm_|\br[0-9a-f]{16}\b", prose)


def test_the_report_is_redrawn_from_results_alone_and_names_stay_text(evaluated, tmp_path):
    results = json.loads((evaluated[0] / "results.json").read_text())
    results["runs"][0]["attacker"] = name = "<script>[/bold]$\\x$"
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert name in mexmi("report", tmp_path).stdout
    assert "<script>" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGINT, "1"), (signal.SIGKILL, "2")])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_figures(
    evaluated, prepared, tiny_scenario, tmp_path, stop, jobs
):
    out = shutil.copytree(prepared, tmp_path / "out")
    command = [MEXMI, "evaluate", tiny_scenario, "--out", out, "--jobs", jobs]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        wait_until((out / "attacks/mexmi-seed0/rounds").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert children
    wait_until(lambda: not any(map(is_alive, children)))

    mexmi(*command[1:])
    assert Results.read(out) == Results.read(evaluated[0])
    ours, theirs = (Journal(f / "attacks/mexmi-seed0").pool_ids(250) for f in (out, evaluated[0]))
    assert ours == theirs


def test_answers_of_another_api_are_not_reused(evaluated, tmp_path):
    (tmp_path / "tiny.toml").write_text(f"{TINY}\n[api]\ntop_k = 1")
    done = mexmi("evaluate", tmp_path / "tiny.toml", "--out", evaluated[0], check=False)
    assert_one_sentence(done, 2, "api.top_k was 5 and is now 1")


MISTAKES = {
    "prepare nothing.toml --out x": (2, "neither a file nor a built-in scenario"),
    "prepare cifar10 --out x --data nowhere": (2, "is not in nowhere"),
    "prepare demo --out {pool}/pool.json": (2, "pool.json: File exists"),
    "serve nowhere --port 0": (2, "nowhere is not a model bundle"),
    "serve {victim} --port 0 --database mysql://x": (2, "must look like sqlite:///FILE"),
    "serve {victim} --port {busy}": (2, "already in use"),
    "attack --url {url} --pool nowhere": (2, "nowhere is not a pool folder"),
    "attack --url {url} --pool {pool}": (2, "rejected the key in MEXMI_API_KEY"),
    "attack --url {url}/v2/models/other --pool {pool}": (2, "404"),
    "attack --url localhost --pool {pool}": (2, "must look like http://"),
    "attack --url http://127.0.0.1:{free} --pool {pool}": (3, "No answer from"),
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_sentence(command, server, prepared, tmp_path):
    places = {name: prepared / name for name in ("pool", "victim")}
    ports = {"busy": server.url.rpartition(":")[2], "free": free_port()}
    arguments = command.format(url=server.url, **places, **ports).split()
    if arguments[0] == "attack":
        arguments += ["--budget", "10", "--out", "x"]
    done = mexmi(*arguments, cwd=tmp_path, check=False, MEXMI_API_KEY="mistyped-key")
    assert_one_sentence(done, *MISTAKES[command])
    assert "mistyped-key" not in done.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_copies_the_victim_and_serve_reuses_it(tmp_path):
    mexmi("demo", cwd=tmp_path)
    for run in Results.read(tmp_path / "mexmi-demo").runs:
        assert run.journal_queries == run.logged_queries == 600
        assert run.fidelity.value >= 0.9
    with Server(None, tmp_path, MEXMI_API_KEY=None) as server:
        line = re.search(r"^curl .*", server.output, re.MULTILINE)[0]
        assert "predicted_label" in subprocess.getoutput(line)
