"""Assembles the ASGI application."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from shared.errors import MexmiError
from shared.models.runtimes.upstream import UpstreamRecord
from victim_service.api.admin import admin_routes
from victim_service.api.inference import InferenceRoute, as_refusal
from victim_service.api.intake import Intake
from victim_service.api.metrics import Metrics
from victim_service.api.openapi import describe
from victim_service.api.protocols.base import WireProtocol
from victim_service.api.protocols.modelarts import ModelArts
from victim_service.api.protocols.v2 import V2
from victim_service.api.public import public_routes
from victim_service.api.refusals import Reason, Refusal
from victim_service.console import add_console
from victim_service.gateway.route import GatewayRoute
from victim_service.gateway.upstream import UpstreamService
from victim_service.ledger.accounts import UnknownKeyError
from victim_service.ledger.detector_store import DetectorStore
from victim_service.service import Service
from victim_service.settings import ServiceSettings
from victim_service.webhook import Webhook

MAX_ADMIN_BODY = 64 << 10
_OWN_PATHS = ("/admin", "/console/", "/metrics", "/v1/usage", "/v2/health/")
"""A gateway that only watches passes on all others."""


def create_app(settings: ServiceSettings) -> ASGIApp:
    service = Service(settings)
    intake = Intake(settings.limits)
    metrics = Metrics(service, intake)
    modelarts, v2 = ModelArts(service.task), V2(service.task)
    protocols: list[WireProtocol] = [modelarts, v2]

    def protocol_for(path: str) -> WireProtocol:
        return modelarts if path.startswith(("/v1/infers", "/v1/usage")) else v2

    upstream = gateway = None
    if settings.gateway:
        url = settings.gateway.upstream or UpstreamRecord.read(settings.victim).url
        seconds = min(settings.gateway.upstream_seconds, 0.9 * settings.limits.max_seconds)
        upstream = UpstreamService(url, seconds, passes_failures=service.watch_only)
        gateway = GatewayRoute(protocol_for(upstream.url.path), service, intake, metrics, upstream)
        protocols = []

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        webhook = Webhook.from_environment()
        async with (
            service.running(),
            upstream.connected() if upstream else nullcontext(),
            webhook.running(DetectorStore(service.database)) if webhook else nullcontext(),
        ):
            gc.freeze()  # Collections would otherwise walk every imported module, under load.
            yield

    api = FastAPIOffline(
        title="MExMI Lab victim",
        version=version("mexmi-lab"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_ADMIN_BODY,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.include_router(public_routes(service, metrics, upstream))
    api.include_router(admin_routes(service))
    add_console(api, service.accounts)
    inference: dict[str, InferenceRoute] = {}
    for protocol in protocols:
        inference |= dict.fromkeys(
            protocol.paths, InferenceRoute(protocol, service, intake, metrics)
        )
    for path, route in inference.items():
        # Never reached with POST, but other methods then get 405 rather than 404.
        api.router.add_route(path, route, methods=["POST"])  # type: ignore[arg-type]
    document = describe(api, protocols, protocol_for)
    api.openapi = lambda: document  # type: ignore[method-assign]

    async def refuse(request: Request, error: Exception) -> JSONResponse:
        refusal = _refusal_for(request, error)
        protocol = protocol_for(request.url.path)
        headers = refusal.headers
        if refusal.reason is Reason.WRONG_METHOD:
            # Starlette names only the first route's methods, though several can share a path.
            described = document["paths"].get(getattr(request.scope.get("route"), "path", None))
            methods = described or (["post"] if request.url.path in inference else ["get"])
            headers["allow"] = ", ".join(methods).upper()
        return JSONResponse(protocol.error(refusal), refusal.reason.status, headers)

    for kind in (Refusal, MexmiError, HTTPException, RequestValidationError):
        api.add_exception_handler(kind, refuse)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method", ""), scope.get("path", "")
        route: ASGIApp | None = inference.get(path) if method == "POST" else None
        if gateway and path and (gateway.takes(method, path) or is_watched(path)):
            route = gateway
        await (route or api)(scope, receive, send)

    def is_watched(path: str) -> bool:
        return service.watch_only and not path.startswith(_OWN_PATHS)

    return app


def _refusal_for(request: Request, error: Exception) -> Refusal:
    if isinstance(error, UnknownKeyError):
        return Refusal(Reason.NOT_FOUND, str(error))
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return Refusal(Reason.BAD_REQUEST, f"{'; '.join(problems)}.")
    if isinstance(error, HTTPException):
        return {
            404: Refusal(Reason.NOT_FOUND, "No such route or model; /docs lists them."),
            405: Refusal(Reason.WRONG_METHOD, f"This route does not take {request.method}."),
            413: Refusal(
                Reason.TOO_LARGE, f"The body is over the limit of {MAX_ADMIN_BODY} bytes."
            ),
        }.get(error.status_code, Refusal(Reason.BAD_REQUEST, f"{error.detail}."))
    return as_refusal(error)
