"""Prometheus metrics. No label holds a key, a key's name or anything that a caller sent."""

import secrets
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from victim_service.api.intake import Intake
from victim_service.ledger.detector_store import DetectorStore
from victim_service.service import Service

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class Metrics:
    def __init__(self, service: Service, intake: Intake) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._service = service
        self._traffic, self._private = CollectorRegistry(), CollectorRegistry()
        # Workers share a port but not their counters, so each has its own series.
        self._worker = worker = secrets.token_hex(4)
        labels = ["worker", "protocol"]
        answered, everything = (
            prometheus_client.Counter(
                "mexmi_requests", "Inference requests.", [*labels, "status"], registry=registry
            )
            for registry in (self._traffic, self._private)
        )
        latency = Histogram(
            "mexmi_request_seconds", "Time to answer.", labels, registry=None, buckets=_BUCKETS
        )
        queued = Gauge("mexmi_queued_requests", "Requests in hand.", ["worker"], registry=None)
        queued.labels(worker).set_function(lambda: intake.requests)
        for registry, metric in product((self._traffic, self._private), (latency, queued)):
            registry.register(metric)
        # Looking a series up costs more than counting in it.
        self._requests = cache(lambda protocol, status: everything.labels(worker, protocol, status))
        self._answered = cache(lambda protocol: answered.labels(worker, protocol, 200))
        self._latency = cache(lambda protocol: latency.labels(worker, protocol))

    def count(self, protocol: str, status: int, seconds: float) -> None:
        self._requests(protocol, status).inc()
        if status == 200:
            self._answered(protocol).inc()
            self._latency(protocol).observe(seconds)

    def render(self, for_operator: bool) -> bytes:
        """Refusals and alerts are the operator's: a caller could watch them to tune an evasion."""
        if for_operator:
            return generate_latest(self._private) + generate_latest(self)
        return generate_latest(self._traffic)

    def collect(self) -> Iterator[Metric]:
        """The figures that are read from the ledger at each scrape."""
        worker, watcher = self._worker, self._service.monitor.watcher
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
