"""Assigns requests to backends, now or from the queue, and reports their progress to the picker."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from apportion._proxy.access_log import AccessLog
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.http.answers import Refusal
from apportion._proxy.metrics import ProxyMetrics
from apportion._proxy.records import Attempt, RequestRecord
from apportion._proxy.responses import ResponseLocations
from apportion._proxy.settings import ProxySettings
from apportion._proxy.tokenizer import Tokenizer
from apportion._route.flow.band import QueuedRequest
from apportion._route.flow.controller import FlowController
from apportion._route.picker import Pick
from apportion._route.values import NoEndpoint, Rejected, Request

_MAX_CANDIDATES_KEPT = 200_000


def no_endpoint() -> Refusal:
    message = "No endpoint can take the request."
    return Refusal(503, "no_endpoint", message, b"retry-after: 1\r\n")


def _shed(rejected: Rejected) -> Refusal:
    lines = b"retry-after: 1\r\nx-llm-d-request-dropped-reason: %b\r\n" % rejected.reason.encode()
    code = "no_endpoint" if rejected.status == 503 else rejected.reason.replace("-", "_")
    return Refusal(rejected.status, code, f"The request was shed: {rejected}.", lines)


class Requester(Protocol):
    """A request, as the director sees it."""

    request: Request
    record: RequestRecord
    streamed: bool

    def choices(self) -> Sequence[frozenset[str]]:
        """Sets of backends' names to pick from, best first."""

    def dequeued(self, outcome: Attempt | Refusal) -> None: ...


class Director:
    """A reply that is not streamed shows no first token, so its moment is estimated.

    The estimate is the backend's backlog over the prefill rate that its streams, or else its
    metrics, have shown. Estimates fall due just before a pick, so a timer runs only for a queue.
    """

    def __init__(
        self, backends: BackendSet, settings: ProxySettings, access_log: AccessLog | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.clock = self._loop.time
        self.backends = backends
        self.access_log = access_log
        self.recent: deque[RequestRecord] = deque(maxlen=settings.recent_requests)
        self.flow = FlowController(backends.picker, _eligible)
        self.metrics = ProxyMetrics(backends, self.flow, access_log)
        self.responses = ResponseLocations()
        self.priorities: Mapping[str, int] = settings.objectives
        self.tokenizer: Tokenizer | None = None
        self.reads_bodies = True
        self.allows_peers = settings.allow_peer_fields
        self.counts_service = False  # whether the config has a use for `flow.served`
        self._picker = backends.picker
        self._estimates: dict[Attempt, float] = {}
        self._next_due = math.inf
        self._timer: asyncio.Handle | None = None
        self._timer_due = math.inf
        backends.on_change = self.dispatch_soon

    @property
    def epoch(self) -> float:
        """The Unix time at which `clock` read 0."""
        return time.time() - self.clock()

    def submit(self, requester: Requester) -> Attempt | QueuedRequest | None:
        """Returns None if no backend can take it. Raises Refusal if it is shed."""
        now, choices = self.clock(), requester.choices()
        if now >= self._next_due:
            self._apply_due_estimates()
        unserved = not any(choices)  # then it may wait for a backend to come
        if unserved and self.backends.is_unknown_model(requester.request.model):
            return None
        for among in (frozenset[str](),) if unserved else filter(None, choices):
            try:
                outcome = self.flow.submit(requester.request, among, now, requester)
            except NoEndpoint:
                continue
            except Rejected as rejected:
                raise _shed(rejected) from None
            if isinstance(outcome, Pick):
                return self._attempt(requester, outcome, now)
            self.dispatch_soon()
            return outcome
        return None

    def reassign(self, requester: Requester, choices: Iterable[frozenset[str]]) -> Attempt | None:
        """Pick for a request that a backend failed. It has had its turn, and does not queue."""
        now = self._apply_due_estimates()
        for among in choices:
            try:
                return self._attempt(requester, self._picker.pick(requester.request, among), now)
            except NoEndpoint:
                continue
        return None

    def scores(self, request: Request) -> dict[str, float]:
        """The totals that a pick would be made from now."""
        self._apply_due_estimates()
        for among in self.backends.eligible(request.model):
            try:
                return self._picker.scores(request, among)
            except NoEndpoint:
                continue
        return {}

    def stream_began(self, record: RequestRecord, attempt: Attempt) -> None:
        """Record a stream's first token."""
        record.first_token_at = now = self.clock()
        backend, waited = attempt.backend, now - attempt.made_at
        backend.stats_for(record.model).first_token.observe(now - record.arrived_at)
        backend.has_timed_streams |= backend.learn_prefill_rate(attempt.tokens_ahead, waited)
        self._first_token(attempt)
        self.dispatch_soon()

    def release(self, attempt: Attempt) -> None:
        """The attempt is over. Call it once."""
        backend = attempt.backend
        backend.in_flight -= 1
        backend.backlog_tokens -= attempt.backlog_tokens
        self._estimates.pop(attempt, None)
        self._picker.finish(attempt.pick)
        if self.flow.queued:
            self.dispatch_soon()

    def trim_recent(self) -> None:
        """A decision has each candidate's figures, so fewer are kept of a large pool."""
        for _ in range(
            len(self.recent) - _MAX_CANDIDATES_KEPT // (len(self.backends.by_name) or 1)
        ):
            self.recent.popleft()

    def dispatch_soon(self) -> None:
        """Something happened that may let queued requests go. They go once the caller is done."""
        if self.flow.queued:
            self._dispatch_at(-math.inf)

    def _attempt(self, requester: Requester, pick: Pick, now: float) -> Attempt:
        backend, tokens = self.backends.by_name[pick.endpoint], pick.uncached_tokens
        backend.in_flight += 1
        backend.backlog_tokens = ahead = backend.backlog_tokens + tokens
        attempt = Attempt(backend, pick, now, ahead, tokens)
        requester.record.attempts += (attempt,)
        if not requester.streamed:
            due = self._estimates[attempt] = now + ahead / backend.prefill_rate
            if due < self._next_due:
                self._next_due = due
        return attempt

    def _dispatch_at(self, due: float) -> None:
        if due < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            # The loop counts whole milliseconds, and a timer that fires early would spin.
            wait = max(due - self.clock(), 0.001) if due > -math.inf else 0.0
            self._timer, self._timer_due = self._loop.call_later(wait, self._dispatch), due

    def _dispatch(self) -> None:
        self._timer, self._timer_due = None, math.inf
        now = self._apply_due_estimates()
        for queued in self.flow.dispatch(now):
            requester: Requester = queued.owner
            if queued.pick is not None:
                requester.dequeued(self._attempt(requester, queued.pick, now))
            elif isinstance(queued.error, Rejected):
                requester.dequeued(_shed(queued.error))
            else:
                requester.dequeued(no_endpoint())
        if self.flow.queued:
            self._dispatch_at(min(self.flow.next_due, self._next_due))

    def _apply_due_estimates(self) -> float:
        now = self.clock()
        if now >= self._next_due:
            for attempt in [each for each, due in self._estimates.items() if due <= now]:
                self._first_token(attempt)
            self._next_due = min(self._estimates.values(), default=math.inf)
        return now

    def _first_token(self, attempt: Attempt) -> None:
        attempt.backend.backlog_tokens -= attempt.backlog_tokens
        attempt.backlog_tokens = 0
        self._estimates.pop(attempt, None)
        self._picker.first_token(attempt.pick)


def _eligible(queued: QueuedRequest) -> frozenset[str]:
    requester: Requester = queued.owner
    return next(filter(None, requester.choices()), frozenset())
