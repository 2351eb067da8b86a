"""The user's own running service as the victim."""

import secrets
from pathlib import Path

import numpy as np

from attacker_client.audit.targets import AnswersRecord
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.client.query_all import query_all
from attacker_client.client.v2_metadata import ModelCard, v2_model_path
from mexmi_lab.cli.environment import secret_from
from mexmi_lab.preparation import preflight
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import content_key
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices


def api_key() -> str | None:
    return secret_from("MEXMI_API_KEY")


def connect(url: str, key: str | None = None) -> Connection:
    return Connection(url, key or api_key(), key_header=secret_from("MEXMI_KEY_HEADER"))


def published_task(url: str) -> Task | None:
    """The classes and input spec, if the service is one of ours and so states them."""
    with connect(url) as connection:
        path = v2_model_path(connection)
        return ModelCard.fetch(connection, path).task if path else None


def labels_from(
    url: str, task: Task, inputs: Inputs, labels: Indices, checked: bool, cache: Path
) -> Indices:
    """The service's label for each input, paid for once. The first few are a preflight."""
    digest, says = Pool.of(task, inputs).digest, np.empty_like(labels)
    folder = cache / content_key(url, digest, labels)
    if not AnswersRecord.exists(folder):
        AnswersRecord(run_id=secrets.token_hex(8), brief=digest, service=None).write(folder)
    first, rest = np.split(preflight.in_checking_order(labels), [preflight.ROWS])
    run_id = AnswersRecord.read(folder).run_id
    with (
        connect(url) as connection,
        query_all("The referee", len(labels), task, connection, Journal(folder), run_id) as ask,
    ):
        try:
            says[first] = ask("preflight", inputs[first]).labels[:, 0]
        except InputError as error:
            where = " (to `mexmi init`)." if " --" in str(error) else "."
            raise InputError(str(error).removesuffix(".") + where) from None
        if checked:
            preflight.check_labels(says[first], labels[first], task.classes)
        if len(rest):
            says[rest] = ask("rest", inputs[rest]).labels[:, 0]
    return says
