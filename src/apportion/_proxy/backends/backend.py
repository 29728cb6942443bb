"""All that the proxy knows about one model server."""

import ssl
from collections import Counter

from apportion._proxy.backends.endpoint_metrics import EndpointMetrics
from apportion._proxy.backends.model_cards import ModelCard
from apportion._proxy.backends.reply_stats import ReplyStats
from apportion._proxy.backends.upstream import ConnectionPool
from apportion._proxy.http.fields import ENDPOINT_HEADER
from apportion._proxy.settings import EndpointSpec
from apportion._route.values import Endpoint

FAILURES_TO_EJECT = 3
_FIRST_EJECTION = 1.0
_LONGEST_EJECTION = 16.0
HUNG_AFTER = 10.0
# A server may take any name for its model, so clients could add series without bound.
_MAX_MODELS = 100
# With fewer tokens to prefill, the wait for a first token is mostly something else.
_MIN_TOKENS_FOR_RATE = 512
_RATE_SMOOTHING = 0.2


class Health:
    """A backend is *down* while it cannot be reached, and *ejected* after it failed requests.

    Failing is quick, so a failing backend looks idle and would get most traffic. Each ejection is
    twice as long as the last, until a request succeeds.
    """

    def __init__(self) -> None:
        self.down = False
        self.suspect = False  # it did not serve its last request, whoever was at fault
        self.ejected_for = 0.0  # seconds to go
        self.since_reply = 0.0  # seconds since it sent a piece of a reply to any client
        self.unanswered_for: float | None = None  # seconds since the first unanswered scrape
        self._failures = 0
        self._next_ejection = _FIRST_EJECTION

    @property
    def state(self) -> str:
        return "down" if self.down else "ejected" if self.ejected_for > 0 else "up"

    @property
    def hung(self) -> bool:
        return min(self.unanswered_for or 0.0, self.since_reply) >= HUNG_AFTER

    def add_failures(self, count: int) -> bool:
        """Count failures that were its fault. Returns whether it is due to be ejected."""
        self.suspect = True
        self._failures += count
        return self._failures >= FAILURES_TO_EJECT and self.ejected_for <= 0

    def eject(self) -> None:
        self.ejected_for = self._next_ejection
        self._next_ejection = min(2 * self._next_ejection, _LONGEST_EJECTION)

    def clear(self) -> None:
        self.suspect = False
        self.ejected_for = 0.0
        self._failures = 0
        self._next_ejection = _FIRST_EJECTION


class Backend:
    def __init__(self, spec: EndpointSpec, tls: ssl.SSLContext) -> None:
        self.name = spec.name
        self.name_line = b"%b: %b\r\n" % (ENDPOINT_HEADER, spec.name.encode())
        self.pool = ConnectionPool(spec.address, tls)
        self.health = Health()
        self.models: dict[str, ModelCard] = {}
        self.model_names = frozenset[str]()  # ids and aliases
        self.lists_without_key = False  # so `models` may be shown to anyone
        self.replies = Counter[int]()  # relayed, by status
        self.failures = Counter[str]()  # by reason
        self.kv_events = Counter[str]()  # batches, by result
        self.stats: dict[str, ReplyStats] = {}  # by model
        self.left = False
        self.in_flight = 0
        self.backlog_tokens = 0  # uncached prompt tokens that await their first token
        self.prefill_rate = 10_000.0  # tokens a second, until it shows better
        self.has_timed_streams = False
        self.metrics = EndpointMetrics()
        self.observe(spec, EndpointMetrics())

    def __str__(self) -> str:
        """For the operator's log. Clients see only the name."""
        return f"{self.name} ({self.spec.address.url})"

    @property
    def state(self) -> str:
        return "draining" if self.left else self.health.state

    def stats_for(self, model: str) -> ReplyStats:
        if (stats := self.stats.get(model)) is None:
            name = model if len(self.stats) < _MAX_MODELS or model in self.model_names else "other"
            stats = self.stats.setdefault(name, ReplyStats())
        return stats

    def learn_prefill_rate(self, tokens: float, seconds: float) -> bool:
        """Returns whether there was enough to learn from."""
        if enough := tokens >= _MIN_TOKENS_FOR_RATE and seconds > 0:
            # Smoothing the logarithm keeps one unforeseen cache hit from outweighing the rest.
            self.prefill_rate *= (tokens / seconds / self.prefill_rate) ** _RATE_SMOOTHING
        return enough

    def observe(self, spec: EndpointSpec, metrics: EndpointMetrics) -> None:
        if not self.has_timed_streams:
            seconds = metrics.prefill_seconds - self.metrics.prefill_seconds
            self.learn_prefill_rate(metrics.prefilled - self.metrics.prefilled, seconds)
        self.spec = spec
        self.metrics = metrics
        self.endpoint = Endpoint(
            name=self.name,
            labels=spec.labels,
            waiting=metrics.waiting,
            running=metrics.running,
            kv_cache_usage=metrics.kv_cache_usage,
            cache_tokens=spec.cache_tokens or metrics.cache_tokens,
            active_models=metrics.active_models,
            waiting_models=metrics.waiting_models,
            max_active_models=metrics.max_active_models,
            namespace=spec.namespace,
            address=spec.address.authority(),
            ranks=metrics.engines,
        )

    def serves(self, model: str) -> bool:
        return not model or not self.models or model in self.model_names
