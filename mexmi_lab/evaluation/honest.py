"""Simulated honest clients: what they send, and what a defence costs them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacker_client.client.connection import Connection, Stopped
from attacker_client.client.dialects import dialect_for
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.scoring.intervals import Interval, Z, mean_of, proportion
from mexmi_lab.scoring.results import HonestCost
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers, Floats, Indices
from shared.randomness import stream
from victim_service.detectors import Evidence

BATCH = 50
TIMED = 20
"""The first client sends this many queries singly, while the server has nothing else to do."""
_BINS = 15


@dataclass(frozen=True)
class ClientSession:
    traffic: Inputs
    """All that clients draw on."""
    rows: Indices
    labels: Indices
    answers: Answers
    """Fewer than the inputs if the service stopped the client."""
    seconds: list[float]


def simulate_clients(
    url: str, keys: list[str], truth: Truth, queries: int, seed: int
) -> list[ClientSession]:
    inputs, labels = truth.honest_inputs, truth.honest_labels
    if len(labels) < min(queries, len(truth.test_labels)):
        inputs, labels = truth.test_inputs, truth.test_labels

    def client(number: int) -> ClientSession:
        rows = stream(seed, "honest client", number).permutation(len(labels))[:queries]
        sent = _send(url, keys[number], truth.record.task, inputs, rows, 0 if number else TIMED)
        return ClientSession(inputs, rows, labels[rows], *sent)

    with ThreadPoolExecutor(8) as threads:  # So that waits for a rate limit overlap.
        return [client(0), *threads.map(client, range(1, len(keys)))]


def cost_of(
    sessions: list[ClientSession], model: Bundle, evidence: list[list[Evidence]]
) -> HonestCost:
    # Clients draw on the same rows, and a row met twice is no more evidence than once.
    sent = np.concatenate([each.rows for each in sessions])
    distinct, row_of, meetings = np.unique(sent, return_inverse=True, return_counts=True)
    raw = model.probabilities(sessions[0].traffic[distinct])[row_of]
    labels = np.concatenate([each.labels for each in sessions])
    answered = np.concatenate([np.arange(len(v.labels)) < len(v.answers) for v in sessions])
    answers = Answers.join([each.answers for each in sessions])
    right = np.zeros(len(labels), bool)
    right[answered] = answers.labels[:, 0] == labels[answered]
    distances = np.abs(raw).sum(axis=1)
    distances[answered] = np.abs(answers.dense(raw.shape[1]) - raw[answered]).sum(axis=1)

    def by_row(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.bincount(row_of, values) / meetings)

    low, median, high = 1000 * np.quantile(sessions[0].seconds or [0], [0.25, 0.5, 0.75])
    return HonestCost(
        clients=len(sessions),
        flagged=sum(any(found.first_alarm for found in each) for each in evidence),
        answered=proportion(int(answered.sum()), len(answered)),
        accuracy=proportion(round(by_row(right).sum()), len(meetings)),
        accuracy_change=mean_of(by_row(right.astype(float) - (raw.argmax(axis=1) == labels))),
        calibration_error=_calibration_error(answers.scores[:, 0], right[answered], len(meetings)),
        distortion=mean_of(by_row(distances)),
        latency_ms=Interval(value=median, low=low, high=high),
        evidence=evidence[0],
    )


def _send(
    url: str, key: str, task: Task, traffic: Inputs, rows: Indices, timed: int
) -> tuple[Answers, list[float]]:
    parts, seconds, done = [], [], 0
    with Connection(url, key) as connection, suppress(Stopped):
        dialect = dialect_for(connection, task)
        while done < len(rows):
            size = 1 if done < timed else min(BATCH - done % BATCH, dialect.batch_rows(traffic))
            started = time.perf_counter()
            parts.append(dialect.ask(traffic[rows[done : done + size]], f"honest/{done}"))
            # The very first request also connects and reads the metadata.
            seconds += [time.perf_counter() - started] if 0 < done < timed else []
            done += len(parts[-1])
    return Answers.join(parts), seconds


def _calibration_error(scores: Floats, right: NDArray[np.bool_], rows: int) -> Interval:
    """The mean gap between the top score and how often it is right, over equal-width bins."""
    if len(scores) == 0:
        return Interval.around(0)
    gaps, bins = scores - right, np.minimum(scores * _BINS, _BINS - 1).astype(int)
    error = float(np.abs(np.bincount(bins, gaps)).sum() / len(gaps))
    return Interval.around(error, Z * float(gaps.std()) / np.sqrt(rows)).within(0, 1)
