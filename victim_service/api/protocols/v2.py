"""The Open Inference Protocol V2, with its binary extension."""

import math
from collections.abc import Mapping
from typing import Any

from shared.errors import InputError
from shared.modalities.task import MODEL_NAME, Task
from shared.protocols import tensors
from shared.protocols.answers import Answers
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

MODEL_VERSION = "1"
MODEL_PATHS = (f"/v2/models/{MODEL_NAME}", f"/v2/models/{MODEL_NAME}/versions/{MODEL_VERSION}")
OUTPUTS = {"labels": "INT32", "scores": "FP32"}


class V2:
    name = "v2"
    paths = tuple(f"{path}/infer" for path in MODEL_PATHS)

    def __init__(self, task: Task) -> None:
        self._spec = task.inputs

    def decode(self, body: bytes, headers: Mapping[str, str]) -> Call:
        # Clients disagree about Content-Type, so only the length header says what is binary.
        message, given = tensors.decode(body, headers.get(tensors.LENGTH_HEADER), "inputs")
        heading = {"model_name": MODEL_NAME, "model_version": MODEL_VERSION}
        if (request_id := message.get("id")) is not None:
            if not isinstance(request_id, str):
                raise InputError("'id' must be a string.")
            heading["id"] = request_id
        wanted = _wanted_outputs(message)

        def reply(answers: Answers) -> Reply:
            outputs = {name: getattr(answers, name) for name in wanted}
            binary = [name for name, as_binary in wanted.items() if as_binary]
            content, length = tensors.encode(heading, "outputs", outputs, binary)
            if length is None:
                return Reply(content, {"content-type": JSON})
            return Reply(
                content,
                {"content-type": "application/octet-stream", tensors.LENGTH_HEADER: str(length)},
            )

        return Call(self._spec.from_tensors(given), reply)

    def is_quick(self, body: bytes, headers: Mapping[str, str]) -> bool:
        return len(body) <= QUICK_BYTES

    def error(self, refusal: Refusal) -> dict[str, str]:
        return {"error": str(refusal), "code": refusal.reason.name.lower()}

    def openapi(self) -> dict[str, Any]:
        expected = self._spec.tensor_metadata()
        size = {"type": "integer", "minimum": 1}
        shape = [1, *expected["shape"][1:]]
        parameters = {"type": ["object", "null"]}
        tensor = object_schema(
            {
                "name": STRING | {"examples": [expected["name"]]},
                "datatype": {"enum": list(tensors.DTYPES), "examples": [expected["datatype"]]},
                "shape": array_schema(size, minItems=1) | {"examples": [shape]},
                "data": {"type": "array", "description": "Row-major values, flat or nested."},
            },
            parameters=parameters,
        )
        name = {"enum": list(OUTPUTS)}
        request = object_schema(
            {"inputs": array_schema(tensor, minItems=1)},
            id={"type": ["string", "null"]},
            parameters=parameters,
            outputs=array_schema(object_schema({"name": name}, parameters=parameters))
            | {"type": ["array", "null"]},
        )
        output = object_schema(
            {
                "name": name,
                "datatype": {"enum": list(OUTPUTS.values())},
                "shape": array_schema(size, minItems=2, maxItems=2),
                "data": array_schema({"type": "number"}),
            }
        )
        answer = object_schema(
            {"model_name": STRING, "model_version": STRING, "outputs": array_schema(output)},
            id=STRING,
        )
        binary = {"application/octet-stream": {"schema": BINARY}}
        blank = {"BYTES": "An example."}.get(expected["datatype"], 0)
        example = {"inputs": [expected | {"shape": shape, "data": [blank] * math.prod(shape)}]}
        return {
            "summary": "Classify a batch (Open Inference Protocol V2)",
            "request": {JSON: {"schema": request, "example": example}} | binary,
            "answer": {JSON: {"schema": answer}} | binary,
            "error": object_schema({"error": STRING, "code": STRING}),
        }


def _wanted_outputs(message: Mapping[str, Any]) -> dict[str, bool]:
    """Each output to send, and whether to send it as binary."""
    binary = tensors.parameters_of(message).get("binary_data_output") is True
    listed = message.get("outputs")
    if listed is None or listed == []:
        return dict.fromkeys(OUTPUTS, binary)
    if not isinstance(listed, list) or not all(
        isinstance(output, dict) and output.get("name") in tuple(OUTPUTS) for output in listed
    ):
        raise InputError("'outputs' may only name 'labels' and 'scores'.")
    return {o["name"]: tensors.parameters_of(o).get("binary_data", binary) is True for o in listed}
