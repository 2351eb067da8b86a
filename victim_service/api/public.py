"""The routes around inference: health, metadata, usage and metrics."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from shared.modalities.task import MODEL_NAME
from victim_service.api.admin import require_admin
from victim_service.api.metrics import Metrics
from victim_service.api.openapi import NEEDS_KEY
from victim_service.api.protocols.v2 import MODEL_PATHS, MODEL_VERSION, OUTPUTS
from victim_service.api.refusals import Reason, Refusal, ledger_unavailable
from victim_service.gateway.upstream import UpstreamService
from victim_service.service import Service, presented_key


class Usage(BaseModel):
    used: int
    quota: int | None


def public_routes(
    service: Service, metrics: Metrics, upstream: UpstreamService | None
) -> APIRouter:
    router = APIRouter(tags=["service"])

    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        extensions = ["binary_tensor_data"]
        return {"name": "mexmi-lab", "version": version("mexmi-lab"), "extensions": extensions}

    @router.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        if not await asyncio.to_thread(service.is_ready):
            raise ledger_unavailable()
        if upstream and not await upstream.is_ready():
            raise Refusal(Reason.UNAVAILABLE, "The service behind this gateway is failing.", 1)
        # The specification names the field `live`; KServe's client reads `ready`.
        return {"live": True, "ready": True}

    async def model_ready() -> dict[str, Any]:
        return {"name": MODEL_NAME, "ready": (await ready())["ready"]}

    async def model_metadata() -> dict[str, Any]:
        return {
            "name": MODEL_NAME,
            "versions": [MODEL_VERSION],
            "platform": "onnx_onnxv1",
            "inputs": [service.task.inputs.tensor_metadata()],
            "outputs": [{"name": n, "datatype": d, "shape": [-1, -1]} for n, d in OUTPUTS.items()],
            "parameters": {
                "classes": service.task.classes,
                "inputs": service.task.inputs.metadata(service.settings.publish),
            },
        }

    for path in () if upstream else MODEL_PATHS:
        router.get(path)(model_metadata)
        router.get(f"{path}/ready")(model_ready)

    @router.get("/v1/usage", openapi_extra=NEEDS_KEY)
    async def usage(request: Request) -> Usage:
        key_id = await service.authenticate(request.headers, request.client)
        account = await asyncio.to_thread(service.accounts.get, key_id)
        if account.status == "revoked":
            raise Refusal(Reason.KEY_INVALID, "The API key has been revoked.")
        return Usage(used=account.used, quota=account.quota)

    @router.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    def prometheus(request: Request) -> Response:
        """Answered traffic. With the admin key, refusals, alerts and ledger totals as well."""
        try:
            presented_key(request.headers)
        except Refusal:
            return Response(metrics.render(False), media_type=CONTENT_TYPE_LATEST)
        require_admin(service.accounts, request)
        return Response(metrics.render(True), media_type=CONTENT_TYPE_LATEST)

    return router
