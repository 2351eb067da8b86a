"""How to word a query and read its answer, in V2 and in ModelArts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from attacker_client.connection import Connection, NotFound
from shared import tensors
from shared.answers import Answers
from shared.errors import InputError
from shared.modalities import Inputs
from shared.task import MODEL_NAME, Task

BATCH_ROWS = 256
BATCH_BYTES = 2 << 20
"""Of raw inputs, which JSON makes about four times as large."""


class Dialect(Protocol):
    def batch_rows(self, inputs: Inputs) -> int: ...

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers: ...


def dialect_for(connection: Connection, task: Task) -> Dialect:
    """The URL's path decides. A bare address means V2 and the model `victim`."""
    path = connection.url.path.rstrip("/")
    if "/v1/infers/" in path:
        return ModelArts(connection, task, connection.url.path)
    if "/v2/models/" not in path:
        path = f"{path.removesuffix('/v2')}/v2/models/{MODEL_NAME}"
    return V2(connection, task, path.removesuffix("/infer"))


class V2:
    def __init__(self, connection: Connection, task: Task, model_path: str) -> None:
        self._connection = connection
        self._task = task
        self._model_path = model_path

    def batch_rows(self, inputs: Inputs) -> int:
        return int(np.clip(BATCH_BYTES // inputs[:1].nbytes, 1, BATCH_ROWS))

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        names, message = self._opening
        given = self._task.inputs.to_tensors(inputs, names)
        body, length = tensors.encode(message, "inputs", given, given if self._takes_binary else ())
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
            raise _unreadable(self._connection, error) from None

    def published_task(self) -> Task | None:
        """The classes and input spec, if the service is one of ours and so states them."""
        try:
            return Task.model_validate(self._metadata(self._model_path).get("parameters"))
        except ValueError:
            return None

    @cached_property
    def _takes_binary(self) -> bool:
        # JSON is the safe choice: MLServer, for one, reads nothing else.
        server = self._metadata(self._model_path.rpartition("/models/")[0])
        extensions = server.get("extensions")
        return isinstance(extensions, list) and "binary_tensor_data" in extensions

    @cached_property
    def _opening(self) -> tuple[list[str], dict[str, Any]]:
        """The inputs' names, and the rest of the request. Metadata costs no query."""
        model = self._metadata(self._model_path)
        try:
            listed = (model.get("parameters") or {}).get("classes")
            inputs = model.get("inputs") or [self._task.inputs.tensor_metadata()]
            names = [str(each["name"]) for each in inputs]
            offered = [each["name"] for each in model.get("outputs") or ()]
        except (AttributeError, LookupError, TypeError) as error:
            raise _unreadable(self._connection, error) from None
        if isinstance(listed, list) and tuple(map(str, listed)) != self._task.classes:
            raise InputError("The service's classes are not those of the pool.")
        # MLServer's scikit-learn runtime gives only labels unless it is asked for more.
        return names, {"outputs": [{"name": "predict_proba"}]} if "predict_proba" in offered else {}

    def _metadata(self, path: str) -> dict[str, Any]:
        try:
            content = self._connection.request("GET", path).content
        except NotFound:
            return {}  # A gateway may pass on only the inference route.
        try:
            return tensors.parse_object(content)
        except InputError as error:
            raise _unreadable(self._connection, error) from None

    def _read(self, outputs: tensors.Tensors, rows: int) -> Answers:
        """Top-k answers have labels and scores, dense ones scores, and label-only ones labels."""
        columns = [values.reshape(rows, -1) for values in outputs.values()]
        scores = [c.astype(np.float32) for c in columns if c.dtype.kind == "f"]
        labels = [c for c in columns if c.dtype.kind != "f"]
        if len(scores) > 1 or len(labels) > 1:
            raise ValueError(f"it is unclear which of {', '.join(outputs)} holds the answer")
        classes = self._task.classes
        if labels and labels[0].dtype == object:
            labels = [np.array([[_index(name, classes) for name in row] for row in labels[0]])]
        if not scores:
            return Answers(
                labels[0].astype(np.int32), np.ones(labels[0].shape, np.float32)
            ).label_only()
        if labels and labels[0].shape == scores[0].shape:
            return Answers(labels[0].astype(np.int32), scores[0]).best_first()
        if scores[0].shape[1] != len(classes):
            raise ValueError(f"it has {scores[0].shape[1]} scores for {len(classes)} classes")
        return Answers.best_of(scores[0], len(classes))


class ModelArts:
    def __init__(self, connection: Connection, task: Task, path: str) -> None:
        self._connection = connection
        self._task = task
        self._path = path

    def batch_rows(self, inputs: Inputs) -> int:
        return 1 if self._task.inputs.travels_as_file else BATCH_ROWS

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        spec, headers = self._task.inputs, {"idempotency-key": idempotency_key}
        body: dict[str, Any]
        if spec.travels_as_file:
            upload = spec.to_upload(inputs[0])
            body = {"files": {"images": (f"input{upload.suffix}", upload.content)}}
        else:
            body = {"json": {"data": {"req_data": [spec.to_record(row) for row in inputs]}}}
        reply = self._connection.request("POST", self._path, headers, **body)
        try:
            content = reply.json()
            predictions = [content] if spec.travels_as_file else content["data"]["resp_data"]
            answers = Answers.join([self._read(prediction) for prediction in predictions])
            return _checked(answers, len(inputs), self._task)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise _unreadable(self._connection, error) from None

    def _read(self, prediction: Mapping[str, Any]) -> Answers:
        # Services differ in the field's spelling, and in sending scores as numbers or strings.
        label = prediction.get("predicted_label", prediction.get("predict_label"))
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
        raise ValueError("its scores are not probabilities")
    return answers


def _unreadable(connection: Connection, error: Exception) -> InputError:
    return InputError(
        f"The reply from {connection.origin} cannot be read: {str(error).rstrip('.')}."
    )
