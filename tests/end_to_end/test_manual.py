"""The manual: its commands run, its scenario loads, and its links lead somewhere."""

import re
import shlex
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
import typer
from sklearn.linear_model import LogisticRegression

from mexmi_lab import load_scenario
from mexmi_lab.cli import app
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.results import Results
from tests.support.processes import MEXMI, environment, free_port
from tests.support.scenarios import QUICK_ATTACK_TOML, with_models_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, folder):
    done = subprocess.run(
        ["bash", "-euc", f"trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}"],
        cwd=folder,
        env=environment(PATH=f"{Path(MEXMI).parent}:{environment()['PATH']}"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_command_and_option_exists():
    text = "".join(page.read_text() for page in PAGES)
    lines = re.findall(r"^mexmi (.*)|`mexmi ([^`]*)`", text, re.MULTILINE)
    assert len(lines) > 50
    for line in map("".join, lines):
        words, command = shlex.split(line, comments=True), typer.main.get_command(app)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in each.opts + each.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


@each_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not anchor or anchor in slugs


def test_the_scenario_reference_is_a_valid_scenario(tmp_path):
    (tmp_path / "s.toml").write_text(blocks("docs/scenarios.md", "toml")[0])
    assert len(load_scenario(tmp_path / "s.toml").runs()) == 9


def test_the_dry_run_needs_no_data(tmp_path):
    assert "modelguard" in shell(blocks("docs/scenarios.md")[0].splitlines()[0], tmp_path)


@pytest.mark.slow
def test_attacking_auditing_and_running_the_service_by_hand(prepared, tiny_scenario, tmp_path):
    """The pages in turn, on a free port and with small networks."""
    with_models_of(prepared, tmp_path / "runs/a")
    (tmp_path / "quick.toml").write_text(QUICK_ATTACK_TOML)
    port, (_, keys, log, *_) = free_port(), blocks("docs/service.md")
    script = "".join([blocks("docs/attacks.md")[0], blocks("docs/audits.md")[0]])
    script += f"export MEXMI_DATABASE=sqlite:///runs/a/ledger.db\n{keys}{log}"
    for printed, used in {
        "prepare demo": f"prepare {tiny_scenario}",
        ":8000": f":{port}",
        "mexmi serve": f"mexmi serve --port {port}",
        "mexmi attack": "mexmi attack --config quick.toml",
        "mexmi audit": "mexmi audit --references 2 --candidates 400",
    }.items():
        assert printed in script
        script = script.replace(printed, used)
    shell(script, tmp_path)
    (run,) = Results.read(tmp_path / "runs/a").runs
    assert run.journal_queries == run.logged_queries == 600
    assert [target.kind for target in Audit.read(tmp_path / "runs/both").targets] == [
        "live",
        "copy",
    ]
    assert (tmp_path / "log.parquet").exists()


@pytest.mark.slow
def test_your_own_model_by_command_and_from_python(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(700, 3)).round(3).astype(np.float32)
    rows = pd.DataFrame(numbers).assign(label=np.where(numbers[:, 0] > numbers[:, 1], "up", "down"))
    rows[:200].to_csv(tmp_path / "train.csv", index=False)
    rows[200:].to_csv(tmp_path / "unseen.csv", index=False)
    model = LogisticRegression().fit(numbers[:200], rows.label[:200])
    with warnings.catch_warnings(action="ignore"):
        onnx.save(skl2onnx.to_onnx(model, numbers[:1]), tmp_path / "model.onnx")
    commands = blocks("docs/own-model.md")[0]
    assert commands in blocks("README.md")
    shell(commands, tmp_path)
    (tmp_path / "example.py").write_text(blocks("docs/own-model.md", "python")[1])
    printed = shell("rm -r bundle scenario.toml; python example.py", tmp_path)
    decisions = Results.read(tmp_path / "results").decisions
    assert printed.splitlines() == [f"{row.arena} {row.fidelity.value}" for row in decisions]
    assert [row.fidelity.value > 0.85 for row in decisions] == [True] * 5
