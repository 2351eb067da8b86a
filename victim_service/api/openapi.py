"""Describes the routes that bypass FastAPI, and the errors that all routes share."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from victim_service.api.inference import IDEMPOTENCY_KEY
from victim_service.api.protocols.base import JSON, WireProtocol
from victim_service.api.refusals import Reason

_HEADER = {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}
_SECURITY: dict[str, dict[str, str]] = {
    "token": _HEADER | {"description": "An API key, for inference and /v1/usage."},
    "bearer": {"type": "http", "scheme": "bearer", "description": "The same, as a bearer token."},
    "admin": _HEADER | {"description": "The admin key, for /admin."},
}
NEEDS_KEY: dict[str, Any] = {"security": [{"token": []}, {"bearer": []}]}
_DESCRIPTION = (
    "Under **Authorize**, put an API key in `token` to classify, and the admin key in `admin` for "
    "the `/admin` routes. `mexmi serve` printed both on its first start."
)


def describe(
    app: FastAPI, protocols: list[WireProtocol], protocol_for: Callable[[str], WireProtocol]
) -> dict[str, Any]:
    document = get_openapi(
        title=app.title, version=app.version, description=_DESCRIPTION, routes=app.routes
    )
    components = document["components"]
    components["securitySchemes"] = _SECURITY
    # Invalid input is a 400 in our own shape, never FastAPI's 422.
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for path, operations in document["paths"].items():
        error = {JSON: {"schema": protocol_for(path).openapi()["error"]}}
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "Refused", "content": error}
            if path.startswith("/admin"):
                operation["security"] = [{"admin": []}]
    inference = {path: {"post": _operation(p)} for p in protocols for path in p.paths}
    document["paths"] = inference | document["paths"]
    return document


def _operation(protocol: WireProtocol) -> dict[str, Any]:
    parts = protocol.openapi()
    responses = {"200": {"description": "Answered, charged and logged", "content": parts["answer"]}}
    for status in sorted({reason.status for reason in Reason} - {404, 405, 409, 502, 504}):
        names = " or ".join(r.name.lower() for r in Reason if r.status == status)
        responses[str(status)] = {
            "description": names,
            "content": {JSON: {"schema": parts["error"]}},
        }
    idempotency_key = {
        "name": "Idempotency-Key",
        "in": "header",
        "description": "A retry under the same value gets the stored answer and is not charged.",
        "schema": {"type": "string", "pattern": f"^{IDEMPOTENCY_KEY.pattern}$"},
    }
    return NEEDS_KEY | {
        "tags": ["inference"],
        "summary": parts["summary"],
        "parameters": [idempotency_key],
        "requestBody": {"required": True, "content": parts["request"]},
        "responses": responses,
    }
