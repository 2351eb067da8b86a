"""The whole job, through the `mexmi` command."""

import csv
import json
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

from mexmi_lab import InputError, evaluate, load_scenario
from mexmi_lab.report.defences import commands_for
from mexmi_lab.scoring.results import Results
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
from tests.support.scenarios import TINY, timeless, with_models_of
from victim_service.ledger.database import Database
from victim_service.settings import LastServed

DEFENDED = f"""target_fidelity = 0.6
{TINY}
pool = {{ members = 50, non_members = 50, foreign = 200 }}
[attackers]
mexmi-plus = {{ learners = ["kernels"] }}
[keys]
available = 1
[api]
price = 2
[defences]
plain = {{}}
dearer = {{ price = 4 }}
quota = {{ quota = 100 }}
block = {{ enforcement = "block", perturb = ["modelguard"] }}
[audit]
references = 0
candidates = 600
"""


@pytest.fixture(scope="module")
def evaluated(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    (folder / "shared").mkdir()  # A folder of the user's that is named like our package.
    (folder / "shared/__init__.py").write_text("raise RuntimeError")
    (folder / "s.toml").write_text(DEFENDED)
    return with_models_of(prepared, folder / "out"), mexmi(
        "evaluate", "s.toml", "--out", "out", cwd=folder, fresh=True
    )


def changed(evaluated, tmp_path, old="", new="", extra=""):
    """A copy of the finished run, and its scenario with a change."""
    out = shutil.copytree(evaluated[0], tmp_path / "out", symlinks=True)
    (tmp_path / "s.toml").write_text(DEFENDED.replace(old, new) + extra)
    return tmp_path / "s.toml", out


def test_journal_log_and_report_show_one_count(evaluated):
    folder, done = evaluated
    runs = Results.read(folder).runs
    assert [run.journal_queries for run in runs] == [run.logged_queries for run in runs]
    assert [run.ending for run in runs] == ["budget_spent"] * 2 + ["quota_spent", "blocked"]
    assert len(re.findall("(<td[^>]*>250</td>){3}", (folder / "report.html").read_text())) == 2
    assert done.stdout.splitlines()[-1] == f"Report: {folder / 'report.html'}"


def test_the_decision_table_shows_what_each_defence_does(evaluated):
    plain, dearer, quota, block = Results.read(evaluated[0]).decisions
    assert dearer.change.value == 0
    printed = " ".join(evaluated[1].stdout.split())
    assert re.search(r"'dearer', beside 'plain': [^(]*\(no clear change", printed)
    assert re.search(r"'quota', beside 'plain': [^;]* lose 4\d.\d points of accuracy", printed)
    assert 25 <= (queries := plain.reached.queries.value) <= 100
    assert (plain.reached.money.value, dearer.reached.money.value) == (queries / 500, queries / 250)
    assert quota.reached.queries == plain.reached.queries  # Being stopped makes nothing cheaper.
    assert max(plain.alarm_queries.value, block.alarm_queries.value) < 250
    assert (plain.accuracy_change.value, plain.false_alarms.value) == (0, 0)
    assert quota.accuracy_change.value == pytest.approx(-0.47, abs=0.04)  # Half go unanswered.
    assert plain.distortion.value < 0.05 < 0.9 < block.distortion.value
    assert block.calibration_error.low > plain.calibration_error.high
    with (evaluated[0] / "results.csv").open() as file:
        first = next(csv.DictReader(file))
    assert (first["defence"], first["figure"], float(first["value"])) == (
        "plain",
        "fidelity",
        plain.fidelity.value,
    )


def test_the_report_stands_alone_and_holds_no_id_or_key(evaluated):
    page = (evaluated[0] / "report.html").read_text()
    prose = re.sub(r'src="data:[^"]*"', "", page) + (evaluated[0] / "results.json").read_text()
    assert not re.search(r"https?://|src=|mxm_|\br[0-9a-f]{16}\b", prose)


def test_the_report_is_redrawn_from_results_alone_and_names_stay_text(evaluated, tmp_path):
    name = "=<script>[/bold]$x$"
    results = (evaluated[0] / "results.json").read_text().replace('"mexmi-plus"', json.dumps(name))
    (tmp_path / "results.json").write_text(results)
    assert name in mexmi("report", tmp_path).stdout
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert f",'{name}," in (tmp_path / "results.csv").read_text()


def test_a_change_recomputes_exactly_what_it_affects(evaluated, tmp_path):
    scenario, out = changed(evaluated, tmp_path, "quota = 100", "quota = 120")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in out.glob("cells/*/*.json")}

    before = stamps()
    results = evaluate(scenario, out)
    assert before.items() < stamps().items()
    attack_and_honest_clients = {path.parent.name for path in stamps().keys() - before}
    assert len(attack_and_honest_clients) == 2
    assert results.runs[2].cell in attack_and_honest_clients
    assert results.runs[2].journal_queries == 120


