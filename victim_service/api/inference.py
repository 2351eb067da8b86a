"""The inference routes, as plain ASGI: a framework's routing would cost more than the model."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from shared.errors import InputError
from victim_service.api.intake import Intake, Ticket, decompress
from victim_service.api.metrics import Metrics
from victim_service.api.protocols.base import JSON, Reply, WireProtocol
from victim_service.api.refusals import Reason, Refusal, ledger_unavailable
from victim_service.ledger.database import LedgerError
from victim_service.process import cores
from victim_service.service import Service

IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")
_DECODERS = 8
_DECODERS_PER_KEY = 2


@dataclass(slots=True)
class Incoming:
    """A request whose key is known and whose body has arrived."""

    scope: Scope
    headers: Mapping[str, str]
    key_id: int
    body: bytes
    ticket: Ticket

    @property
    def idempotency_key(self) -> str | None:
        given = self.headers.get("idempotency-key")
        if given is not None and not IDEMPOTENCY_KEY.fullmatch(given):
            raise InputError("Idempotency-Key must be 1 to 255 printable ASCII characters.")
        return given


class Route(ABC):
    """`protocol` words the refusals."""

    def __init__(
        self, protocol: WireProtocol, service: Service, intake: Intake, metrics: Metrics
    ) -> None:
        self.protocol = protocol
        self._name = protocol.name
        self._service = service
        self._intake = intake
        self._metrics = metrics
        self._decoders = ThreadPoolExecutor(_DECODERS, "decode", cores.place, ("anywhere",))
        # One key's large uploads must leave decoders free for the others.
        self._decoding: defaultdict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_DECODERS_PER_KEY)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        try:
            reply = await self._receive(scope, receive)
        except ClientDisconnect:
            return
        except (Refusal, InputError, LedgerError) as error:
            refusal = as_refusal(error)
            body = orjson.dumps(self.protocol.error(refusal))
            reply = Reply(body, {"content-type": JSON} | refusal.headers, refusal.reason.status)
        fields = [(name.encode(), value.encode("latin-1")) for name, value in reply.headers.items()]
        fields.append((b"content-length", b"%d" % len(reply.body)))
        await send({"type": "http.response.start", "status": reply.status, "headers": fields})
        await send({"type": "http.response.body", "body": reply.body})
        self._metrics.count(self._name, reply.status, time.perf_counter() - started)

    @abstractmethod
    async def _answer(self, request: Incoming) -> Reply: ...

    async def _identify(self, scope: Scope, headers: Mapping[str, str]) -> int:
        return await self._service.authenticate(headers, scope.get("client"))

    async def _receive(self, scope: Scope, receive: Receive) -> Reply:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        seconds, if_late, key_id = self._service.settings.limits.max_seconds, Reason.UNAVAILABLE, 0
        try:
            async with asyncio.timeout(seconds):
                key_id = await self._identify(scope, headers)
                with Ticket(self._intake, key_id) as ticket:
                    if_late = Reason.TOO_SLOW
                    body = await ticket.read_body(receive, headers)
                    if_late = Reason.UNAVAILABLE
                    return await self._answer(Incoming(scope, headers, key_id, body, ticket))
        except TimeoutError:
            late = f"The request took longer than the limit of {seconds} seconds."
            raise Refusal(if_late, late) from None
        except Refusal as refusal:
            if key_id and refusal.reason is Reason.KEY_INVALID:
                self._service.forget_secret(key_id)
            raise

    async def _decoded[Decoded](
        self, request: Incoming, decode: Callable[[bytes, Mapping[str, str]], Decoded], quick: bool
    ) -> Decoded:
        """What is not `quick` is done aside. The request's body is left decompressed."""
        encoding = request.headers.get("content-encoding", "identity").lower()
        if quick and encoding == "identity":
            return decode(request.body, request.headers)

        def aside() -> Decoded:
            request.body = decompress(request.body, encoding, self._intake)
            return decode(request.body, request.headers)

        async with self._decoding[request.key_id]:
            decoded = await asyncio.get_running_loop().run_in_executor(self._decoders, aside)
        request.ticket.grow_to(len(request.body))
        return decoded


class InferenceRoute(Route):
    async def _answer(self, request: Incoming) -> Reply:
        idempotency_key, protocol = request.idempotency_key, self.protocol
        is_packed = "content-encoding" in request.headers
        is_quick = not is_packed and protocol.is_quick(request.body, request.headers)
        call = await self._decoded(request, protocol.decode, is_quick)
        request.ticket.grow_to(call.inputs.nbytes)
        return call.reply(
            await self._service.answer(request.key_id, self._name, idempotency_key, call.inputs)
        )


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    # A database's own message can name hosts and paths, so callers do not get it.
    return Refusal.of(error) if isinstance(error, InputError) else ledger_unavailable(error)
