"""Huawei ModelArts' real-time inference forms: a file upload, or JSON records."""

import math
from collections.abc import Mapping
from typing import Any

import orjson

from shared.errors import InputError, LimitError
from shared.modalities import ImageSpec
from shared.modalities.image_files import is_small_png
from shared.modalities.task import MODEL_NAME, Task
from shared.protocols.answers import Answers
from shared.protocols.tensors import MAX_STRINGS, parse_object
from shared.protocols.uploads import MULTIPART, uploaded_file
from victim_service.api.protocols.base import (
    BINARY,
    JSON,
    QUICK_BYTES,
    STRING,
    Call,
    Reply,
    array_schema,
    object_schema,
)
from victim_service.api.refusals import Refusal


class ModelArts:
    name = "modelarts"
    paths: tuple[str, ...] = (f"/v1/infers/{MODEL_NAME}",)

    def __init__(self, task: Task) -> None:
        self._task = task

    def decode(self, body: bytes, headers: Mapping[str, str]) -> Call:
        if (upload := uploaded_file(body, headers, "images")) is not None:
            inputs = self._task.inputs.from_upload(upload)
            return Call(inputs, lambda answers: _reply(self._predictions(answers)[0]))
        if self._task.inputs.travels_as_file:
            raise InputError(f"Send {MULTIPART} with one file part named 'images'.")
        message = parse_object(body)
        meta = message.get("meta")
        uuid = meta.get("uuid") if isinstance(meta, dict) else None
        echo = {"meta": {"uuid": uuid}} if isinstance(uuid, str) else {}
        return Call(
            self._task.inputs.from_records(_records(message)),
            lambda answers: _reply(echo | {"data": {"resp_data": self._predictions(answers)}}),
        )

    def is_quick(self, body: bytes, headers: Mapping[str, str]) -> bool:
        spec = self._task.inputs
        if len(body) > QUICK_BYTES or not isinstance(spec, ImageSpec):
            return len(body) <= QUICK_BYTES
        # A tiny file can hold a huge image, or have to be stretched to one.
        upload = uploaded_file(body, headers, "images")
        return math.prod(spec.shape) <= QUICK_BYTES and is_small_png(upload or b"")

    def error(self, refusal: Refusal) -> dict[str, str]:
        return {"error_code": refusal.reason.modelarts_code, "error_msg": str(refusal)}

    def openapi(self) -> dict[str, Any]:
        label = {"enum": list(self._task.classes)}
        pair = array_schema({"anyOf": [label, {"type": "number"}]}, minItems=2, maxItems=2)
        answer = object_schema({"predicted_label": label, "scores": array_schema(pair)})
        request = {MULTIPART: {"schema": object_schema({"images": BINARY})}}
        if not self._task.inputs.travels_as_file:
            records = array_schema({"type": "object"}, minItems=1)
            schema = object_schema({"data": object_schema({"req_data": records})})
            example = {"data": {"req_data": [self._task.inputs.blank_record()]}}
            request = {JSON: {"schema": schema, "example": example}}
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
            for labels, scores in zip(answers.labels.tolist(), answers.scores, strict=True)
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
