"""The gateway's side of each protocol: read a client's request, and rewrite the service's reply."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from shared.errors import InputError
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols import tensors
from shared.protocols.answers import Answers
from shared.protocols.foreign_rows import from_foreign_tensors, from_json_rows
from shared.protocols.io_spec import ProtocolName, Wire
from shared.protocols.json_protocol import BYTES, FILE, JsonProtocol
from shared.protocols.replies import ReplyReader, checked
from shared.protocols.rewriting import Rewriter
from shared.protocols.uploads import uploaded_file
from shared.protocols.v2_replies import TensorReader

UNREADABLE = (AttributeError, InputError, LookupError, RecursionError, TypeError, ValueError)
"""What a message of an unexpected shape can raise."""


@dataclass(frozen=True, slots=True)
class Question:
    inputs: Inputs
    is_batch: bool = True


@dataclass(frozen=True, slots=True)
class ReadReply:
    answers: Answers
    rewrite: Callable[[Answers], tuple[bytes, dict[str, str]]]
    """The body with these answers in place of the service's, and the headers that then change."""


class Relay(ABC):
    def __init__(self, task: Task) -> None:
        self._task, self._wire = task, task.wire or Wire()
        self._reader = ReplyReader(task.classes, self._wire)

    @abstractmethod
    def question(self, body: bytes, headers: Mapping[str, str]) -> Question: ...

    @abstractmethod
    def reply(self, body: bytes, headers: Mapping[str, str], asked: Question) -> ReadReply: ...

    def _rewriters(self, answers: Answers) -> Iterator[Rewriter]:
        for labels, scores in zip(answers.labels.tolist(), answers.scores.tolist(), strict=True):
            yield Rewriter(self._reader, self._task.classes, self._wire, labels, scores)


def relay_for(protocol: ProtocolName, task: Task) -> Relay:
    return V2Relay(task) if protocol == "v2" else JsonRelay(protocol, task)


class JsonRelay(Relay):
    def __init__(self, protocol: ProtocolName, task: Task) -> None:
        super().__init__(task)
        self._name, self._protocol = protocol, JsonProtocol(protocol, task)

    def question(self, body: bytes, headers: Mapping[str, str]) -> Question:
        spec, form = self._task.inputs, self._protocol.request
        if form == FILE:
            if (upload := uploaded_file(body, headers, self._wire.file_part)) is None:
                raise InputError(f"Send a file in a part named '{self._wire.file_part}'.")
            return Question(spec.from_upload(upload), False)
        if form == BYTES or (spec.travels_as_file and body[:1] not in b"{[ \t\r\n"):
            return Question(spec.from_upload(body), False)
        message, columns = _parsed(body), ()
        if self._name == "mlflow" and not self._wire.request:
            (rows, columns), is_batch = _mlflow_rows(message), True
        else:
            rows, is_batch = self._protocol.rows_in(message), self._protocol.takes_batches
            is_batch |= self._name == "huggingface" and isinstance(rows, list)
        rows = rows if is_batch else [rows]
        return Question(from_json_rows(rows, spec, self._wire, columns), is_batch)

    def reply(self, body: bytes, headers: Mapping[str, str], asked: Question) -> ReadReply:
        content, count = [_parsed(body)], len(asked.inputs)
        places = self._protocol.places_in(content, count, asked.is_batch)
        answers = Answers.join([self._reader.read(holder[at]) for holder, at in places])

        def rewrite(served: Answers) -> tuple[bytes, dict[str, str]]:
            for (holder, at), rewriter in zip(places, self._rewriters(served), strict=True):
                holder[at] = rewriter.item(holder[at])
            return orjson.dumps(content[0]), {}

        return ReadReply(checked(answers, count, self._task), rewrite)


def _parsed(body: bytes) -> Any:
    tensors.refuse_bloat(body)
    return json.loads(body)  # Unlike orjson, it reads the bare NaN that Python's clients write.


def _mlflow_rows(message: Any) -> tuple[Any, Any]:
    (form,) = message.keys() & {"dataframe_split", "dataframe_records", "instances", "inputs"}
    rows = message[form]
    if form == "dataframe_split":
        return rows["data"], rows.get("columns", ())
    if isinstance(rows, dict):
        return [list(row) for row in zip(*rows.values(), strict=True)], list(rows)
    return rows, ()


class V2Relay(Relay):
    def question(self, body: bytes, headers: Mapping[str, str]) -> Question:
        _, given = tensors.decode(body, headers.get(tensors.LENGTH_HEADER), "inputs")
        return Question(from_foreign_tensors(given, self._task.inputs, self._wire))

    def reply(self, body: bytes, headers: Mapping[str, str], asked: Question) -> ReadReply:
        message, outputs = tensors.decode(body, headers.get(tensors.LENGTH_HEADER), "outputs")
        reader, count = TensorReader(self._task, self._wire), len(asked.inputs)
        answers = checked(reader.read(outputs, count), count, self._task)

        def rewrite(served: Answers) -> tuple[bytes, dict[str, str]]:
            columns = {name: values.reshape(count, -1) for name, values in outputs.items()}
            label_name, score_name = reader.names_in(columns)
            changed = self._changed(
                columns, label_name or self._label_in(columns, answers), score_name, served
            )
            # Another output of one number a class is most likely the logits.
            kept = {
                name: changed.get(name, values)
                for name, values in columns.items()
                if name in changed or values.shape[1] != len(self._task.classes)
            }
            content, length = tensors.with_values(message, "outputs", kept)
            return content, {} if length is None else {tensors.LENGTH_HEADER: str(length)}

        return ReadReply(answers, rewrite)

    def _label_in(self, columns: dict[str, NDArray[Any]], answers: Answers) -> str | None:
        """An output that repeats the best class, beside the scores that were read."""
        for name, values in columns.items():
            is_one_label = values.shape[1] == 1 and values.dtype.kind != "f"
            if is_one_label and [*map(self._reader.find, values[:, 0])] == [*answers.labels[:, 0]]:
                return name
        return None

    def _changed(
        self,
        columns: dict[str, NDArray[Any]],
        label_name: str | None,
        score_name: str | None,
        served: Answers,
    ) -> dict[str, NDArray[Any]]:
        labels: list[Any] = columns[label_name].tolist() if label_name else [[]] * len(served)
        scores: list[Any] = columns[score_name].tolist() if score_name else [[]] * len(served)
        for row, rewriter in enumerate(self._rewriters(served)):
            own_labels, own_scores = labels[row], scores[row]
            if len(own_labels) > 1 and len(own_scores) in (0, len(own_labels)):
                listed = rewriter.arranged(own_labels, own_scores, keep_width=True)
                _, labels[row], scores[row] = zip(*listed, strict=True)
                continue
            labels[row] = [rewriter.label(label) for label in own_labels]
            if len(own_labels) == len(own_scores):
                scores[row] = [rewriter.single(*own_labels, *own_scores)]
            elif own_scores:
                scores[row] = rewriter.dense(len(own_scores))
        named = {label_name: labels, score_name: scores}
        return {name: np.array(rows, columns[name].dtype) for name, rows in named.items() if name}
