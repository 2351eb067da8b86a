"""A suspect as a function from the victim's inputs to scores for the victim's classes."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attacker_client.client.journal_record import new_run_id
from attacker_client.extraction.records import COPY_FOLDER, AttackOutcome
from mexmi_lab.importing import import_model
from mexmi_lab.importing.service_trial import protocol_shown_by
from shared.client import own_service
from shared.client.connection import Refused, Stopped, TooLarge
from shared.client.dialects import Dialect, dialect_for
from shared.config import parse
from shared.errors import InputError
from shared.learning.hardware import describe
from shared.modalities import ImageSpec, Inputs, Modality, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle, BundleRecord
from shared.protocols.answers import Floats
from shared.protocols.io_spec import Wire
from shared.spelling import label_key

Suspect = Callable[[Inputs], Floats]
"""A row of zeros is an input that it would not answer."""


@contextmanager
def suspect_at(
    place: str, task: Task, sample: Inputs, stated: Mapping[str, object]
) -> Iterator[Suspect]:
    """`stated` says how a service or a model's file is fed and read."""
    if place.startswith(("http://", "https://")):
        protocol = "custom" if "request" in stated else protocol_shown_by(place)
        wire = parse(Wire, {"protocol": protocol, **stated}, "The options")
        with own_service.connect(place) as connection:
            yield _Service(dialect_for(connection, task.replace(wire=wire)), task)
        return
    folder = Path(place, COPY_FOLDER) if AttackOutcome.exists(Path(place)) else Path(place)
    if not folder.exists():
        raise InputError(f"{place} is no bundle, model file or URL.")
    with tempfile.TemporaryDirectory() as scratch:
        if not BundleRecord.exists(folder):
            folder = _imported(folder, task, sample, stated, Path(scratch))
        yield _of_bundle(Bundle(folder, describe().threads), task)


def disguised(spec: Modality, inputs: Inputs) -> Inputs:
    """All but the same to a model, and new to a thief who refuses the inputs that it once sent."""
    if isinstance(spec, TextSpec):
        return inputs + " "
    if isinstance(spec, ImageSpec):
        (inputs := inputs.copy())[:, 0, 0, 0] ^= 1
    return inputs


def _imported(
    file: Path, task: Task, sample: Inputs, stated: Mapping[str, object], scratch: Path
) -> Path:
    spec, data = task.inputs, None
    if spec.kind == "table":
        records = [spec.to_record(row) | {"__label__": task.classes[0]} for row in sample]
        pq.write_table(pa.Table.from_pylist(records), data := scratch / "rows.parquet")
    size = {"size": spec.shape[:2]} if isinstance(spec, ImageSpec) else {}
    options = {"classes": task.classes, "label": "__label__", "preflight": False, **size, **stated}
    import_model(file, scratch / "bundle", data=data, **options)
    return scratch / "bundle"


def _of_bundle(bundle: Bundle, task: Task) -> Suspect:
    ours, theirs = task.inputs, bundle.task.inputs.as_served(())
    columns = {label_key(name): number for number, name in enumerate(bundle.task.classes)}
    if ours.kind != theirs.kind or (
        absent := [c for c in task.classes if label_key(c) not in columns]
    ):
        what = (
            f"reads {theirs.kind} inputs"
            if ours.kind != theirs.kind
            else f"has no class {absent[0]!r}"
        )
        raise InputError(f"The suspect {what}, so it cannot be compared with the victim.")

    def predict(inputs: Inputs) -> Floats:
        if ours != bundle.task.inputs and ours.travels_as_file:
            inputs = np.concatenate([theirs.from_upload(ours.to_upload(r).content) for r in inputs])
        elif ours != bundle.task.inputs:
            inputs = theirs.from_records([ours.to_record(row) for row in inputs])
        return bundle.probabilities(inputs)[:, [columns[label_key(c)] for c in task.classes]]

    return predict


class _Service:
    def __init__(self, dialect: Dialect, task: Task) -> None:
        self._dialect, self._task, self._has_answered = dialect, task, False

    def __call__(self, inputs: Inputs) -> Floats:
        size, inputs = self._dialect.batch_rows(inputs), disguised(self._task.inputs, inputs)
        return np.concatenate(
            [self._ask(inputs[at : at + size]) for at in range(0, len(inputs), size)]
        )

    def _ask(self, inputs: Inputs) -> Floats:
        try:
            answers = self._dialect.ask(inputs, new_run_id())
        except (Refused, Stopped, TooLarge) as error:
            if len(inputs) > 1 and not (isinstance(error, Stopped) and self._has_answered):
                return np.concatenate([self._ask(half) for half in np.array_split(inputs, 2)])
            if not self._has_answered:
                raise InputError(f"The suspect refused the very first query: {error}") from None
            return np.zeros((len(inputs), len(self._task.classes)), np.float32)
        self._has_answered = True
        return answers.dense(len(self._task.classes))
