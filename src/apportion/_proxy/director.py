"""Assigns requests to backends, and reports each request's progress to the picker."""

import math
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.metrics import ProxyMetrics
from apportion._proxy.responses import ResponseLocations
from apportion._route.picker import Pick
from apportion._route.values import NoEndpoint, Request

RECENT_PICKS = 100
# With fewer tokens to prefill, the wait for a first token is mostly something else.
_MIN_TOKENS_FOR_RATE = 512
_RATE_SMOOTHING = 0.2


class InFlightRequest(Struct, eq=False, gc=False):
    """A request that has been assigned to a backend and has not ended."""

    backend: Backend
    pick: Pick
    made_at: float
    tokens_ahead: int  # to prefill before its first token, its own included
    prefilling: bool = True


class Director:
    """A reply that is not streamed shows no first token, so its moment is estimated.

    The estimate is the backend's backlog over the prefill rate that its streams have shown. Only
    a pick is affected, so estimates fall due just before one, and need no timers.
    """

    def __init__(self, backends: BackendSet, clock: Callable[[], float]) -> None:
        self.backends = backends
        self.clock = clock
        self.recent: deque[Pick] = deque(maxlen=RECENT_PICKS)
        self.metrics = ProxyMetrics(backends)
        self.responses = ResponseLocations()
        self._picker = backends.picker
        self._estimates: dict[InFlightRequest, float] = {}
        self._next_due = math.inf

    def assign(
        self, request: Request, streamed: bool, choices: Iterable[frozenset[str]]
    ) -> InFlightRequest | None:
        """Pick from the first set of names in which the policy finds a backend."""
        now = self._apply_due_estimates()
        for among in choices:
            try:
                pick = self._picker.pick(request, among)
            except NoEndpoint:
                continue
            self.recent.append(pick)
            backend = self.backends.by_name[pick.endpoint]
            backend.backlog_tokens += pick.uncached_tokens
            in_flight = InFlightRequest(backend, pick, now, backend.backlog_tokens)
            if not streamed:
                due = now + in_flight.tokens_ahead / backend.prefill_rate
                self._estimates[in_flight] = due
                if due < self._next_due:
                    self._next_due = due
            return in_flight
        return None

    def scores(self, request: Request) -> dict[str, float]:
        """The totals that a pick would be made from now."""
        self._apply_due_estimates()
        for among in self.backends.choices(request.model, ()):
            try:
                return self._picker.scores(request, among)
            except NoEndpoint:
                continue
        return {}

    def stream_began(self, in_flight: InFlightRequest) -> None:
        """Record a stream's first token."""
        waited = self.clock() - in_flight.made_at
        self.metrics.first_token.observe(waited)
        if in_flight.tokens_ahead >= _MIN_TOKENS_FOR_RATE and waited > 0:
            # Smoothing the logarithm keeps one unforeseen cache hit from outweighing the rest.
            ratio = in_flight.tokens_ahead / waited / in_flight.backend.prefill_rate
            in_flight.backend.prefill_rate *= ratio**_RATE_SMOOTHING
        self._first_token(in_flight)

    def release(self, in_flight: InFlightRequest) -> None:
        self._end_prefill(in_flight)
        self._picker.finish(in_flight.pick)

    def _apply_due_estimates(self) -> float:
        now = self.clock()
        if now >= self._next_due:
            for in_flight in [each for each, due in self._estimates.items() if due <= now]:
                self._first_token(in_flight)
            self._next_due = min(self._estimates.values(), default=math.inf)
        return now

    def _first_token(self, in_flight: InFlightRequest) -> None:
        self._end_prefill(in_flight)
        self._picker.first_token(in_flight.pick)

    def _end_prefill(self, in_flight: InFlightRequest) -> None:
        if in_flight.prefilling:
            in_flight.prefilling = False
            in_flight.backend.backlog_tokens -= in_flight.pick.uncached_tokens
            self._estimates.pop(in_flight, None)
