"""The log's queries as the console shows them, newest first and a page at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from shared.modalities.base import Preview
from victim_service.detectors import DetectorSettings
from victim_service.detectors.betting import BettingDetector
from victim_service.ledger.history import History, served_answers
from victim_service.ledger.schema import requests


class LoggedQuery(BaseModel):
    key_id: int
    query: int
    answered_at: float
    protocol: str
    label: str
    score: float
    preview: Preview | None
    """None once the input has been pruned."""
    suspect: list[str]
    """What the detectors hold against it."""
    cursor: str
    """As `before`, it gives the queries older than this one."""


def newest_queries(
    history: History,
    detectors: Sequence[DetectorSettings],
    key_id: int | None,
    limit: int,
    before: str | None,
    until_query: int | None,
) -> Iterator[LoggedQuery]:
    spec, only_if = history.task.inputs, []
    betting = [d for d in (each.start() for each in detectors) if isinstance(d, BettingDetector)]
    last_request, first_left_out = map(int, before.split(".")) if before else (None, 0)
    if last_request is not None:
        only_if.append(requests.c.id <= last_request)
    if until_query:
        only_if.append(requests.c.query_offset < until_query)
    for request in history.latest(key_id, limit, *only_if):
        answers = served_answers(request)
        inputs = None if request.inputs is None else spec.unpack(request.inputs)
        raw_scores = np.frombuffer(request.raw_scores, np.float32).reshape(len(answers), -1)
        end = first_left_out if request.id == last_request else len(answers)
        end = min(end, len(answers), (until_query or 2**62) - request.query_offset)
        for row in reversed(range(end)):
            own, suspect = slice(row, row + 1), []
            if inputs is not None:
                seen = spec.features(inputs[own]), raw_scores[own]
                suspect = [each.reason for each in betting if each.suspect(*seen)[0]]
            yield LoggedQuery(
                key_id=request.key_id,
                query=request.query_offset + row + 1,
                answered_at=request.answered_at,
                protocol=request.protocol,
                label=history.task.classes[answers.labels[row, 0]],
                score=float(str(answers.scores[row, 0])),  # As served, not widened to 64 bits.
                preview=None if inputs is None else spec.preview(inputs[row]),
                suspect=suspect,
                cursor=f"{request.id}.{row}",
            )
