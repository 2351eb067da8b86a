"""A perturbation and a detector. The server imports these, so they do without torch."""

from typing import Literal

from victim_service.detectors import Alarm, BaseDetectorSettings, Evidence
from victim_service.policy import Perturbation


class Flatten(Perturbation):
    """Mixes every answer with the uniform one."""

    kind: Literal["flatten"] = "flatten"
    share: float = 0.5

    def apply(self, probabilities, seeds):
        return (1 - self.share) * probabilities + self.share / probabilities.shape[1]


class Volume(BaseDetectorSettings):
    """Alarms on a key's first query past a limit."""

    kind: Literal["volume"] = "volume"
    limit: int = 1000

    def start(self, skipped=0):
        return Counter(self.limit, skipped)

    def resume(self, snapshot):
        return self.start(int(snapshot))


class Counter:
    nbytes = 100

    def __init__(self, limit, queries):
        self.limit, self.queries = limit, queries

    def observe(self, features, raw_scores):
        before, self.queries = self.queries, self.queries + len(features)
        return [Alarm(self.limit + 1, "volume", 0)] if before <= self.limit < self.queries else []

    def evidence(self):
        left = self.limit - self.queries
        return Evidence(
            detector="volume",
            measure="Queries left",
            queries=self.queries,
            threshold=0,
            statistic=left,
            alarmed=left < 0,
            first_alarm=self.limit + 1 if left < 0 else None,
            trace=[(0, self.limit), (self.queries, left)],
        )

    def snapshot(self):
        return b"%d" % self.queries
