"""The inference routes, as plain ASGI: a framework's routing would cost more than the model."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from shared.errors import InputError
from victim_service.api.intake import Intake, Ticket, decompress
from victim_service.api.metrics import Metrics
from victim_service.api.protocols.base import JSON, Call, Reply, WireProtocol
from victim_service.api.refusals import Reason, Refusal, ledger_unavailable
from victim_service.ledger.database import LedgerError
from victim_service.process import cores
from victim_service.service import Service

IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")
_DECODERS = 8
_DECODERS_PER_KEY = 2


class InferenceRoute:
    def __init__(
        self, protocol: WireProtocol, service: Service, intake: Intake, metrics: Metrics
    ) -> None:
        self.protocol = protocol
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
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            status, reply = 200, await self._answer(headers, receive)
        except ClientDisconnect:
            return
        except (Refusal, InputError, LedgerError) as error:
            refusal = as_refusal(error)
            body = orjson.dumps(self.protocol.error(refusal))
            status, reply = (
                refusal.reason.status,
                Reply(body, {"content-type": JSON} | refusal.headers),
            )
        fields = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
        fields.append((b"content-length", b"%d" % len(reply.body)))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": reply.body})
        self._metrics.count(self.protocol.name, status, time.perf_counter() - started)

    async def _answer(self, headers: Mapping[str, str], receive: Receive) -> Reply:
        idempotency_key = headers.get("idempotency-key")
        seconds, if_late = self._service.settings.limits.max_seconds, Reason.UNAVAILABLE
        try:
            async with asyncio.timeout(seconds):
                key_id = await self._service.authenticate(headers)
                if idempotency_key is not None and not IDEMPOTENCY_KEY.fullmatch(idempotency_key):
                    raise InputError("Idempotency-Key must be 1 to 255 printable ASCII characters.")
                with Ticket(self._intake, key_id) as ticket:
                    if_late = Reason.TOO_SLOW
                    body = await ticket.read_body(receive, headers)
                    if_late = Reason.UNAVAILABLE
                    if "content-encoding" not in headers and self.protocol.is_quick(body):
                        call = self.protocol.decode(body, headers)
                    else:
                        call = await self._decode_aside(key_id, body, headers, ticket)
                    name = self.protocol.name
                    return call.reply(
                        await self._service.answer(key_id, name, idempotency_key, call.inputs)
                    )
        except TimeoutError:
            late = f"The request took longer than the limit of {seconds} seconds."
            raise Refusal(if_late, late) from None

    async def _decode_aside(
        self, key_id: int, body: bytes, headers: Mapping[str, str], ticket: Ticket
    ) -> Call:
        async with self._decoding[key_id]:
            call, size = await asyncio.get_running_loop().run_in_executor(
                self._decoders, self._decode, body, headers
            )
        ticket.grow_to(max(size, call.inputs.nbytes))
        return call

    def _decode(self, body: bytes, headers: Mapping[str, str]) -> tuple[Call, int]:
        encoding = headers.get("content-encoding", "identity").lower()
        content = decompress(body, encoding, self._intake)
        return self.protocol.decode(content, headers), len(content)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    # A database's own message can name hosts and paths, so callers do not get it.
    return Refusal.of(error) if isinstance(error, InputError) else ledger_unavailable(error)
