"""A gateway's routes: the service's own inference path, and those that pass through."""

import logging
from collections.abc import Mapping
from contextlib import suppress

from starlette.types import Scope

from shared.client.connection import protocol_of
from shared.client.v2_metadata import v2_model_path
from shared.errors import InputError, MexmiError
from shared.models.runtimes.upstream import scores_of
from shared.protocols.answers import Floats
from shared.protocols.relay import UNREADABLE, Question, ReadReply, relay_for
from victim_service.api.inference import Incoming, Route
from victim_service.api.intake import Intake
from victim_service.api.metrics import Metrics
from victim_service.api.protocols.base import QUICK_BYTES, Reply, WireProtocol
from victim_service.api.refusals import Reason, Refusal
from victim_service.gateway.upstream import CREDENTIAL_HEADERS, UpstreamService
from victim_service.service import Service

UNIDENTIFIED = "unidentified"
"""The account of all clients without a key, while the gateway only watches."""

log = logging.getLogger(__name__)


class _Passed(Exception):
    """The service's own refusal, which goes to the client uncharged."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class GatewayRoute(Route):
    def __init__(
        self,
        protocol: WireProtocol,
        service: Service,
        intake: Intake,
        metrics: Metrics,
        upstream: UpstreamService,
    ) -> None:
        super().__init__(protocol, service, intake, metrics)
        assert service.settings.gateway is not None
        self._upstream, self._unidentified = upstream, 0
        self._name = name = protocol_of(upstream.url, service.task.wire)
        self._relay = relay_for(name, service.task)
        self._passing = set(service.settings.gateway.pass_through)
        self.path, self._metadata = upstream.url.path, set()
        if name == "v2":
            model = v2_model_path(upstream.url)
            self.path = f"{model}/infer"
            self._metadata = {model, f"{model}/ready", model.rpartition("/models/")[0]}

    def takes(self, method: str, path: str) -> bool:
        if path == self.path:
            return method == "POST"
        return path in self._passing or (method == "GET" and path in self._metadata)

    async def _identify(self, scope: Scope, headers: Mapping[str, str]) -> int:
        if not self._service.watch_only:
            return await super()._identify(scope, headers)
        with suppress(Refusal, MexmiError):
            return await super()._identify(scope, headers)
        with suppress(MexmiError):
            self._unidentified = await self._service.client_id(UNIDENTIFIED)
        return self._unidentified

    async def _answer(self, request: Incoming) -> Reply:
        if (request.scope["method"], request.scope["path"]) != ("POST", self.path):
            await self._decoded(request, lambda *_: None, quick=True)
            await self._service.check_standing(request.key_id)
            return await self._forward(request)
        return await (self._watched if self._service.watch_only else self._defended)(request)

    async def _defended(self, request: Incoming) -> Reply:
        asked, exchange = await self._question(request), []

        async def backend() -> Floats:
            if (reply := await self._forward(request)).status >= 400:
                raise _Passed(reply)
            exchange.append((reply, read := self._read(reply, asked)))
            return scores_of(read.answers, len(self._service.task.classes))

        try:
            served = await self._service.answer(
                request.key_id, self._name, request.idempotency_key, asked.inputs, backend
            )
        except _Passed as passed:
            return passed.reply
        ((reply, read),) = exchange
        body, headers = read.rewrite(served)
        return Reply(body, reply.headers | headers, reply.status)

    async def _watched(self, request: Incoming) -> Reply:
        """Whatever goes wrong with the log, the client gets what the service said."""
        await self._decoded(request, lambda *_: None, quick=True)
        request.headers = {n: v for n, v in request.headers.items() if n != "content-encoding"}
        if (reply := await self._forward(request)).status >= 300:
            return reply
        try:
            asked = await self._question(request)
            scores = scores_of(self._read(reply, asked).answers, len(self._service.task.classes))

            async def backend() -> Floats:
                return scores

            await self._service.answer(request.key_id, self._name, None, asked.inputs, backend)
        except (Refusal, MexmiError) as error:
            log.warning("a request was passed on but not logged: %s", type(error).__name__)
        return reply

    async def _question(self, request: Incoming) -> Question:
        is_quick = (
            len(request.body) <= QUICK_BYTES and not self._service.task.inputs.travels_as_file
        )
        try:
            asked = await self._decoded(request, self._relay.question, is_quick)
        except InputError:
            raise
        except UNREADABLE:
            raise InputError(f"The body is no request in the protocol {self._name}.") from None
        request.ticket.grow_to(asked.inputs.nbytes)
        return asked

    async def _forward(self, request: Incoming) -> Reply:
        scope, headers = request.scope, request.headers
        is_known = request.key_id != self._unidentified
        if is_known and not self._service.client_name(headers, scope.get("client")):
            # The key is one of ours, and a header that names the client was not to be trusted.
            clients = self._service.settings.clients
            dropped = CREDENTIAL_HEADERS | ({clients.header} if clients else set())
            headers = {name: value for name, value in headers.items() if name not in dropped}
        headers = {name: value for name, value in headers.items() if name != "idempotency-key"}
        query = scope["query_string"].decode("latin-1")
        return await self._upstream.send(
            scope["method"], scope["path"], query, headers, request.body, signed=is_known
        )

    def _read(self, reply: Reply, asked: Question) -> ReadReply:
        try:
            read = self._relay.reply(reply.body, reply.headers, asked)
        except UNREADABLE:  # The reason could quote the scores.
            raise self._upstream.failure(
                Reason.BAD_UPSTREAM, "gave a reply that cannot be read"
            ) from None
        self._upstream.succeeded()
        return read
