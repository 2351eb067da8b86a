"""PRADA (Juuti et al. 2019): honest queries lie at normally distributed distances from each other.

This follows the authors' code, with three departures. Inputs that the key has already sent are
skipped, since their answers repeat too. Tests read the latest `WINDOW` distances.
The stored inputs are dropped every `PERIOD` queries, which bounds memory and time.
"""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import orjson
import safetensors.numpy
import xxhash
from numpy.typing import NDArray
from pydantic import Field
from scipy import stats

from shared.errors import MexmiError
from shared.files import Record
from shared.modalities import Features
from shared.protocols.answers import Floats, Indices
from victim_service.detectors.base import (
    FALSE_ALARM_RATE,
    Alarm,
    BaseDetectorSettings,
    Evidence,
    extend_trace,
    standing_since,
)
from victim_service.detectors.growing_set import GrowingSet
from victim_service.detectors.normality import shapiro_wilk

WINDOW = 5_000
"""The largest sample for which the Shapiro-Wilk coefficients were validated."""
PERIOD = 20_000
TEST_EVERY = 10
MIN_PER_CLASS = 10
MIN_DISTANCES = 100
AUTHORS_DELTA = 0.9
CALIBRATION_STREAMS = 399

_SNAPSHOT_FORMAT = 1
_SEGMENT = 512