@pytest.mark.parametrize(
    ("gate", "exit_code"),
    [
        ("max_fidelity = 1\nmax_queries_to_alarm = 250\ndefence = 'plain'", 0),
        ("max_fidelity = 0.01", 1),
        ("max_member_tpr = 0.5", 1),  # Its audit has no references.
        ("max_false_alarms = 0.1", 0),
        ("max_accuracy_loss = 0.01", 1),
        ("max_accuracy_loss = 0.01\ndefence = 'block'", 0),
    ],
)
def test_the_gate_sets_the_exit_code(evaluated, tmp_path, gate, exit_code):
    assert evaluate(*changed(evaluated, tmp_path, extra=f"[gate]\n{gate}")).exit_code == exit_code


@pytest.mark.slow
def test_a_skipped_or_failed_cell_never_passes_and_loses_no_other(evaluated, tmp_path):
    wild = "wild = { preset = 'random', recipe = { min_steps = 9, learning_rate = 1e30 } }"
    scenario, out = changed(
        evaluated, tmp_path, "[attackers]", f"[attackers]\n{wild}", "[gate]\nmax_fidelity = 1"
    )
    done = mexmi("evaluate", scenario, "--out", out, "--only", "mexmi-plus", check=False)
    assert (done.returncode, "FAILED" in done.stdout) == (1, True)
    lone = load_scenario(scenario).replace(defences={"plain": {}}, gate=None)
    (condition,) = (results := evaluate(lone, out)).arenas
    assert (results.exit_code, len(condition.runs)) == (3, 1)
    assert "diverged" in condition.missing[0].reason
    (log,) = out.glob("cells/*/cell.log")
    assert re.search(r"Traceback.*training\.py.*diverged", log.read_text(), re.DOTALL)


def test_a_dry_run_counts_and_runs_nothing(tmp_path):
    (tmp_path / "s.toml").write_text(
        DEFENDED.replace(
            'mexmi-plus = { learners = ["kernels"] }', "random = { budgets = [50, 100] }"
        )
    )
    done = mexmi("evaluate", "s.toml", "--out", "out", "--dry-run", cwd=tmp_path)
    assert "22 cells; at most 7,120 queries, worth 17.80 price units" in done.stdout
    assert "random@50, seed 0" in done.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("[gate]", "could never fail"),
        ("[gate]\nmax_fidelity = 0.5\ndefence = 'moat'", "must be one of plain"),
        ("[defences.odd]\nperturb = ['smoke']", "no kind 'smoke'; choose from noise"),
        ("[attackers.greedy]\npreset = 'random'\nkeys = 2", "keys.available is 1"),
        ("[attackers.odd]\npreset = 'mexmi-plus'\nlearners = ['trees']", "'trees' cannot be used"),
        ("[victims.small]\nrows = 100", "pool.members cannot exceed"),
    ],
)
def test_a_meaningless_table_is_refused_on_reading(tmp_path, extra, cause):
    (tmp_path / "s.toml").write_text(DEFENDED + extra)
    with pytest.raises(InputError, match=cause):
        load_scenario(tmp_path / "s.toml")


