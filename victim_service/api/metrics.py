"""Prometheus metrics. No label holds a key, a key's name or anything that a caller sent."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from victim_service.api.intake import Intake
from victim_service.ledger.detector_store import DetectorStore
from victim_service.service import Service

_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class Metrics:
    """Only the event loop counts, so plain numbers do, without the library's locks."""

    def __init__(self, service: Service, intake: Intake) -> None:
        self._service = service
        self._intake = intake
        self._requests: Counter[tuple[str, int]] = Counter()
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def count(self, protocol: str, status: int, seconds: float) -> None:
        self._requests[protocol, status] += 1
        self._buckets[protocol][bisect_left(_BOUNDS, seconds)] += 1
        self._seconds[protocol] += seconds

    def render(self, for_operator: bool) -> bytes:
        """Alerts are for the operator alone: a caller could watch them to tune an evasion."""
        families = [*self._traffic(), *(self._ledger() if for_operator else ())]
        return generate_latest(_Collected(families))

    def _traffic(self) -> Iterator[Metric]:
        # Workers share a port but not their counters, so each has its own series.
        worker, labels = str(os.getpid()), ["worker", "protocol"]
        requests = CounterMetricFamily(
            "mexmi_requests", "Inference requests.", labels=[*labels, "status"]
        )
        for (protocol, status), count in list(self._requests.items()):
            requests.add_metric([worker, protocol, str(status)], count)
        latency = HistogramMetricFamily("mexmi_request_seconds", "Time to answer.", labels=labels)
        for protocol, counts in list(self._buckets.items()):
            buckets = list(zip([*map(str, _BOUNDS), "+Inf"], accumulate(counts), strict=True))
            latency.add_metric([worker, protocol], buckets, self._seconds[protocol])
        queue = GaugeMetricFamily("mexmi_queued_requests", "Requests in hand.", labels=["worker"])
        queue.add_metric([worker], self._intake.requests)
        yield from (requests, latency, queue)

    def _ledger(self) -> Iterator[Metric]:
        worker, watcher = str(os.getpid()), self._service.monitor.watcher
        accounts = self._service.accounts.all()
        alerts = DetectorStore(self._service.database).alert_counts()
        yield CounterMetricFamily("mexmi_queries", "Queries logged.", sum(a.used for a in accounts))
        yield CounterMetricFamily("mexmi_alerts", "Alerts raised.", sum(alerts.values()))
        keys = GaugeMetricFamily("mexmi_keys", "API keys.", labels=["status"])
        for status, count in Counter(account.status for account in accounts).items():
            keys.add_metric([status], count)
        memory = GaugeMetricFamily("mexmi_detector_bytes", "Detector state.", labels=["worker"])
        memory.add_metric([worker], watcher.nbytes)
        read = GaugeMetricFamily(
            "mexmi_detector_queries", "Queries that the detectors have read.", labels=["worker"]
        )
        read.add_metric([worker], sum(watcher.folded.copy().values()))
        yield from (keys, memory, read)


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
