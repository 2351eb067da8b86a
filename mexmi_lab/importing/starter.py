"""Writes a first scenario for the files that it is given."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mexmi_lab.preparation import loading
from mexmi_lab.scenario.setup import OWN_TRAIN_SPLIT, Data
from shared.config import parse
from shared.datasets import UNLABELLED, Rows, as_source, is_named, read_rows
from shared.errors import InputError
from shared.files import write_bytes
from shared.modalities import InputKind
from shared.models.bundle import BundleRecord
from shared.protocols.answers import Indices
from shared.protocols.io_spec import IoSpec

MIN_ROWS = 100


def init(
    data: str | Path,
    out: str | Path = "scenario.toml",
    *,
    model: str | Path | None = None,
    url: str | None = None,
    trained_on: str | Path | None = None,
    foreign: str | Path | None = None,
    wire: Mapping[str, object] | None = None,
    **reading: object,
) -> Path:
    """Write a commented scenario, with splits sized from the data, and return its path.

    `model` is a bundle. With neither it nor a `url`, the scenario trains a victim of its own.
    `wire` holds fields of `IoSpec`, and `reading` those of a scenario's `[data]`.
    """
    if (out := Path(out)).exists():
        raise InputError(f"{out} exists; use another --out.")
    if model and url:
        raise InputError("Give --model or --url, not both.")
    if wire and not url:
        raise InputError(
            f"--{next(iter(wire)).replace('_', '-')} describes a service; give --url too."
        )
    stated = parse(IoSpec, dict(wire or {}), "The options")
    if trained_on and not (model or url):
        raise InputError("--trained-on describes your own model; give --model or --url too.")
    if model and not BundleRecord.exists(Path(model)):
        raise InputError(f"{model} is not a bundle; make one with `mexmi import`.")
    places = {"source": data, "trained_on": trained_on, "foreign": foreign}
    sources = {name: as_source(place) for name, place in places.items() if place}
    chosen = parse(Data, sources | reading, "The options")
    task = BundleRecord.read(Path(model)).task if model else None
    if "kind" not in reading:
        kind = (
            task.inputs.kind
            if task
            else _kind_of(read_rows(chosen.source, None, chosen)[0], chosen)
        )
        chosen = chosen.replace(kind=kind)
    dataset = loading.load(chosen, None, task)
    if url and not task:  # What was read off the data is written down, for the user to check.
        size = getattr(dataset.task.inputs, "shape", (None,))[:2]
        chosen = chosen.replace(classes=dataset.task.classes, size=size if size[0] else None)
    names = dataset.task.inputs.fingerprints(dataset.inputs)
    seen = names[:0] if dataset.trained_on is None else names[dataset.trained_on]
    unseen = names if dataset.trained_on is None else names[~dataset.trained_on]
    tests = np.unique(names[dataset.is_test])
    counts = _counts(
        len(np.setdiff1d(np.setdiff1d(unseen, seen), tests)),
        len(np.setdiff1d(seen, unseen)) if model or url else None,
        len(tests),
    )
    if foreign:
        endless = sources["foreign"] == UNLABELLED
        available = 10**6 if endless else sum(map(len, read_rows(sources["foreign"], None, chosen)))
        counts["foreign"] = min(counts["members"] + counts["non_members"], int(0.85 * available))

    def relative(place: str | Path) -> str:
        if is_named(str(place)) or place == OWN_TRAIN_SPLIT:
            return str(place)
        path = os.path.relpath(place, out.parent)
        return path if path.startswith(".") else f"./{path}"

    fields = chosen.model_dump(mode="json", exclude_defaults=True) | {"kind": chosen.kind}
    # TOML's strings and arrays are written as JSON's are.
    environment = Environment(
        loader=PackageLoader("mexmi_lab.importing", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    text = environment.get_template("starter.toml.j2").render(
        counts,
        target=_target_for(dataset.labels),
        data=fields | {name: relative(place) for name, place in sources.items()},
        bundle=model and relative(as_source(model)),
        url=url,
        wire=stated.model_dump(mode="json", exclude_defaults=True),
    )
    write_bytes(out, f"{text}\n".encode())
    return out


def _kind_of(rows: Rows, data: Data) -> InputKind:
    structs = any(hasattr(column.type, "names") for column in rows.table.columns)
    if rows.pixels is not None or rows.files is not None or structs:
        return "image"
    return "text" if rows.find(data.text) else "table"


def _target_for(labels: Indices) -> float:
    """Four fifths of the way from always giving the commonest class to a perfect copy."""
    commonest = np.bincount(labels).max() / len(labels)
    return round(float(commonest + 0.8 * (1 - commonest)), 3 if commonest > 0.9 else 2)


def _counts(unseen: int, seen: int | None, own_test: int) -> dict[str, Any]:
    """`seen` is None if the victim is yet to be trained."""
    if unseen < MIN_ROWS:
        raise InputError(f"A scenario needs {MIN_ROWS} distinct unseen rows; there are {unseen}.")
    test = min(own_test or unseen // 5, 5000)
    left = unseen if own_test else unseen - test
    victim = min(left * 2 // 5, 25_000) if seen is None else 0
    left -= victim
    non_members = min(left * 2 // 5, 10_000)
    members = min(seen or victim, non_members)
    return {
        "test": test,
        "victim": victim,
        "calibration": min(left * 3 // 10, 5000),
        "members": members,
        "non_members": non_members,
        "foreign": 0,
        "budget": int(float(f"{min((members + non_members) // 2, 2000):.0e}")),
        "audited": (seen or victim) >= MIN_ROWS // 2,
    }
