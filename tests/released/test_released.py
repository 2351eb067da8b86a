"""Files written by a release open whole. They hold made-up rows, and are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mexmi_lab
from attacker_client.extraction.records import RunRecord
from mexmi_lab.evaluation.planning import plan
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.results import Results
from shared.datasets.pool import Pool
from shared.models.bundle import Bundle
from tests.support.processes import API_KEY, Server, mexmi

RELEASED = Path(__file__).parent / "0.1.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def holds(now, then):
    """Whether `now` has every value of `then`. It may have further fields."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then, strict=False))
    return now == then


@pytest.mark.parametrize("name", EXPECTED["probabilities"])
def test_a_bundle_gives_the_same_answers(name):
    bundle = Bundle(RELEASED / name)
    rows = Pool.read(RELEASED / "pool").inputs[:4, : len(bundle.task.inputs.columns)]
    assert np.allclose(bundle.probabilities(rows), EXPECTED["probabilities"][name], atol=1e-4)


@pytest.mark.parametrize(("name", "kind"), [("results", Results), ("audit", Audit)])
def test_results_open_whole_and_are_redrawn(folder, name, kind):
    stored = json.loads((folder / name / kind.filename).read_text())
    assert holds(mexmi_lab.redraw(folder / name).model_dump(mode="json"), stored)
    assert len(list((folder / name).glob("*.html"))) == 1


def test_an_attack_scores_as_it_did(folder):
    database = f"sqlite:///{folder}/ledger.db"
    (now,) = mexmi_lab.score(folder, [folder / "attack"], database, folder / "scored").runs
    (then,) = Results.read(folder / "results").runs
    assert now.fidelity.value == pytest.approx(then.fidelity.value, abs=0.02)
    assert now.logged_queries == 60
    assert now.membership.same_distribution.auc == then.membership.same_distribution.auc
    assert [point.queried for point in now.curve] == [point.queried for point in then.curve]


def test_the_ledger_is_served_and_the_attack_pays_for_nothing_again(folder):
    settings = RunRecord.read(folder / "attack").settings.model_dump()
    with Server(folder / "victim", folder) as server:
        assert {20, 60} <= {key["used"] for key in server.admin("GET", "/keys")}
        outcome = mexmi_lab.attack(
            server.url, folder / "pool", folder / "attack", api_key=API_KEY, **settings
        )
        assert (outcome.queries, server.used()) == (60, 0)
    mexmi("log", "export", folder / "log.csv", "--inputs", "--database", server.database)
    assert len((folder / "log.csv").read_text().splitlines()) == 1 + 80


def test_an_audits_answers_are_read_again(folder):
    again = mexmi_lab.audit(folder, folder / "again", answers=folder / "audit", references=0)
    (now,), (then,) = again.targets, Audit.read(folder / "audit").targets
    assert now.findings.attacks["loss"].auc == then.findings.attacks["loss"].auc


def test_cells_at_a_url_keep_their_folders_and_so_their_paid_answers():
    scenario = mexmi_lab.load_scenario(RELEASED / "scenario.toml")
    scenario = scenario.replace(
        victim={"url": "http://127.0.0.1:8000/v2/models/victim"},
        data=scenario.data.replace(trained_on="train"),
        splits=scenario.splits.replace(victim=None),
        attackers={
            "random": {},
            "mexmi": {"strategy": "entropy"},
            "mexmi-plus": {"strategy": "random"},
        },
        ml_leaks=True,
    )
    record = Results.read(RELEASED / "results").arenas[0].prepared
    paid = [each.cell for each in plan(scenario) if each.cell.queries != 0]
    assert [cell.keys(record)[0] for cell in paid] == EXPECTED["url_cells"]
