"""The worked example of adding a perturbation, a detector and a selector."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mexmi_lab.scoring.results import Results
from tests.support.processes import Server, mexmi
from tests.support.scenarios import TINY, with_models_of

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
TABLES = """
[api]
perturb = [{ kind = "flatten", share = 0.5 }]
detectors = [{ kind = "volume", limit = 150 }]
enforcement = "block"
[attackers]
mine = { preset = "baseline", strategy = "least-sure" }
"""


@pytest.mark.slow
def test_the_example_works_in_an_evaluation_and_its_results_open_without_it(prepared, tmp_path):
    # What installing the package would leave, which needs no network this way.
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    (installed := tmp_path / "site/my_defences-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: my-defences\nVersion: 1\n")
    lines = (
        f"[{group}]\n{name} = {target}\n"
        for group, named in groups.items()
        for name, target in named.items()
    )
    (installed / "entry_points.txt").write_text("".join(lines))
    (tmp_path / "s.toml").write_text(TINY + TABLES)
    out = with_models_of(prepared, tmp_path / "out")
    mexmi("evaluate", tmp_path / "s.toml", "--out", out, PYTHONPATH=f"{installed.parent}:{EXAMPLE}")
    (run,) = Results.read(out).runs
    assert (run.ending, run.journal_queries, run.first_alarm.queries) == ("blocked", 164, 151)
    assert run.settings["strategy"] == {"kind": "least-sure"}
    assert 0.6 < run.honest.distortion.value < 0.8


BRITTLE = """
from typing import Literal
from victim_service.policy import Perturbation

class Brittle(Perturbation):
    kind: Literal["brittle"] = "brittle"

    def apply(self, probabilities, seeds):
        if (probabilities.argmax(axis=1) == 3).any():
            raise ValueError("three")
        return probabilities
"""


def test_a_perturbation_that_raises_fails_only_its_own_request(victim, digits, tmp_path):
    (installed := tmp_path / "brittle-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: brittle\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[mexmi_lab.perturbations]\nbrittle = brittle:Brittle"
    )
    (tmp_path / "brittle.py").write_text(BRITTLE)
    rows = digits[:64]
    breaks = victim.probabilities(rows).argmax(axis=1) == 3
    with (
        Server(
            victim.folder, tmp_path, "--perturb", "brittle", fresh=True, PYTHONPATH=str(tmp_path)
        ) as server,
        ThreadPoolExecutor(16) as senders,
    ):
        replies = list(senders.map(lambda row: server.infer(row[None]), rows))
        assert server.used() == 64 - breaks.sum() < 64
    assert [reply.is_error for reply in replies] == breaks.tolist()
    assert "answer policy failed" in replies[breaks.argmax()].text
