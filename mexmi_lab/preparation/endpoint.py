"""The user's own running service as the victim."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from attacker_client.client.connection import Auth, Connection, Refused, protocol_of
from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import AnswersRecord, new_run_id
from attacker_client.client.query_all import query_all
from attacker_client.client.v2_metadata import ModelCard, v2_model_path
from mexmi_lab.preparation import preflight
from mexmi_lab.preparation.freshness import set_aside_if_changed
from shared.datasets.pool import Pool
from shared.environment import secret_from
from shared.errors import InputError, IoSpecError
from shared.files import content_key
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices
from shared.protocols.io_spec import Wire

OTHER_PROTOCOLS = (
    "choose another with --protocol, or describe its requests with --protocol custom and --request."
)


def api_key() -> str | None:
    return secret_from("MEXMI_API_KEY")


_auth: ContextVar[Auth | None] = ContextVar("auth", default=None)


@contextmanager
def signed_by(auth: Auth | None) -> Iterator[None]:
    """For the connections that this thread makes to the user's own service."""
    token = _auth.set(auth)
    try:
        yield
    finally:
        _auth.reset(token)


def connect(url: str, key: str | None = None) -> Connection:
    header = secret_from("MEXMI_KEY_HEADER")
    return Connection(url, key or api_key(), key_header=header, auth=_auth.get())


def model_card(url: str, wire: Wire | None) -> ModelCard | None:
    """What the service says of itself, which only V2 does."""
    with connect(url) as connection:
        if protocol_of(connection.url, wire) != "v2":
            return None
        try:
            return ModelCard.fetch(connection, v2_model_path(connection))
        except Refused as error:
            raise InputError(
                f"{error} It was asked in the protocol v2; {OTHER_PROTOCOLS}"
            ) from None


def labels_from(
    url: str, task: Task, inputs: Inputs, labels: Indices, checked: bool, cache: Path
) -> tuple[Indices, int]:
    """The service's label for each input, and how many times the service has changed.

    The first few are a preflight. They are paid for once while it answers as it did.
    """
    digest, says = Pool.of(task, inputs).digest, np.empty_like(labels)
    earlier = cache / f"{content_key(url, digest, labels)}-earlier"
    folder = cache / content_key(url, digest, labels)
    with connect(url) as connection:
        generation = set_aside_if_changed(folder, earlier, connection, task, inputs, labels)
    run_id = AnswersRecord(run_id=new_run_id(), service=None).begin(folder).run_id
    first, rest = np.split(preflight.in_checking_order(labels), [preflight.ROWS])
    with (
        connect(url) as connection,
        query_all("The referee", len(labels), task, connection, Journal(folder), run_id) as ask,
    ):
        try:
            says[first] = ask("preflight", inputs[first]).labels[:, 0]
        except IoSpecError as error:
            raise InputError(f"{str(error).removesuffix('.')} (to `mexmi init`).") from None
        if checked:
            preflight.check_labels(says[first], labels[first], task.classes)
        if len(rest):
            says[rest] = ask("rest", inputs[rest]).labels[:, 0]
    return says, generation
