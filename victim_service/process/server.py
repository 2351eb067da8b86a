"""Check everything that can fail, then listen and run uvicorn."""

import multiprocessing
import os
import signal
import socket
import threading
from functools import partial

import numpy as np
import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from shared.client.connection import parse_url
from shared.errors import InputError, MexmiError
from shared.models.bundle import Bundle
from shared.models.runtimes import Upstream
from victim_service.api.app import create_app
from victim_service.api.http import IDLE_SECONDS, BoundedHead, most_connections
from victim_service.gateway import abilities
from victim_service.ledger.database import Database
from victim_service.ledger.served import claim_for
from victim_service.marks import note_policy
from victim_service.process import cores
from victim_service.process.logs import LOG_CONFIG
from victim_service.settings import LastServed, ServiceSettings

DRAIN_SECONDS = 20


def preflight(settings: ServiceSettings) -> ServiceSettings:
    """Prove that the model answers and that the ledger is its own. Return calibrated settings."""
    model = Bundle(settings.victim)
    model.task.as_served(settings.publish)
    abilities.check(settings, model.record)
    if not isinstance(model.record.runtime, Upstream):
        try:
            model.probabilities(model.task.inputs.noise(1, np.random.default_rng(0)))
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"The model in {settings.victim} cannot run: {error}") from None
    if settings.gateway and settings.gateway.upstream:
        parse_url(settings.gateway.upstream)
    detection = settings.detection.calibrated(settings.victim)
    policy = settings.policy.calibrated(settings.victim)
    with Database.open(settings.database) as database:
        claim_for(database, model.record, settings.victim)
        secrets = note_policy(database, settings.mark_secrets, policy)
        LastServed(policy=policy, detection=detection).store(database)
    return settings.replace(detection=detection, policy=policy, mark_secrets=secrets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InputError(f"Cannot listen on {host} port {port}: {cause.lower()}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stop_with_parent() -> None:
    """Even if that is killed outright."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()


def _app_for_one_of(workers: int, settings: ServiceSettings) -> ASGIApp:
    if workers > 1:
        cores.leave_to_scheduler()
        stop_with_parent()
    most_connections()
    return create_app(settings)


def run(settings: ServiceSettings, listener: socket.socket, workers: int = 1) -> None:
    """Serve until SIGINT or SIGTERM, then answer what is in hand and save the detectors."""
    config = uvicorn.Config(
        partial(_app_for_one_of, workers, settings),
        factory=True,
        workers=workers,
        loop="uvloop",
        http=BoundedHead,
        ws="none",
        lifespan="on",
        log_config=LOG_CONFIG,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_worker_healthcheck=60,  # On a busy machine, its imports outlast the default of 5.
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    if workers > 1:
        Multiprocess(config, sockets=[listener]).run()
        return
    server = uvicorn.Server(config)
    server.run([listener])
    if not server.started:
        raise MexmiError("The server did not start; its log says why.")