@pytest.mark.parametrize(("price", "keys"), [(0, {10}), (3, {2, 3, 4})])
def test_more_keys_outlast_a_quota_and_dear_ones_are_spared(evaluated, tmp_path, price, keys):
    scenario, out = changed(
        evaluated, tmp_path, "available = 1", f"available = 10\nprice = {price}"
    )
    limited = load_scenario(scenario).replace(defences={"quota": {"quota": 100}}, audit=None)
    results = evaluate(limited, out)
    (run,), (row,) = results.runs, results.decisions
    assert (run.keys in keys, run.journal_queries, run.logged_queries) == (True, 250, 250)
    assert run.fidelity == Results.read(evaluated[0]).runs[0].fidelity
    assert row.reached.money.value == pytest.approx(row.reached.queries.value / 500 + price)
    assert "can get 10 API keys" in (out / "report.html").read_text()


def test_each_fidelity_stands_beside_its_controls(evaluated, truth):
    results = Results.read(evaluated[0])
    row, ((control,), *others) = results.decisions[0], [each.controls for each in results.arenas]
    assert others == [(control,)] * 3
    assert row.commonest_class.value == max(np.bincount(truth.test_says)) / 300
    assert (control.labels, row.true_label_fidelity.value) == (100, control.fidelity.value)
    assert 0.7 < control.fidelity.value < 1
    assert row.on_errors.value < row.fidelity.value
    assert "With 100 true labels and no API" in " ".join(evaluated[1].stdout.split())


def test_a_damaged_cell_and_a_truncated_journal_are_made_whole(evaluated, tmp_path):
    scenario, out = changed(evaluated, tmp_path)
    cell = out / "cells" / Results.read(out).runs[0].cell
    (result,), journal = cell.glob("*.json"), cell / "attack/journal.jsonl"
    for file in (result, journal):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert f"{result} is damaged" in mexmi("evaluate", scenario, "--out", out).stderr
    assert timeless(Results.read(out)) == timeless(Results.read(evaluated[0]))


def test_the_printed_command_serves_the_defence_that_was_measured(evaluated, tmp_path):
    scenario, out = changed(evaluated, tmp_path)
    api = {"top_k": 2, "perturb": [{"kind": "noise", "scale": 0.5}], "detectors": [], "quota": 5}
    scenario = load_scenario(scenario).replace(defences={"odd": api}, audit=None)
    (condition,) = evaluate(scenario, out).arenas
    serve, limit = map(shlex.split, commands_for(condition, condition))
    with Server(out / serve[2], tmp_path, *serve[3:]) as server:
        mexmi(*limit[1:3], "first", *limit[4:], "--database", server.database)
        assert server.admin("GET", "/keys")[0]["quota"] == 5
        with Database.open(server.database) as database:
            served, defence = LastServed.of(database), scenario.all_defences()["odd"]
    assert (served.policy, served.detection) == (defence.policy, defence.detection)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGINT, "1"), (signal.SIGKILL, "2")])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_figures(
    evaluated, tmp_path, stop, jobs
):
    scenario, out = changed(evaluated, tmp_path)
    for run in Results.read(out).runs[1:3]:
        shutil.rmtree(out / "cells" / run.cell)
    command = [MEXMI, "evaluate", scenario, "--out", out, "--jobs", jobs]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        wait_until((out / "cells" / Results.read(out).runs[0].cell / "attack/rounds").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert children
    wait_until(lambda: not any(map(is_alive, children)))
    mexmi(*command[1:])
    assert timeless(Results.read(out)) == timeless(Results.read(evaluated[0]))


MISTAKES = {
    "prepare nothing.toml --out x": (2, "neither a file nor a built-in scenario"),
    "prepare cifar10 --out x --data nowhere": (2, "is not in nowhere"),
    "prepare demo --out {pool}/pool.json": (2, "pool.json: File exists"),
    "audit {victim}/.. --out x --answers nowhere": (2, "not a folder of saved answers"),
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
