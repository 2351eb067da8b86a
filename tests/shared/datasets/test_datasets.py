"""Data files as people really save them: the same result, or a message that names the cause."""

import gzip
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shared.datasets import ReadOptions, load_dataset, source_digest
from shared.errors import InputError

CLEAN = (
    "age,pay,job,label\n30,1500.5,clerk,low\n41,20.25,pilot,high\n52,,clerk,low\n63,7.5,?,high\n"
)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 1), np.uint8)


def table(tmp_path, text, name="rows.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    found = load_dataset(name, tmp_path, ReadOptions(kind="table", **options))
    return (
        found.task.classes,
        found.labels.tolist(),
        [list(found.task.inputs.to_record(r).values()) for r in found.inputs],
    )


def test_a_clean_table(tmp_path):
    rows = [[30, 1500.5, "clerk"], [41, 20.25, "pilot"], [52, None, "clerk"], [63, 7.5, None]]
    assert table(tmp_path, CLEAN) == (("high", "low"), [1, 0, 1, 0], rows)


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands marks": CLEAN.replace(",", ";").replace(".", ",").replace("1500", "1.500"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n41", "\n\n,,,\n41") + "\n\n",
    "a title": "Staff, by label, 2026\n\n" + CLEAN,
    "another case": CLEAN.replace("label", " Label").replace("52,,clerk,low", "52,NA,Clerk ,LOW."),
    "quotes and spaces": CLEAN.replace(",", ", ").replace("pilot", '"pilot"'),
    "a trailing delimiter": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(tmp_path, form):
    assert table(tmp_path, SAVED[form]) == table(tmp_path, CLEAN)


def test_a_table_without_a_header_as_uci_writes_it(tmp_path):
    raw = "|1x3 Cross validator\n" + CLEAN.partition("\n")[2].replace(",", ", ")
    assert table(tmp_path, raw, "rows.test", columns=["age", "pay", "job", "label"]) == table(
        tmp_path, CLEAN
    )


def test_json_lines_and_parquet_agree_with_csv(tmp_path):
    classes, labels, rows = expected = table(tmp_path, CLEAN)
    records = [
        dict(zip(["age", "pay", "job", "label"], [*r, classes[n]], strict=True))
        for r, n in zip(rows, labels, strict=True)
    ]
    assert table(tmp_path, "\n\n".join(map(json.dumps, records)), "rows.jsonl") == expected
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "made.parquet")
    assert table(tmp_path, (tmp_path / "made.parquet").read_bytes(), "rows.parquet") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("41", "forty"), "'forty' in the numeric column 'age'"),
        (CLEAN.replace("pilot", "pilot, retired"), "Line 3 of"),
        (CLEAN.replace("pilot", '"pilot'), "Line 3 of"),
        (CLEAN.replace("pilot,high", "pilot,"), "Row 2 of"),
        (CLEAN.replace("label", "class"), "set data.label"),
        (CLEAN.replace("pay", "Age"), "two columns of the same name"),
        ("pay;label\n1.500;a\n2.250;b\n", "set data.decimal"),
        (CLEAN.replace("pilot", "pilôt").encode("cp1252"), "save it as UTF-8"),
        ("age,label\n", "holds no rows"),
        (CLEAN.replace("pilot,high", "pilot,NA"), "has the label 'NA'"),
        ('label\tx\na\t"one\nb\ttwo"\nb\tthree\n', "swallows the next rows"),
        ("name,label\n" + "".join(f"n{n},{n % 2}\n" for n in range(99)), "differs in most rows"),
    ],
)
def test_a_doubtful_table_is_refused_by_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        table(tmp_path, text)


def test_an_image_folder_with_mixed_sizes_and_stray_files(tmp_path):
    for name, size in (
        ("cat/a.png", 40),
        ("cat/more/b.JPG", 300),
        ("dog/c.webp", 9),
        ("dog/._c.webp", 9),
        ("logo.png", 9),
    ):
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (size, 2 * size), "red").save(path)
    (tmp_path / "pets/dog/Thumbs.db").write_text("stray")
    found, before = load_dataset("pets", tmp_path), source_digest("pets", tmp_path)
    assert (found.task.classes, found.labels.tolist(), found.inputs.shape) == (
        ("cat", "dog"),
        [0, 0, 1],
        (3, 64, 64, 3),
    )
    (tmp_path / "pets/dog/c.webp").write_text("damaged")
    assert source_digest("pets", tmp_path) != before
    with pytest.raises(InputError, match=r"c\.webp cannot be read"):
        load_dataset("pets", tmp_path, ReadOptions(size=(8, 8)))


def test_npz_and_idx_give_the_same_images(tmp_path):
    labels = np.array([10, 2, 2, 10], np.uint8)
    np.savez(
        tmp_path / "a.npz",
        X_train=PIXELS[:3].transpose(0, 3, 1, 2),
        y_train=labels[:3],
        X_test=PIXELS[3:, ..., 0],
        y_test=labels[3:],
    )
    (tmp_path / "idx").mkdir()
    for split, rows in (("train", slice(3)), ("t10k", slice(3, 4))):
        for name, values in (("images-idx3", PIXELS[rows, ..., 0]), ("labels-idx1", labels[rows])):
            content = (
                bytes([0, 0, 8, values.ndim])
                + np.array(values.shape, ">u4").tobytes()
                + values.tobytes()
            )
            (tmp_path / f"idx/{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    for found in (load_dataset(name, tmp_path) for name in ("a.npz", "idx")):
        assert np.array_equal(found.inputs, PIXELS)
        assert (found.task.classes, found.labels.tolist(), found.is_test.sum()) == (
            ("2", "10"),
            [1, 0, 0, 1],
            1,
        )


@pytest.mark.parametrize(
    ("inputs", "cause"), [(PIXELS / 255, "save them as uint8"), (np.array([{}] * 4), "pickled")]
)
def test_a_doubtful_array_is_refused(tmp_path, inputs, cause):
    np.savez(tmp_path / "a.npz", x=inputs, y=[0, 1, 0, 1])
    with pytest.raises(InputError, match=cause):
        load_dataset("a.npz", tmp_path)


def test_split_folders_in_any_case_and_classes_that_differ_only_in_it(tmp_path):
    for name in ("Train/a/1.png", "Train/A/2.png", "Train/b/3.png", "Valid/a/4.png"):
        (path := tmp_path / "letters" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(path)
    found = load_dataset("letters", tmp_path)
    assert (found.task.classes, found.labels.tolist(), found.is_test.sum()) == (
        ("A", "a", "b"),
        [0, 1, 2, 1],
        1,
    )


def test_decimal_commas_without_a_header_and_truth_values(tmp_path):
    found = table(tmp_path, "1,5;2,5;a\n3,5;4,5;b\n", columns=["x", "y", "label"])
    assert found[2] == [[1.5, 2.5], [3.5, 4.5]]
    assert table(tmp_path, "x,label\nTRUE,a\nfalse,b\n")[2] == [[1], [0]]
