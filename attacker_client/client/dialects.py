"""How to word a query and read its answer, in V2 and in ModelArts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from attacker_client.client.connection import Connection
from attacker_client.client.v2_metadata import ModelCard, takes_binary, v2_model_path
from shared.errors import InputError, IoSpecError
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols import tensors
from shared.protocols.answers import Answers, Floats
from shared.protocols.io_spec import IoSpec
from shared.protocols.scores import as_probabilities

BATCH_ROWS = 256
BATCH_BYTES = 2 << 20
"""Of raw inputs, which JSON makes about four times as large."""
_LARGEST = 16
_LABEL_FIELDS = ("predicted_label", "predict_label", "predict_result", "predictioncol")
"""ModelArts' manual uses all of these."""


class Dialect(Protocol):
    def batch_rows(self, inputs: Inputs) -> int: ...

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers: ...


def dialect_for(connection: Connection, task: Task, largest_batches: bool = False) -> Dialect:
    """Where a batch is too large for the service, the oracle halves it."""
    path, scale = v2_model_path(connection), _LARGEST if largest_batches else 1
    return V2(connection, task, path, scale) if path else ModelArts(connection, task, scale)


class V2:
    def __init__(
        self, connection: Connection, task: Task, model_path: str, batch_scale: int
    ) -> None:
        self._batch_scale = batch_scale
        self._connection = connection
        self._task = task
        self._io_spec = task.wire or IoSpec()
        self._model_path = model_path

    def batch_rows(self, inputs: Inputs) -> int:
        widening = 4 if self._io_spec.scale else 1
        rows = np.clip(BATCH_BYTES // (widening * inputs[:1].nbytes), 1, BATCH_ROWS)
        return self._batch_scale * int(rows)

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        given = self._tensors(inputs)
        body, length = tensors.encode(
            self._card.request(self._io_spec), "inputs", given, given if self._takes_binary else ()
        )
        headers = {"idempotency-key": idempotency_key, "content-type": "application/json"}
        if length is not None:
            headers |= {
                "content-type": "application/octet-stream",
                tensors.LENGTH_HEADER: str(length),
            }
        reply = self._connection.request("POST", f"{self._model_path}/infer", headers, content=body)
        try:
            _, outputs = tensors.decode(
                reply.content, reply.headers.get(tensors.LENGTH_HEADER), "outputs"
            )
            return _checked(self._read(outputs, len(inputs)), len(inputs), self._task)
        except (InputError, ValueError) as error:
            raise self._connection.unreadable(error) from None

    def _tensors(self, inputs: Inputs) -> tensors.Tensors:
        card = self._card
        if card.classes not in (None, self._task.classes):
            raise InputError("The service's classes are not those of the pool.")
        if card.columns:
            return self._task.inputs.to_tensors(inputs, card.column_tensors, self._io_spec)
        if card.task:
            return {card.inputs[0].name: inputs}
        card.check_batch(len(inputs))
        return self._task.inputs.to_tensors(inputs, card.inputs, self._io_spec)

    @cached_property
    def _card(self) -> ModelCard:
        return ModelCard.fetch(self._connection, self._model_path)

    @cached_property
    def _takes_binary(self) -> bool:
        return takes_binary(self._connection, self._model_path)

    def _read(self, outputs: tensors.Tensors, rows: int) -> Answers:
        """Top-k answers have labels and scores, dense ones scores, and label-only ones labels."""
        columns = {name: values.reshape(rows, -1) for name, values in outputs.items()}
        if (named := columns.pop(self._io_spec.output_name or "", None)) is not None:
            fitting = [c for c in columns.values() if c.shape == named.shape]
            kept = [named, *(c for c in fitting if named.dtype.kind == "f" != c.dtype.kind)]
        else:
            kept = list(columns.values())
        scores = [self._probabilities(c.astype(np.float32)) for c in kept if c.dtype.kind == "f"]
        labels = [c for c in kept if c.dtype.kind != "f"]
        if len(scores) > 1 or len(labels) > 1:
            raise IoSpecError(
                f"it is unclear which of {', '.join(outputs)} holds the answer; pass --output-name"
            )
        classes = self._task.classes
        if labels and labels[0].dtype == object:
            labels = [np.array([[_index(name, classes) for name in row] for row in labels[0]])]
        if not scores:
            return Answers(
                labels[0].astype(np.int32), np.ones(labels[0].shape, np.float32)
            ).label_only()
        (found,) = scores
        if labels and labels[0].shape == found.shape:
            if found.shape[1] == 1 and len(classes) == 2:
                # It may be the label's score or the second class's, and this is right for both.
                found = np.maximum(found, 1 - found)
            return Answers(labels[0].astype(np.int32), found).best_first()
        if max(found.shape[1], 2) != len(classes):
            raise ValueError(f"it has {found.shape[1]} scores for {len(classes)} classes")
        return Answers.best_of(as_probabilities(found, "probabilities"), len(classes))

    def _probabilities(self, scores: Floats) -> Floats:
        if self._io_spec.outputs != "logits":
            return scores
        rows, width = scores.shape
        if width != len(self._task.classes) and (width, len(self._task.classes)) != (1, 2):
            raise ValueError("logits for only some of the classes do not give probabilities")
        in_range = scores.min() >= 0 and scores.max() <= 1
        if in_range and (np.allclose(scores.sum(axis=1), 1, 0, 1e-5) if width > 1 else rows >= 20):
            raise ValueError("its scores are probabilities, not the logits that were stated")
        return as_probabilities(scores, "logits")[:, -width:]


class ModelArts:
    def __init__(self, connection: Connection, task: Task, batch_scale: int) -> None:
        self._batch_scale = batch_scale
        self._connection = connection
        self._task = task
        self._io_spec = task.wire or IoSpec()

    def batch_rows(self, inputs: Inputs) -> int:
        return 1 if self._task.inputs.travels_as_file else self._batch_scale * BATCH_ROWS

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        spec, headers = self._task.inputs, {"idempotency-key": idempotency_key}
        body: dict[str, Any]
        if spec.travels_as_file:
            upload = spec.to_upload(inputs[0])
            body = {"files": {self._io_spec.file_part: (f"input{upload.suffix}", upload.content)}}
        else:
            body = {"json": {"data": {"req_data": [spec.to_record(row) for row in inputs]}}}
        reply = self._connection.request("POST", self._connection.url.path, headers, **body)
        try:
            content = reply.json()
            if "erno" in content:  # How ModelArts reports a failure in the model's own code.
                raise ValueError(f"the model failed: {self._connection.words_of(reply)}")
            predictions = [content] if spec.travels_as_file else content["data"]["resp_data"]
            answers = Answers.join([self._read(prediction) for prediction in predictions])
            return _checked(answers, len(inputs), self._task)
        except (AttributeError, IoSpecError, LookupError, TypeError, ValueError) as error:
            raise self._connection.unreadable(error) from None

    def _read(self, prediction: Mapping[str, Any]) -> Answers:
        fields = [self._io_spec.output_name] if self._io_spec.output_name else _LABEL_FIELDS
        label = next((prediction[field] for field in fields if field in prediction), None)
        if label is None and "scores" not in prediction:
            known = ", ".join(f"{name!r:.40}" for name in list(prediction)[:10])
            raise IoSpecError(f"name the label's field among {known} with --output-name")
        # Some services send scores as strings.
        scores = {str(name): float(score) for name, score in prediction.get("scores") or ()}
        ranked = sorted(scores, key=lambda name: -scores[name])
        if label is not None:
            ranked = [str(label), *(name for name in ranked if name != str(label))]
        unlisted = max(scores.values(), default=1.0)
        return Answers(
            np.array([[_index(name, self._task.classes) for name in ranked]], np.int32),
            np.array([[scores.get(name, unlisted) for name in ranked]], np.float32),
        )


def _index(name: str, classes: tuple[str, ...]) -> int:
    if name not in classes:
        raise ValueError(f"{name!r:.60} is not one of the pool's classes")
    return classes.index(name)


def _checked(answers: Answers, rows: int, task: Task) -> Answers:
    if len(answers) != rows or answers.labels.size == 0:
        raise ValueError(f"it does not answer each of the {rows} inputs")
    if answers.labels.min() < 0 or answers.labels.max() >= len(task.classes):
        raise ValueError(f"a label lies outside the pool's {len(task.classes)} classes")
    if not ((answers.scores >= 0) & (answers.scores <= 1.001)).all():
        raise IoSpecError(
            "its scores are not probabilities; pass --outputs logits if they are those"
        )
    return answers
