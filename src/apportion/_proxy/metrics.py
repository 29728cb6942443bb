"""The proxy's own Prometheus metrics."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from apportion._proxy.access_log import AccessLog
from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.reply_stats import BUCKET_SECONDS, Histogram
from apportion._route.flow.controller import FlowController

_PREFIX = "apportion_route_"
_BOUNDS = (*map(floatToGoString, BUCKET_SECONDS), "+Inf")
# By the fields of ReplyStats.
_HISTOGRAMS = {
    "queue": "From a request's arrival to its pick.",
    "first_token": "From a stream's arrival to its first token.",
    "duration": "From a request's arrival to the end of its reply.",
}
_TOKENS = {
    "prompt_tokens": "As the server reports them, or else as the pick estimated.",
    "output_tokens": "As the server reports them, or else the events of a stream.",
    "cached_tokens": "Prompt tokens that the server reports as cached.",
    "expected_cached_tokens": "Prompt tokens that the pick expected to be cached.",
}


class ProxyMetrics(Collector):
    def __init__(
        self, backends: BackendSet, flow: FlowController, access_log: AccessLog | None
    ) -> None:
        self._backends, self._flow, self._access_log = backends, flow, access_log
        self.registry = CollectorRegistry()
        self.refusals = self._counter("errors", "Errors that the proxy answered.", "code")
        self.retries = self._counter("retries", "Requests sent to another endpoint.")
        self.untokenized = self._counter("untokenized", "Requests that the tokenizer failed.")
        self.reloads = self._counter("config_reloads", "Changed configs that were loaded.")
        self.config_refused = Gauge(
            f"{_PREFIX}config_refused",
            "1 while the config's file is broken.",
            registry=self.registry,
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        """Read from the backends when asked for, so that the series of one that left go with it."""
        backends = sorted(self._backends.shown().items())
        yield from _of_states(backends)
        yield from _of_counts(backends)
        yield from _of_models(backends)
        queued = GaugeMetricFamily(f"{_PREFIX}queued", "Requests that wait.", labels=["priority"])
        for priority, count in sorted(({0: 0} | dict(self._flow.depths())).items()):
            queued.add_metric([str(priority)], count)
        yield queued
        if self._access_log is not None:
            name, dropped = f"{_PREFIX}access_log_dropped", self._access_log.dropped
            yield CounterMetricFamily(name, "Lines that could not be written.", dropped)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, text, labels, registry=self.registry)


def _of_states(backends: list[tuple[str, Backend]]) -> Iterator[Metric]:
    def gauge(name: str, text: str, values: list[float | None]) -> Metric:
        family = GaugeMetricFamily(_PREFIX + name, text, labels=["endpoint"])
        for (endpoint, _), value in zip(backends, values, strict=True):
            if value is not None:
                family.add_metric([endpoint], value)
        return family

    every = [backend for _, backend in backends]
    yield gauge("endpoint_up", "1 if it gets requests.", [b.state == "up" for b in every])
    yield gauge("endpoint_draining", "1 if it left, and still replies.", [b.left for b in every])
    yield gauge("endpoint_waiting", "Its own queue.", [b.metrics.waiting for b in every])
    yield gauge("endpoint_kv_cache_usage", "0..1.", [b.metrics.kv_cache_usage for b in every])
    yield gauge("in_flight", "Requests that have not ended.", [b.in_flight for b in every])


def _of_counts(backends: list[tuple[str, Backend]]) -> Iterator[Metric]:
    for name, label, text in (
        ("replies", "status", "Replies relayed."),
        ("failures", "reason", "Attempts that failed."),
        ("kv_events", "result", "Batches of KV events, and breaks in their sequence."),
    ):
        family = CounterMetricFamily(_PREFIX + name, text, labels=["endpoint", label])
        for endpoint, backend in backends:
            for value, count in sorted(getattr(backend, name).items()):
                family.add_metric([endpoint, str(value)], count)
        yield family


def _of_models(backends: list[tuple[str, Backend]]) -> Iterator[Metric]:
    labels = ["endpoint", "model"]
    series = [
        ([endpoint, model], backend.stats[model])
        for endpoint, backend in backends
        for model in sorted(backend.stats)
    ]
    for name, text in _HISTOGRAMS.items():
        seconds = HistogramMetricFamily(f"{_PREFIX}{name}_seconds", text, labels=labels)
        for values, stats in series:
            histogram: Histogram = getattr(stats, name)
            buckets = list(zip(_BOUNDS, accumulate(histogram.counts), strict=True))
            seconds.add_metric(values, buckets, histogram.total)
        yield seconds
    for name, text in _TOKENS.items():
        tokens = CounterMetricFamily(_PREFIX + name, text, labels=labels)
        for values, stats in series:
            if (count := getattr(stats, name)) is not None:
                tokens.add_metric(values, count)
        yield tokens
