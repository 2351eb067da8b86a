"""What `init` understands of files as people really save them."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mexmi_lab import InputError, init, prepare
from shared.datasets.pool import Pool
from tests.support.loans import loans

FRAME = loans(400).replace({"NA": "Zürich", "na": "Genève", "?": "Köln", "None": "Wien"})
FRAME.loc[::9, "amount"] = np.nan


def understood(data, **stated):
    lines = []
    init(data, data.parent / f"{data.name}.toml", tell=lines.append, **stated)
    return lines


def pool_of(data, **stated):
    understood(data, **stated)
    prepare(data.parent / f"{data.name}.toml", out := data.parent / f"{data.name}-prepared")
    return Pool.read(out / "pool")


def json_lines(path):
    path.write_text("\n".join(map(json.dumps, FRAME.to_dict("records"))))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("clean") / "rows.csv", index=False)
    return pool_of(path)


@pytest.mark.parametrize(
    ("name", "save", "encoding"),
    [
        ("rows.csv.gz", lambda path: FRAME.to_csv(path, index=False), None),
        ("rows.csv.zip", lambda path: FRAME.to_csv(path, index=False), None),
        ("rows.xlsx", lambda path: FRAME.to_excel(path, index=False), None),
        ("rows.jsonl", json_lines, None),
        ("with-index.csv", FRAME.to_csv, None),
        ("dashes.csv", lambda path: FRAME.to_csv(path, index=False, na_rep="-"), None),
        ("rows.csv", lambda path: FRAME.to_csv(path, index=False, encoding="cp1252"), "cp1252"),
        ("rows.txt", lambda p: FRAME.to_csv(p, index=False, encoding="utf-16", sep="\t"), "utf-16"),
    ],
)
def test_every_way_to_save_a_table_gives_the_same_pool(name, save, encoding, clean, tmp_path):
    save(tmp_path / name)
    if encoding:
        with pytest.raises(InputError, match="--encoding"):
            understood(tmp_path / name)
    pool = pool_of(tmp_path / name, **({"encoding": encoding} if encoding else {}))
    assert pool.task == clean.task
    np.testing.assert_array_equal(pool.inputs, clean.inputs)


def test_it_prints_what_it_understood(tmp_path):
    days = pd.date_range("2020-01-01", periods=len(FRAME)).strftime("%Y-%m-%d")
    FRAME.assign(day=days, text="short", id="x").to_csv(tmp_path / "rows.csv", index=False)
    late, paid = FRAME.label.value_counts()[["late", "paid"]]
    assert understood(tmp_path / "rows.csv", ignore=["id"]) == [
        "Rows: 400.",
        f"Classes (2), from 'label': 'late' {late}, 'paid' {paid}.",
        "Columns (6):",
        "  'region': 5 categories",
        "  'branch': numbers",
        "  'amount': numbers, 45 missing",
        "  'age': numbers",
        "  'day': dates",
        "  'text': 1 categories",
        "Left out: column 'id'.",
    ]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.concat([FRAME, pd.DataFrame({"label": ["Total"]})]), "Row 401 .* sums up"),
        (FRAME.assign(label=np.linspace(0, 1, 400)), "'label' .* not a classifier's label"),
        (FRAME.assign(row=range(400)), "'row' .* just numbers the rows"),
    ],
)
def test_it_stops_at_a_sure_mistake(frame, cause, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=cause):
        understood(tmp_path / "rows.csv")


def test_the_validation_split_stands_in_for_hidden_test_labels(tmp_path):
    (folder := tmp_path / "hub").mkdir()
    numbered = FRAME.assign(label=(FRAME.label == "paid").astype(int))
    numbered[:300].to_csv(folder / "train.csv", index=False)
    numbered[300:].to_csv(folder / "validation.csv", index=False)
    numbered[:50].assign(label=-1).to_csv(folder / "test.csv", index=False)
    lines = understood(folder)
    assert (lines[0], lines[1][:11]) == ("Rows: 400, 100 in the test split.", "Classes (2)")
    assert lines[-1] == "Left out: the test split, which has no labels."


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_labels_beside_images(name, tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 120), ("test", 30)):
        (folder := tmp_path / "hub" / split).mkdir(parents=True)
        listed = pd.DataFrame({"file_name": [f"{n}.png" for n in range(count)]})
        listed["label"] = ["dark", "light", "light"] * (count // 3)
        for file in listed.file_name:
            Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / file)
        if name == "metadata.csv":
            listed.to_csv(folder / name, index=False)
        else:
            listed.to_json(folder / name, orient="records", lines=True)
    assert understood(tmp_path / "hub")[:2] == [
        "Rows: 150, 30 in the test split.",
        "Classes (2), from 'label': 'dark' 50, 'light' 100.",
    ]


def test_a_category_with_a_hundred_thousand_values(tmp_path):
    frame = loans(200_000).assign(shop=[f"shop {n // 2}" for n in range(200_000)])
    frame.to_parquet(tmp_path / "rows.parquet")
    assert "  'shop': 100,000 categories" in understood(tmp_path / "rows.parquet")
