import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mexmi_lab import prepare
from mexmi_lab.preparation import loading
from mexmi_lab.preparation.splitting import split
from mexmi_lab.preparation.truth import Origin
from mexmi_lab.scenario.schema import built_in_names, load_scenario
from mexmi_lab.scenario.setup import Data, Setup
from shared.datasets import Dataset
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.modalities import ImageSpec
from shared.modalities.task import Task
from tests.support.scenarios import TINY


def names(task, inputs):
    return set(task.inputs.fingerprints(inputs).tolist())


def test_strata_are_what_the_truth_says(pool, truth):
    trained_on = names(pool.task, truth.victim_inputs)
    in_training = np.array([value in trained_on for value in pool.fingerprints.tolist()])
    assert np.array_equal(in_training, truth.pool_origins == Origin.MEMBER)
    assert np.bincount(truth.pool_origins).tolist() == [200, 200, 200]
    assert len(set(pool.ids(np.arange(len(pool))))) == 600


def test_test_rows_and_honest_traffic_are_held_out(pool, truth):
    seen = names(pool.task, truth.victim_inputs) | names(pool.task, pool.inputs)
    assert not seen & (names(pool.task, truth.test_inputs) | names(pool.task, truth.honest_inputs))


def test_the_pool_gives_no_origin_away(prepared, truth):
    assert sorted(path.name for path in (prepared / "pool").iterdir()) == [
        "inputs.npy",
        "outsiders.npy",
        "pool.json",
    ]
    assert set(json.loads((prepared / "pool/pool.json").read_text())) == {"format", "task"}
    assert abs(np.corrcoef(np.arange(600), truth.pool_origins)[0, 1]) < 0.15


def test_the_victim_has_learned_and_its_file_names_no_local_path(prepared, truth):
    assert truth.record.test_accuracy > 0.9
    assert b"site-packages" not in (prepared / "victim/model.onnx").read_bytes()


@given(seed=st.integers(0, 10**6), victim=st.integers(2, 20))
def test_splits_share_no_input_and_no_group(seed, victim):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(0, 256, (150, 8, 8, 1), np.uint8)[rng.integers(0, 150, 200)]
    groups = rng.integers(0, 90, 200)
    task = Task(classes=("a", "b"), inputs=ImageSpec(height=8, width=8, channels=1))
    files = [f"{group}_{row}.png" for row, group in enumerate(groups)]
    dataset = Dataset(task, inputs, np.zeros(200, int), np.arange(200) < 10, (), files)
    setup = Setup(
        seed=seed,
        data={"source": "made", "group_by": r"^\d+_"},
        splits={"victim": victim, "calibration": 5},
        pool={"members": 1, "non_members": 7},
    )
    parts = list(vars(split(dataset, setup)).values())[:5]
    assert [len(part) for part in parts[1:4]] == [victim, 7, 5]
    assert len(names(task, inputs[np.concatenate(parts)])) == sum(map(len, parts))
    assert len(set(groups[np.concatenate(parts)])) == sum(len(set(groups[p])) for p in parts)


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_scenarios_are_valid(name):
    assert load_scenario(name).name == name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("non_members", "nonmembers", "unknown field 'nonmembers' (did you mean 'non_members'?)"),
        ("victim = 1000", 'victim = "many"', "splits.victim"),
        ("victim = 1000", "victim = 100", "pool.members cannot exceed splits.victim"),
        ("budget = 250", "budget = 0", "budget"),
        ("budget = 250", "budget = 250\nstrategy = 'psychic'", "psychic"),
        ("[data]", "format = 2\n[data]", "format"),
        ("[data]", "[data", "not valid TOML"),
        ("[data]", '[attackers."../up"]\n[data]', "attackers"),
        ("[data]", "[attackers.unheard-of]\n[data]", "no preset 'unheard-of'"),
    ],
)
def test_a_wrong_field_is_named(tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(TINY.replace(old, new, 1))
    with pytest.raises(InputError, match=re.escape(message)):
        load_scenario(str(tmp_path / "s.toml"))


def test_a_scenario_saved_on_windows_reads_the_same(tmp_path, tiny_scenario):
    (tmp_path / "tiny.toml").write_text(TINY, encoding="utf-8-sig", newline="\r\n")
    assert load_scenario(str(tmp_path / "tiny.toml")) == load_scenario(str(tiny_scenario))


def test_too_few_rows_are_refused_before_training(tmp_path, tiny_scenario):
    scenario = load_scenario(str(tiny_scenario))
    greedy = scenario.replace(splits=scenario.splits.replace(victim=4900))
    with pytest.raises(InputError, match=r"splits\.victim asks for 4900 rows, but only 4700"):
        prepare(greedy, tmp_path)


def test_preparing_overwrites_nothing(prepared, tiny_scenario, tmp_path):
    scenario = load_scenario(str(tiny_scenario))
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        prepare(scenario.replace(seed=1), prepared)
    shutil.copytree(prepared / "victim", tmp_path / "victim")
    with pytest.raises(InputError, match="already holds another victim"):
        prepare(scenario, tmp_path)


def test_a_newer_format_is_refused_by_number(prepared, tmp_path):
    record = shutil.copytree(prepared / "pool", tmp_path / "pool") / "pool.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 7'))
    with pytest.raises(InputError, match="has format 7"):
        Pool.read(tmp_path / "pool")


def test_a_category_of_the_training_rows_alone_is_read(tmp_path):
    (tmp_path / "unseen.csv").write_text("job,label\nclerk,a\npilot,b\n")
    (tmp_path / "train.csv").write_text("job,label\ndiver,a\nnurse,b\n")
    data = Data(
        kind="table", source=str(tmp_path / "unseen.csv"), trained_on=str(tmp_path / "train.csv")
    )
    dataset = loading.load(data, None, None)
    jobs = [dataset.task.inputs.to_record(row)["job"] for row in dataset.inputs]
    assert sorted(jobs) == ["clerk", "diver", "nurse", "pilot"]
