"""Trying a service out on a few rows, before a scenario rests on it."""

import httpx

from attacker_client.client.journal_record import new_run_id
from mexmi_lab.preparation import endpoint, preflight
from shared.client import own_service
from shared.client.connection import Refused, Stopped, TooLarge, protocol_of
from shared.client.dialects import dialect_for
from shared.datasets import Dataset
from shared.errors import InputError
from shared.protocols.answers import Answers
from shared.protocols.io_spec import ProtocolName, Wire

ROWS = 3


def protocol_shown_by(url: str) -> ProtocolName | None:
    with own_service.connect(url) as connection:
        address: httpx.URL = connection.url
    if address.path.endswith(":predict"):
        return "instances"
    if address.path.endswith("/invocations"):
        return "mlflow"
    return (
        "huggingface" if address.host.endswith((".huggingface.cloud", ".huggingface.co")) else None
    )


def try_out(url: str, wire: Wire, dataset: Dataset) -> list[str]:
    """What it read back, in words."""
    task, rows = (
        dataset.task.replace(wire=wire),
        preflight.in_checking_order(dataset.labels[:5000])[: 2 * ROWS : 2],
    )
    with own_service.connect(url) as connection:
        connection.is_trying_out, protocol = True, protocol_of(connection.url, wire)
        dialect, run_id = dialect_for(connection, task), new_run_id()
        try:
            parts = [dialect.ask(dataset.inputs[[row]], f"{run_id}/{row}") for row in rows]
        except (Refused, TooLarge) as error:
            raise InputError(
                f"{error} It was sent a row in the protocol {protocol}; {endpoint.OTHER_PROTOCOLS}"
            ) from None
        except Stopped as error:
            raise InputError(f"The service refused a query: {error}") from None
    answers, lines = (
        Answers.join(parts),
        [f"The service answered {len(rows)} rows, in the protocol {protocol}:"],
    )
    for row, labels, scores in zip(rows, answers.labels, answers.scores, strict=True):
        said = repr(task.classes[labels[0]]) + (
            "" if answers.are_labels_only else f" at {scores[0]:.3f}"
        )
        lines.append(f"  a row labelled {task.classes[dataset.labels[row]]!r}: {said}")
    if answers.are_labels_only:
        return [*lines, "It gave only labels. If any caller can get scores from it, test that URL."]
    shown = answers.completed(len(task.classes)).labels.shape[1]
    return [*lines, f"It gave scores for {shown} of {len(task.classes)} classes."]
