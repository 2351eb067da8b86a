"""Huawei ModelArts' real-time inference forms: a file upload, or JSON records."""

from collections.abc import Mapping
from typing import Any

import orjson
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, FormParser, parse_options_header

from shared.errors import InputError, LimitError
from shared.modalities.task import MODEL_NAME, Task
from shared.protocols.answers import Answers
from shared.protocols.tensors import MAX_STRINGS, parse_object
from victim_service.api.protocols.base import (
    BINARY,
    JSON,
    STRING,
    Call,
    Reply,
    array_schema,
    object_schema,
)
from victim_service.api.refusals import Refusal

_MULTIPART = "multipart/form-data"
_MAX_PARTS = 16


class ModelArts:
    name = "modelarts"
    paths: tuple[str, ...] = (f"/v1/infers/{MODEL_NAME}",)

    def __init__(self, task: Task) -> None:
        self._task = task

    def decode(self, body: bytes, headers: Mapping[str, str]) -> Call:
        content_type, options = parse_options_header(headers.get("content-type"))
        if content_type.lower() == _MULTIPART.encode():
            inputs = self._task.inputs.from_upload(_only_file(body, options.get(b"boundary")))
            return Call(inputs, lambda answers: _reply(self._predictions(answers)[0]))
        if self._task.inputs.travels_as_file:
            raise InputError(f"Send {_MULTIPART} with one file part named 'images'.")
        message = parse_object(body)
        meta = message.get("meta")
        uuid = meta.get("uuid") if isinstance(meta, dict) else None
        echo = {"meta": {"uuid": uuid}} if isinstance(uuid, str) else {}
        return Call(
            self._task.inputs.from_records(_records(message)),
            lambda answers: _reply(echo | {"data": {"resp_data": self._predictions(answers)}}),
        )

    def is_quick(self, body: bytes) -> bool:
        return False  # A tiny file can hold a huge image.

    def error(self, refusal: Refusal) -> dict[str, str]:
        return {"error_code": refusal.reason.modelarts_code, "error_msg": str(refusal)}

    def openapi(self) -> dict[str, Any]:
        label = {"enum": list(self._task.classes)}
        pair = array_schema({"anyOf": [label, {"type": "number"}]}, minItems=2, maxItems=2)
        answer = object_schema({"predicted_label": label, "scores": array_schema(pair)})
        request = {_MULTIPART: {"schema": object_schema({"images": BINARY})}}
        if not self._task.inputs.travels_as_file:
            records = array_schema({"type": "object"}, minItems=1)
            request = {
                JSON: {"schema": object_schema({"data": object_schema({"req_data": records})})}
            }
            answer = object_schema({"data": object_schema({"resp_data": array_schema(answer)})})
        return {
            "summary": "Classify (ModelArts)",
            "request": request,
            "answer": {JSON: {"schema": answer}},
            "error": object_schema({"error_code": STRING, "error_msg": STRING}),
        }

    def _predictions(self, answers: Answers) -> list[dict[str, Any]]:
        classes = self._task.classes
        return [
            {
                "predicted_label": classes[labels[0]],
                "scores": [(classes[i], score) for i, score in zip(labels, scores, strict=True)],
            }
            for labels, scores in zip(answers.labels, answers.scores, strict=True)
        ]


def _reply(message: Mapping[str, Any]) -> Reply:
    return Reply(orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY), {"content-type": JSON})


def _records(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    data = message.get("data")
    records = data.get("req_data") if isinstance(data, dict) else None
    if not (isinstance(records, list) and records and all(isinstance(r, dict) for r in records)):
        raise InputError('The body must look like {"data": {"req_data": [{...}]}}.')
    if len(records) > MAX_STRINGS:
        raise LimitError(f"'req_data' has more than the limit of {MAX_STRINGS} records.")
    return records


def _only_file(body: bytes, boundary: bytes | None) -> bytes:
    files: list[File] = []

    def keep(file: File) -> None:
        if files:
            raise InputError("Send one image a request; the V2 route takes batches.")
        files.append(file)

    try:
        # The body is already in memory, so no upload is spooled to disk.
        limits = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELDS": _MAX_PARTS}
        parser = FormParser(_MULTIPART, None, keep, boundary=boundary, config=limits)
        parser.write(body)
        parser.finalize()
    except FormParserError as error:
        raise InputError(f"The multipart body is malformed: {error}.") from None
    if not files or files[0].field_name != b"images":
        raise InputError("The request has no file part named 'images'.")
    files[0].file_object.seek(0)
    return files[0].file_object.read()