class PradaCalibration(Record):
    filename: ClassVar[str] = "prada.json"
    describes: ClassVar[str] = "a calibrated victim"

    stream_length: int
    lowest: list[float]
    """The lowest W of each simulated honest client, ascending."""

    def delta(self, rate: float) -> float:
        """A threshold that, with 95% confidence, flags at most this share of such clients."""
        count, lowest = len(self.lowest), np.array(self.lowest)
        rank = max(int(rate * (count + 1)), 1)
        # The sample's own error is covered by going further down an exponential tail.
        rate_at_rank = stats.beta.ppf(0.95, rank, count + 1 - rank)
        tail_scale = (lowest[count // 10] - lowest[: count // 10]).mean()
        return max(float(lowest[rank - 1] - tail_scale * math.log(rate_at_rank / rate)), 0)


class Prada(BaseDetectorSettings):
    kind: Literal["prada"] = "prada"
    false_alarm_rate: float = Field(FALSE_ALARM_RATE, ge=1e-9, le=0.5)
    delta: Annotated[float, Field(ge=0, le=1)] | None = None
    """Alarm when W falls below this. Left out, it comes from the victim's calibration."""

    def calibrated(self, victim: Path) -> Self:
        if self.delta is not None or not PradaCalibration.exists(victim):
            return self
        # Half of the simulated clients are specialists, and every false alarm may be theirs.
        return self.replace(delta=PradaCalibration.read(victim).delta(self.false_alarm_rate / 2))

    def start(self, skipped: int = 0) -> PradaDetector:
        delta = AUTHORS_DELTA if self.delta is None else self.delta
        return PradaDetector(delta, _Tally(queries=skipped))

    def resume(self, snapshot: bytes) -> PradaDetector:
        detector = self.start()
        detector.restore(snapshot)
        return detector


@dataclass
class _Tally:
    """The part of the state that outlasts a period."""

    queries: int = 0
    repeats: int = 0
    abnormal: int | None = None
    statistic: float | None = None
    first_alarm: int | None = None
    trace: list[tuple[int, float]] = field(default_factory=list)


class PradaDetector:
    def __init__(self, delta: float, tally: _Tally) -> None:
        self._delta = delta
        self._tally = tally
        self._begin_period()

    def observe(self, features: Features, raw_scores: Floats) -> list[Alarm]:
        tally, classes = self._tally, raw_scores.argmax(axis=1)
        numbers = tally.queries + 1 + np.arange(len(features))
        alarms: list[Alarm] = []
        fresh: list[int] = []
        for row, vector in enumerate(np.ascontiguousarray(features)):
            if len(self._seen) == PERIOD or len(fresh) == _SEGMENT:
                alarms += self._measure(features[fresh], classes[fresh], numbers[fresh])
                fresh = []
                if len(self._seen) == PERIOD:
                    self._begin_period()
            fingerprint = xxhash.xxh3_64_intdigest(vector.data)
            if fingerprint in self._seen:
                tally.repeats += 1
            else:
                self._seen.add(fingerprint)
                fresh.append(row)
        tally.queries += len(features)
        alarms += self._measure(features[fresh], classes[fresh], numbers[fresh])
        if alarms and tally.first_alarm is None:
            tally.first_alarm = alarms[0].query
        return alarms

    def evidence(self) -> Evidence:
        counts, edges = np.histogram(self._sample(len(self._distances)), bins=40)
        return Evidence(
            detector="prada",
            queries=self._tally.queries,
            measure="Normality of distances (W)",
            counts={
                "repeats": self._tally.repeats,
                "stored": sum(stored.size for stored in self._sets.values()),
            },
            threshold=self._delta,
            statistic=self._tally.statistic,
            alarmed=self._tally.abnormal is not None,
            first_alarm=self._tally.first_alarm,
            trace=self._tally.trace,
            histogram_edges=edges.tolist(),
            histogram_counts=counts.tolist(),
        )

    @property
    def trace(self) -> list[tuple[int, float]]:
        return self._tally.trace

    @property
    def nbytes(self) -> int:
        bookkeeping = 100 * len(self._seen) + 150 * len(self._tally.trace) + 2048
        return bookkeeping + sum(stored.nbytes for stored in self._sets.values())

    def snapshot(self) -> bytes:
        header = {
            "format": _SNAPSHOT_FORMAT,
            "tally": self._tally,
            "sets": [(label, stored.moments) for label, stored in self._sets.items()],
        }
        return safetensors.numpy.save(
            {
                "header": np.frombuffer(orjson.dumps(header), np.uint8),
                "seen": np.array(sorted(self._seen), np.uint64),
                "distances": self._distances,
                "classes": self._classes,
                "usable_from": self._usable_from,
                **{f"set {label}": stored.vectors for label, stored in self._sets.items()},
            }
        )

    def _begin_period(self) -> None:
        self._seen: set[int] = set()
        self._sets: dict[int, GrowingSet] = {}
        # One entry for each fresh query of the period.
        self._distances: NDArray[np.float64] = np.empty(0)
        self._classes: Indices = np.empty(0, np.int64)
        # How many fresh queries there were once this one's class had enough distances.
        self._usable_from: Indices = np.empty(0, np.int64)

    def restore(self, snapshot: bytes) -> None:
        arrays = safetensors.numpy.load(snapshot)
        header = orjson.loads(arrays["header"].tobytes())
        if header["format"] != _SNAPSHOT_FORMAT:
            raise MexmiError("A stored PRADA snapshot comes from a newer version.")
        self._tally = _Tally(**{each.name: header["tally"][each.name] for each in fields(_Tally)})
        self._tally.trace = [(query, value) for query, value in self._tally.trace]
        self._seen = set(arrays["seen"].tolist())
        self._distances, self._classes = arrays["distances"], arrays["classes"]
        self._usable_from = arrays["usable_from"].copy()
        self._sets = {
            label: GrowingSet(arrays[f"set {label}"], moments) for label, moments in header["sets"]
        }

    def _measure(self, features: Features, classes: Indices, numbers: Indices) -> list[Alarm]:
        """Record the distances of fresh queries, then run the tests that fall among them."""
        before = len(self._distances)
        self._distances = np.concatenate([self._distances, np.empty(len(features))])
        self._classes = np.concatenate([self._classes, classes])
        self._usable_from = np.concatenate([self._usable_from, np.full(len(features), PERIOD + 1)])
        for label in set(classes.tolist()):
            if label not in self._sets:
                self._sets[label] = GrowingSet(np.empty((0, features.shape[1]), np.uint8))
            rows = np.flatnonzero(classes == label)
            self._distances[before + rows] = self._sets[label].offer(features[rows])
            measured = np.flatnonzero(self._classes == label)[1:]  # The first has no distance.
            if len(measured) >= MIN_PER_CLASS:
                self._usable_from[measured] = measured[MIN_PER_CLASS - 1] + 1

        alarms, tally = [], self._tally
        for row in range(-before % TEST_EVERY, len(features), TEST_EVERY):
            statistic = _normality(self._sample(before + row + 1))
            if statistic is None:
                continue
            query = int(numbers[row])
            extend_trace(tally.trace, query, statistic)
            tally.statistic = statistic
            tally.abnormal = standing_since(tally.abnormal, statistic < self._delta, query)
            if tally.abnormal == query:
                detail = (
                    f"The distances between its queries score {statistic:.3f} for natural spread, "
                    f"where honest clients' stay above {self._delta:.3f}. Thieves who nudge "
                    "earlier inputs look like this."
                )
                alarms.append(Alarm(query, "distances", statistic, detail))
        return alarms

    def _sample(self, count: int) -> NDArray[np.float64]:
        """The distances that a test after `count` fresh queries reads."""
        window = slice(max(count - WINDOW, 0), count)
        return self._distances[window][self._usable_from[window] <= count]


def _normality(distances: NDArray[np.float64]) -> float | None:
    """Shapiro-Wilk's W without outliers, or None while there are too few distances."""
    if len(distances) <= MIN_DISTANCES:
        return None
    if np.ptp(distances) > 0:
        deviations = distances - distances.mean()
        spread = math.sqrt(np.square(deviations).mean())
        distances = distances[np.abs(deviations) < 3 * spread]
    if len(distances) <= MIN_DISTANCES:
        return None
    # Equal distances are as far from normal as can be, though W is undefined for them.
    return shapiro_wilk(distances) if np.ptp(distances) > 0 else 0.0
