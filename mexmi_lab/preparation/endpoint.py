"""The user's own running service as the victim."""

import secrets
from pathlib import Path

import numpy as np

from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import AnswersRecord, new_run_id
from attacker_client.client.query_all import query_all
from mexmi_lab.preparation import preflight
from mexmi_lab.preparation.freshness import set_aside_if_changed
from shared.client.connection import Refused, protocol_of
from shared.client.own_service import connect
from shared.client.v2_metadata import ModelCard, v2_model_path
from shared.datasets.pool import Pool
from shared.errors import InputError, IoSpecError
from shared.files import content_key
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import Bundle, BundleRecord
from shared.models.runtimes.upstream import PaidAnswers, Upstream, UpstreamRecord
from shared.protocols.answers import Answers, Indices
from shared.protocols.io_spec import Wire

OTHER_PROTOCOLS = (
    "choose another with --protocol, or describe its requests with --protocol custom and --request."
)


def model_card(url: str, wire: Wire | None) -> ModelCard | None:
    """What the service says of itself, which only V2 does."""
    with connect(url) as connection:
        if protocol_of(connection.url, wire) != "v2":
            return None
        try:
            return ModelCard.fetch(connection, v2_model_path(connection.url))
        except Refused as error:
            raise InputError(
                f"{error} It was asked in the protocol v2; {OTHER_PROTOCOLS}"
            ) from None


def answers_from(
    url: str, task: Task, inputs: Inputs, labels: Indices, checked: bool, cache: Path
) -> tuple[Answers, int]:
    """The service's answer to each input, and how many times the service has changed.

    The first few are a preflight. They are paid for once while it answers as it did.
    """
    digest = Pool.of(task, inputs).digest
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
            parts = [ask("preflight", inputs[first])]
        except IoSpecError as error:
            raise InputError(f"{str(error).removesuffix('.')} (to `mexmi init`).") from None
        if checked:
            preflight.check_labels(parts[0].labels[:, 0].astype(int), labels[first], task.classes)
        if len(rest):
            parts.append(ask("rest", inputs[rest]))
    return Answers.join(parts)[np.argsort(np.concatenate([first, rest]))], generation


def place_upstream(
    url: str, task: Task, inputs: Inputs, answers: Answers, paid_file: Path, folder: Path
) -> Bundle:
    """Write the folder from which `mexmi serve` runs a gateway to the service."""
    is_known = UpstreamRecord.exists(folder)
    salt = UpstreamRecord.read(folder).salt if is_known else secrets.token_hex(32)
    UpstreamRecord(url=url, paid_answers=paid_file.resolve(), salt=salt).write(folder)
    given = 0 if answers.are_labels_only else answers.labels.shape[1]
    if (given, len(task.classes)) == (1, 2):
        given = 2
    with (paid := PaidAnswers(paid_file, task)).lock():
        paid.add(inputs, answers)
    BundleRecord.seal(folder, task, Upstream(scores_given=given))
    return Bundle(folder)
