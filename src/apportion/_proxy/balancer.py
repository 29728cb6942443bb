"""Picks backends, and tells the picker how each request gets on."""

import math
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from apportion._proxy.backend import Backend
from apportion._proxy.responses import ResponseLocations
from apportion._proxy.roster import Roster
from apportion._route.picker import Pick
from apportion._route.values import NoEndpoint, Request

RECENT_PICKS = 100
# With fewer tokens to prefill, the wait for a first token is mostly something else.
_TELLING_TOKENS = 512
_RATE_SMOOTHING = 0.2


class Claim(Struct, eq=False, gc=False):
    """One request's hold on one backend."""

    backend: Backend
    pick: Pick
    made_at: float
    tokens_ahead: int  # to prefill before its first token, its own included
    prefilling: bool = True


class Balancer:
    """A reply that is not streamed shows no first token, so its moment is estimated.

    The estimate is the backend's backlog over the prefill rate that its streams have shown. Only
    a pick is affected, so estimates fall due just before one, and need no timers.
    """

    def __init__(self, roster: Roster, clock: Callable[[], float]) -> None:
        self.roster = roster
        self.clock = clock
        self.recent: deque[Pick] = deque(maxlen=RECENT_PICKS)
        self.responses = ResponseLocations()
        self._picker = roster.picker
        self._estimates: dict[Claim, float] = {}
        self._next_due = math.inf

    def claim(
        self, request: Request, streamed: bool, choices: Iterable[frozenset[str]]
    ) -> Claim | None:
        """Pick from the first set of names in which the policy finds a backend."""
        now = self._catch_up()
        for among in choices:
            try:
                pick = self._picker.pick(request, among)
            except NoEndpoint:
                continue
            self.recent.append(pick)
            backend = self.roster.backends[pick.endpoint]
            backend.backlog_tokens += pick.uncached_tokens
            claim = Claim(backend, pick, now, backend.backlog_tokens)
            if not streamed:
                due = self._estimates[claim] = now + claim.tokens_ahead / backend.prefill_rate
                if due < self._next_due:
                    self._next_due = due
            return claim
        return None

    def scores(self, request: Request) -> dict[str, float]:
        """The totals that a pick would be made from now."""
        self._catch_up()
        for among in self.roster.choices(request.model, ()):
            try:
                return self._picker.scores(request, among)
            except NoEndpoint:
                continue
        return {}

    def stream_began(self, claim: Claim) -> float:
        """A first token really came. Returns the seconds that it took."""
        waited = self.clock() - claim.made_at
        if claim.tokens_ahead >= _TELLING_TOKENS and waited > 0:
            # Smoothing the logarithm keeps one unforeseen cache hit from swamping the rest.
            ratio = claim.tokens_ahead / waited / claim.backend.prefill_rate
            claim.backend.prefill_rate *= ratio**_RATE_SMOOTHING
        self._first_token(claim)
        return waited

    def release(self, claim: Claim) -> None:
        self._end_prefill(claim)
        self._picker.finish(claim.pick)

    def _catch_up(self) -> float:
        now = self.clock()
        if now >= self._next_due:
            for claim in [claim for claim, due in self._estimates.items() if due <= now]:
                self._first_token(claim)
            self._next_due = min(self._estimates.values(), default=math.inf)
        return now

    def _first_token(self, claim: Claim) -> None:
        self._end_prefill(claim)
        self._picker.first_token(claim.pick)

    def _end_prefill(self, claim: Claim) -> None:
        if claim.prefilling:
            claim.prefilling = False
            claim.backend.backlog_tokens -= claim.pick.uncached_tokens
            self._estimates.pop(claim, None)
