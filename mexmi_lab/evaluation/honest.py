"""Simulated honest clients: what they send, and what a defence costs them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mexmi_lab.preparation.folders import TRUTH, VICTIM
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.scenario.schema import Honest
from mexmi_lab.scoring.intervals import Interval, Z, mean_of, proportion
from mexmi_lab.scoring.log_review import evidence_of
from mexmi_lab.scoring.results import HonestCost, HonestReplay
from shared.client.connection import Stopped, own_server
from shared.client.dialects import dialect_for
from shared.files import content_key, read_array, write_array
from shared.learning.hardware import describe
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers, Floats, Indices
from shared.randomness import stream
from victim_service.detectors import Evidence
from victim_service.detectors.specialists import specialists
from victim_service.settings import Detection

BATCH = 50
TIMED = 20
"""The first client sends this many queries singly, while the server has nothing else to do."""
TRAFFIC_ROWS = 4000
_BINS = 15


@dataclass(frozen=True)
class Traffic:
    """The labelled rows that clients draw on, with the undefended model's scores."""

    task: Task
    inputs: Inputs
    labels: Indices
    raw_scores: Floats

    @classmethod
    def of(cls, prepared: Path, queries: int) -> Self:
        """The scores are kept in the prepared folder, for all defences to share."""
        truth = Truth.read(prepared / TRUTH)
        inputs, labels = truth.honest_inputs, truth.honest_labels
        if len(labels) < min(queries, len(truth.test_labels)):
            inputs, labels = truth.test_inputs, truth.test_labels
        rows = slice(max(TRAFFIC_ROWS, queries))
        inputs, labels, task = inputs[rows], labels[rows], truth.record.task
        file = prepared / "cache" / f"{content_key(task.inputs.fingerprints(inputs))}.npy"
        if not file.exists():
            model = Bundle(prepared / VICTIM, describe().threads)
            write_array(file, model.probabilities(inputs))
        return cls(task, inputs, labels, read_array(file))

    def rows_of(self, client: int, queries: int) -> Indices:
        return stream(0, "honest client", client).permutation(len(self.labels))[:queries]


@dataclass(frozen=True)
class ClientSession:
    rows: Indices
    answers: Answers
    """Fewer than the rows if the service stopped the client."""
    seconds: list[float]


def cost_under(deployment: LocalDeployment, traffic: Traffic, clients: Honest) -> HonestCost:
    ids, keys = zip(*(deployment.new_key() for _ in range(clients.clients)), strict=True)
    with deployment.served() as url, ThreadPoolExecutor(8) as threads:

        def client(number: int) -> ClientSession:
            rows = traffic.rows_of(number, clients.queries)
            return _send(url, keys[number], traffic, rows, 0 if number else TIMED)

        # The others run together, so that their waits for a rate limit overlap.
        sessions = [client(0), *threads.map(client, range(1, len(keys)))]
    return _cost_of(sessions, traffic, [evidence_of(deployment.database, key) for key in ids])


def _cost_of(
    sessions: list[ClientSession], traffic: Traffic, evidence: list[list[Evidence]]
) -> HonestCost:
    # Clients draw on the same rows, and a row met twice is no more evidence than once.
    sent = np.concatenate([each.rows for each in sessions])
    _, row_of, meetings = np.unique(sent, return_inverse=True, return_counts=True)
    raw = traffic.raw_scores[sent]
    labels = traffic.labels[sent]
    answered = np.concatenate([np.arange(len(v.rows)) < len(v.answers) for v in sessions])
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


def _send(url: str, key: str, traffic: Traffic, rows: Indices, timed: int) -> ClientSession:
    parts, seconds, done = [], [], 0
    with own_server(url, key) as connection, suppress(Stopped):
        dialect = dialect_for(connection, traffic.task)
        while done < len(rows):
            size = (
                1 if done < timed else min(BATCH - done % BATCH, dialect.batch_rows(traffic.inputs))
            )
            started = time.perf_counter()
            parts.append(dialect.ask(traffic.inputs[rows[done : done + size]], f"honest/{done}"))
            # The very first request also connects and reads the metadata.
            seconds += [time.perf_counter() - started] if 0 < done < timed else []
            done += len(parts[-1])
    return ClientSession(rows, Answers.join(parts), seconds)


def _calibration_error(scores: Floats, right: NDArray[np.bool_], rows: int) -> Interval:
    """The mean gap between the top score and how often it is right, over equal-width bins."""
    if len(scores) == 0:
        return Interval.around(0)
    gaps, bins = scores - right, np.minimum(scores * _BINS, _BINS - 1).astype(int)
    error = float(np.abs(np.bincount(bins, gaps)).sum() / len(gaps))
    return Interval.around(error, Z * float(gaps.std()) / np.sqrt(rows)).within(0, 1)


def replay(traffic: Traffic, detection: Detection, queries: int, clients: int) -> HonestReplay:
    features, is_flagged, key_odds = traffic.task.inputs.features(traffic.inputs), [], []
    for client in range(clients):
        rows, found = traffic.rows_of(client, queries), []
        # A server's keys are of all ages, and young ones are the likeliest to look odd.
        age = int(len(rows) ** stream(0, "honest age", client).random())
        for detector in (each.start() for each in detection.detectors):
            detector.observe(features[rows[:age]], traffic.raw_scores[rows[:age]])
            odds = detector.evidence().log_odds
            if len(rest := rows[age:]):
                detector.observe(features[rest], traffic.raw_scores[rest])
            found.append((detector.evidence().first_alarm, odds))
        is_flagged.append(any(first_alarm for first_alarm, _ in found))
        key_odds += [odds for _, odds in found if odds is not None][-1:]
    specialised = [
        any(
            each.start().observe(features[rows], traffic.raw_scores[rows])
            for each in detection.detectors
        )
        for rows in _specialised_clients(traffic, queries, clients // 4)
    ]
    return HonestReplay(is_flagged=is_flagged, key_odds=key_odds, specialised=specialised)


def _specialised_clients(traffic: Traffic, queries: int, clients: int) -> list[Indices]:
    """Each keeps to one true class, one cluster or some columns' values."""
    rng = stream(0, "specialised clients")
    groups = specialists(traffic.task.inputs, traffic.inputs, traffic.labels, rng)
    order = rng.permutation(len(groups)).tolist()
    return [rng.permutation(groups[at])[:queries] for at in islice(cycle(order), clients)]
