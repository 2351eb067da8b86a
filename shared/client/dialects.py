"""Asking a service about inputs, in whichever protocol it speaks."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Protocol

import httpx
import numpy as np

from shared.client.connection import Connection, Refused, protocol_of
from shared.client.v2_metadata import ModelCard, takes_binary, v2_model_path
from shared.errors import InputError, IoSpecError
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols import tensors
from shared.protocols.answers import Answers
from shared.protocols.io_spec import ProtocolName, Wire
from shared.protocols.json_protocol import JsonProtocol
from shared.protocols.replies import checked
from shared.protocols.v2_replies import TensorReader

BATCH_ROWS = 256
BATCH_BYTES = 2 << 20
"""Of raw inputs, which JSON makes about four times as large."""
CONCURRENCY = 4


class Dialect(Protocol):
    def batch_rows(self, inputs: Inputs) -> int: ...

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers: ...


def dialect_for(connection: Connection, task: Task, most_rows: int | None = None) -> Dialect:
    """Where a batch is too large for the service, the oracle halves it."""
    task = task.replace(wire=None) if connection.is_ours else task
    protocol, rows = protocol_of(connection.url, task.wire), most_rows or BATCH_ROWS
    return (
        V2(connection, task, rows) if protocol == "v2" else Json(connection, task, protocol, rows)
    )


class _HttpDialect:
    def __init__(self, connection: Connection, task: Task, most_rows: int) -> None:
        self._connection, self._task, self._most_rows = connection, task, most_rows
        self._wire = task.wire or Wire()
        self._concurrency = self._wire.concurrency or CONCURRENCY
        self._gives_scores: bool | None = None
        self._unclaimed: dict[int, Answers] = {}

    def _batch_of(self, inputs: Inputs) -> int:
        widening = 4 if self._wire.scale else 1
        return int(np.clip(BATCH_BYTES // (widening * inputs[:1].nbytes), 1, self._most_rows))

    def _asking_for_scores(self, send: Callable[[bool], httpx.Response]) -> httpx.Response:
        """Some servers give probabilities only on request, and others refuse that request."""
        if self._gives_scores is not None:
            return send(self._gives_scores)
        try:
            reply, self._gives_scores = send(True), True
        except Refused:
            reply, self._gives_scores = send(False), False
        return reply

    def _one_by_one(
        self, ask: Callable[[Inputs, str], Answers], inputs: Inputs, idempotency_key: str
    ) -> Answers:
        """If some of them fail, the others' answers are kept for the next attempt."""
        if len(inputs) == 1 and not self._unclaimed:
            return ask(inputs, idempotency_key)
        names = self._task.inputs.fingerprints(inputs).tolist()

        def answer(row: int) -> Answers:
            if names[row] not in self._unclaimed:
                self._unclaimed[names[row]] = ask(inputs[row : row + 1], f"{idempotency_key}/{row}")
            return self._unclaimed[names[row]]

        with ThreadPoolExecutor(self._concurrency) as threads:
            answers = Answers.join(list(threads.map(answer, range(len(inputs)))))
        for name in names:
            self._unclaimed.pop(name, None)
        return answers


class V2(_HttpDialect):
    def batch_rows(self, inputs: Inputs) -> int:
        return 4 * self._concurrency if self._card.takes_one_row else self._batch_of(inputs)

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        if self._card.takes_one_row:
            return self._one_by_one(self._ask, inputs, idempotency_key)
        return self._ask(inputs, idempotency_key)

    def _ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        given, card = self._tensors(inputs), self._card
        is_unlisted = not (card.outputs or self._wire.output_name)

        def send(ask_for_scores: bool) -> httpx.Response:
            message = card.request(self._wire, ask_for_scores, len(given) > 1)
            binary = given if self._takes_binary else ()
            body, length = tensors.encode(message, "inputs", given, binary, not card.inputs)
            headers = {"idempotency-key": idempotency_key, "content-type": "application/json"}
            if length is not None:
                headers["content-type"] = "application/octet-stream"
                headers[tensors.LENGTH_HEADER] = str(length)
            is_trial = ask_for_scores and self._gives_scores is None
            path = f"{v2_model_path(self._connection.url)}/infer"
            return self._connection.request("POST", path, headers, is_trial, content=body)

        reply = self._asking_for_scores(send) if is_unlisted else send(False)
        try:
            length = reply.headers.get(tensors.LENGTH_HEADER)
            _, outputs = tensors.decode(reply.content, length, "outputs")
            answers = TensorReader(self._task, self._wire).read(outputs, len(inputs))
            return checked(answers, len(inputs), self._task)
        except (InputError, ValueError) as error:
            raise self._connection.unreadable(error) from None

    def _tensors(self, inputs: Inputs) -> tensors.Tensors:
        card = self._card
        if card.classes not in (None, self._task.classes):
            raise InputError("The service's classes are not those of the pool.")
        if card.columns:
            return self._task.inputs.to_tensors(inputs, card.column_tensors, self._wire)
        if card.task:
            return {card.inputs[0].name: inputs}
        card.check_batch()
        return self._task.inputs.to_tensors(inputs, card.inputs, self._wire)

    @cached_property
    def _card(self) -> ModelCard:
        return ModelCard.fetch(self._connection, v2_model_path(self._connection.url))

    @cached_property
    def _takes_binary(self) -> bool:
        return takes_binary(self._connection, v2_model_path(self._connection.url))


class Json(_HttpDialect):
    def __init__(
        self, connection: Connection, task: Task, protocol: ProtocolName, most_rows: int
    ) -> None:
        super().__init__(connection, task, most_rows)
        self._protocol = JsonProtocol(protocol, task)
        if protocol != "mlflow" or self._wire.request:
            self._gives_scores = False
        # Detectors read a key's queries in order, so an evaluation's uploads keep theirs.
        if protocol == "modelarts":
            self._concurrency = self._wire.concurrency or 1

    def batch_rows(self, inputs: Inputs) -> int:
        if self._protocol.takes_batches:
            return self._batch_of(inputs)
        return 4 * self._concurrency if self._concurrency > 1 else 1

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        if self._protocol.takes_batches:
            return self._ask(inputs, idempotency_key)
        return self._one_by_one(self._ask, inputs, idempotency_key)

    def _ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        def send(ask_for_scores: bool) -> httpx.Response:
            body, headers = (
                self._protocol.write(inputs, ask_for_scores),
                {"idempotency-key": idempotency_key},
            )
            is_trial = ask_for_scores and self._gives_scores is None
            path = self._connection.url.path
            return self._connection.request("POST", path, headers, is_trial, **body)

        reply = self._asking_for_scores(send)
        try:
            content: Any = json.loads(reply.content)  # TF Serving can write a bare NaN.
            if isinstance(content, dict) and "erno" in content:  # ModelArts' failure in a model.
                raise ValueError(f"the model failed: {self._connection.words_of(reply)}")
            return checked(self._protocol.read(content, len(inputs)), len(inputs), self._task)
        except (AttributeError, IoSpecError, LookupError, TypeError, ValueError) as error:
            raise self._connection.unreadable(error) from None
