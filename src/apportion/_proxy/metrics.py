"""The proxy's own Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from apportion._proxy.backends.backend_set import BackendSet

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ProxyMetrics(Collector):
    def __init__(self, backends: BackendSet) -> None:
        self._backends = backends
        self.registry = registry = CollectorRegistry()
        self.refusals = Counter(
            "apportion_route_errors", "Errors that the proxy answered.", ["code"], registry=registry
        )
        self.retries = Counter(
            "apportion_route_retries", "Requests sent to another endpoint.", registry=registry
        )
        self.first_token = Histogram(
            "apportion_route_first_token_seconds",
            "From the pick to the first event of a stream.",
            buckets=_SECONDS,
            registry=registry,
        )
        registry.register(self)
        ProcessCollector(registry=registry)

    def collect(self) -> Iterator[Metric]:
        """Read from the backends when asked for, so that the series of one that left go with it."""
        up = GaugeMetricFamily(
            "apportion_route_endpoint_up", "1 unless it is down or ejected.", labels=["endpoint"]
        )
        in_flight = GaugeMetricFamily(
            "apportion_route_in_flight", "Requests that have not ended.", labels=["endpoint"]
        )
        replies = CounterMetricFamily(
            "apportion_route_replies", "Replies relayed.", labels=["endpoint", "status"]
        )
        failures = CounterMetricFamily(
            "apportion_route_failures", "Attempts that failed.", labels=["endpoint", "reason"]
        )
        for name, backend in sorted(self._backends.by_name.items()):
            up.add_metric([name], backend.health.state == "up")
            in_flight.add_metric([name], self._backends.picker.in_flight(name))
            for status, count in sorted(backend.replies.items()):
                replies.add_metric([name, str(status)], count)
            for reason, count in sorted(backend.failures.items()):
                failures.add_metric([name, reason], count)
        yield from (up, in_flight, replies, failures)
