"""Writes a first scenario for the files that it is given."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from mexmi_lab.importing import inspection
from mexmi_lab.importing.options import ImportNotes
from mexmi_lab.importing.service_trial import protocol_shown_by, try_out
from mexmi_lab.preparation import endpoint, loading
from mexmi_lab.scenario.setup import OWN_TRAIN_SPLIT, Data
from shared.client import own_service
from shared.client.connection import Auth
from shared.config import parse
from shared.datasets import UNLABELLED, Dataset, as_source, is_named, read_rows
from shared.errors import InputError
from shared.files import write_bytes
from shared.models.bundle import BundleRecord
from shared.protocols.answers import Indices
from shared.protocols.io_spec import Wire

MIN_ROWS = 100
PAID_CALIBRATION_ROWS = 1000


def init(
    data: str | Path,
    out: str | Path = "scenario.toml",
    *,
    model: str | Path | None = None,
    url: str | None = None,
    trained_on: str | Path | None = None,
    foreign: str | Path | None = None,
    wire: Mapping[str, object] | None = None,
    auth: Auth | None = None,
    tell: Callable[[str], None] = lambda line: None,
    **stated: object,
) -> Path:
    """Write a commented scenario, with splits sized from the data, and return its path.

    `model` is a bundle. With neither it nor a `url`, the scenario trains a victim of its own.
    `stated` takes the options of `mexmi init`, and `tell` is given what was understood.
    """
    if (out := Path(out)).exists():
        raise InputError(f"{out} exists; use another --out.")
    if model and url:
        raise InputError("Give --model or --url, not both.")
    reading = {name: value for name, value in stated.items() if name not in Wire.model_fields}
    wire = {**(wire or {}), **{n: value for n, value in stated.items() if n not in reading}}
    if wire and not url:
        raise InputError(
            f"--{next(iter(wire)).replace('_', '-')} describes a service; give --url too."
        )
    if url and "protocol" not in wire:
        wire["protocol"] = "custom" if "request" in wire else protocol_shown_by(url)
    spoken = parse(Wire, wire, "The options")
    if trained_on and not (model or url):
        raise InputError("--trained-on describes your own model; give --model or --url too.")
    if model and not BundleRecord.exists(Path(model)):
        raise InputError(f"{model} is not a bundle; make one with `mexmi import`.")
    places = {"source": data, "trained_on": trained_on, "foreign": foreign}
    sources = {name: as_source(place) for name, place in places.items() if place}
    if model and ImportNotes.exists(Path(model)):
        reading = ImportNotes.read(Path(model)).reading | reading
    chosen = parse(Data, sources | reading, "The options")
    with own_service.signed_by(auth):
        chosen, dataset = _understood(chosen, model, url, spoken)
        for line in inspection.summary(dataset, chosen):
            tell(line)
        counts = _counts(*_distinct_rows(dataset, is_given=bool(model or url)))
        if url:
            counts["calibration"] = min(counts["calibration"], PAID_CALIBRATION_ROWS)
        for line in try_out(url, spoken, dataset) if url else ():
            tell(line)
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
        wire=spoken.model_dump(mode="json", exclude_defaults=True),
    )
    write_bytes(out, f"{text}\n".encode())
    return out


def _understood(
    data: Data, model: str | Path | None, url: str | None, wire: Wire
) -> tuple[Data, Dataset]:
    parts = read_rows(data.source, None, data)
    task = BundleRecord.read(Path(model)).task if model else None
    service = endpoint.model_card(url, wire) if url else None
    kind = task.inputs.kind if task and data.kind == "image" else inspection.kind_of(parts[0], data)
    data = data.replace(kind=kind, exact=data.exact or bool(url and kind == "table"))
    inspection.refuse_footers(parts, data)
    dataset = loading.load(data, None, task, service, parts)
    if not task:
        inspection.refuse_row_numbers(dataset)
    if url:  # What was read off the data is written down, for the user to check.
        size = getattr(dataset.task.inputs, "shape", (None,))[:2]
        data = data.replace(classes=dataset.task.classes, size=size if size[0] else None)
    return data, dataset


def _distinct_rows(dataset: Dataset, is_given: bool) -> tuple[int, int | None, int]:
    """Unseen ones outside the test split, those that the model saw, and the test split's."""
    names = dataset.fingerprints
    saw = np.zeros(len(names), bool) if dataset.trained_on is None else dataset.trained_on

    def count(rows: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(np.diff(np.sort(names[rows]))) + rows.any())

    everything = count(np.ones_like(saw))
    seen = everything - count(~saw) if saw.any() else 0
    return (
        everything - count(saw | dataset.is_test),
        seen if is_given else None,
        count(dataset.is_test),
    )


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
