"""The worked example of adding a perturbation, a detector and a selector."""

import tomllib
from pathlib import Path

import pytest

from mexmi_lab.scoring.results import Results
from tests.support.processes import mexmi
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
    assert 0.6 < run.honest.distortion.value < 0.7
