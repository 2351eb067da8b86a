"""A setup's rows, read to fit its victim, with those that the victim was trained on marked."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attacker_client.scorers.outsiders import OUTSIDERS
from mexmi_lab.scenario.setup import OWN_TRAIN_SPLIT, Data, Setup
from shared.client.v2_metadata import ModelCard
from shared.datasets import (
    Dataset,
    Rows,
    load_foreign,
    read_rows,
    source_digest,
    tables,
    to_dataset,
)
from shared.errors import InputError
from shared.files import content_key
from shared.modalities import Inputs, TableSpec
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.randomness import stream
from shared.spelling import fold, label_text

_FEWEST_OUTSIDERS = 100


def data_digest(setup: Setup, folder: Path | None) -> str:
    data, bundle = setup.data, setup.victim.bundle
    trained_on = data.trained_on if isinstance(data.trained_on, str) else None
    sources = filter(None, [data.source, data.foreign, trained_on])
    digests = [source_digest(source, folder) for source in sources if source != OWN_TRAIN_SPLIT]
    return content_key(*digests, BundleRecord.read(bundle) if bundle else None)


def load(
    data: Data,
    folder: Path | None,
    task: Task | None,
    service: ModelCard | None = None,
    parts: list[Rows] | None = None,
) -> Dataset:
    """Read the rows to fit a model's `task`, or what its `service` states, where there is one."""
    task = task or (service.task if service else None)
    spec, classes = (task.inputs, task.classes) if task else (None, data.classes)
    kind = spec.kind if spec else "table" if service and service.columns else data.kind
    if kind != data.kind:
        raise InputError(f"The model reads {kind} inputs; set data.kind to that.")
    parts = parts or read_rows(data.source, folder, data)
    column = data.trained_on if isinstance(data.trained_on, dict) else {}
    reading = data.replace(ignore=(*data.ignore, *column))
    if spec is None and service and service.columns:
        spec, classes = tables.spec_with(service.columns, parts, reading), service.classes
    dataset = to_dataset(parts, reading, spec, classes)
    if column:
        marked = np.ones(len(dataset.labels), bool)
        for name, value in column.items():
            cells = (
                c
                for part in parts
                for c in part.column(name, "correct data.trained_on.").to_pylist()
            )
            marked &= [fold(label_text(cell)) == fold(value) for cell in cells]
        if marked.all() or not marked.any():
            raise InputError(f"data.trained_on matches {'every' if marked.any() else 'no'} row.")
        return _marked(dataset, marked)
    if data.trained_on == OWN_TRAIN_SPLIT:
        if not dataset.is_test.any():
            raise InputError(f"data.trained_on = 'train' needs {data.source} to have a test split.")
        return _marked(dataset, ~dataset.is_test)
    if isinstance(data.trained_on, str):
        rows = read_rows(data.trained_on, folder, data)[:1]
        if isinstance(own := dataset.task.inputs, TableSpec):
            widened = dataset.task.replace(inputs=tables.with_categories_of(rows, own, bool(task)))
            dataset = replace(dataset, task=widened)
        return _joined(dataset, to_dataset(rows, data, dataset.task.inputs, dataset.task.classes))
    return dataset


def foreign_inputs(
    dataset: Dataset, setup: Setup, folder: Path | None
) -> tuple[Inputs, Inputs | None]:
    """The pool's foreign rows, and further ones as its outsiders if enough are left."""
    wanted, spec, data = setup.pool.foreign, dataset.task.inputs, setup.data
    if not data.foreign:
        return dataset.inputs[:0], None
    # A few spare rows make up for repeats, and for any that the victim's data also holds.
    spare = wanted + wanted // 10 + 10 + OUTSIDERS
    inputs = load_foreign(data.foreign, folder, spec, data, spare, stream(setup.seed, "foreign"))
    names, firsts = np.unique(spec.fingerprints(inputs), return_index=True)
    distinct = np.sort(firsts[~np.isin(names, dataset.fingerprints)])
    if len(distinct) < wanted:
        raise InputError(
            f"pool.foreign asks for {wanted} rows, but {data.foreign} gives only "
            f"{len(distinct)} distinct ones."
        )
    left = distinct[wanted : wanted + OUTSIDERS]
    return inputs[distinct[:wanted]], inputs[left] if len(left) >= _FEWEST_OUTSIDERS else None


def _marked(dataset: Dataset, trained_on: np.typing.NDArray[np.bool_]) -> Dataset:
    # The unseen rows must supply the pool too, so a test split of the source's is not set aside.
    return replace(dataset, trained_on=trained_on, is_test=np.zeros_like(trained_on))


def _joined(source: Dataset, seen: Dataset) -> Dataset:
    ours, theirs = source.fingerprints, seen.fingerprints
    if np.isin(theirs, ours).all():  # The source is all the data, and not just the unseen rows.
        return _marked(source, np.isin(ours, theirs))
    joined = replace(
        source,
        inputs=np.concatenate([source.inputs, seen.inputs]),
        labels=np.concatenate([source.labels, seen.labels]),
        sources=source.sources + seen.sources,
        names=source.names and source.names + (seen.names or []),
    )
    return _marked(joined, np.arange(len(joined.labels)) >= len(source.labels))
