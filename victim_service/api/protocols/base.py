"""What a protocol provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from shared.modalities import Inputs
from shared.protocols.answers import Answers
from victim_service.api.refusals import Refusal

JSON = "application/json"
QUICK_BYTES = 64 << 10


@dataclass(slots=True)
class Reply:
    body: bytes
    headers: dict[str, str]
    status: int = 200


@dataclass(slots=True)
class Call:
    """A validated request, and how to word its answer."""

    inputs: Inputs
    reply: Callable[[Answers], Reply]


class WireProtocol(Protocol):
    name: str
    paths: tuple[str, ...]

    def decode(self, body: bytes, headers: Mapping[str, str]) -> Call: ...

    def is_quick(self, body: bytes, headers: Mapping[str, str]) -> bool:
        """Whether decoding is short enough to run on the event loop."""

    def error(self, refusal: Refusal) -> dict[str, str]: ...

    def openapi(self) -> dict[str, Any]:
        """A `summary`, the `request` and `answer` contents, and the `error` schema."""


def object_schema(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": required | optional}


def array_schema(items: dict[str, Any], **bounds: int) -> dict[str, Any]:
    return {"type": "array", "items": items, **bounds}


STRING = {"type": "string"}
BINARY = {"type": "string", "format": "binary"}
