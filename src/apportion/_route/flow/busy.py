"""When our default policy takes an endpoint to be busy, and holds requests back from it."""

import math

from msgspec import Struct

from apportion._route.pool import EndpointPool, EndpointState, known

# An endpoint always gets this many tokens to prefill, so that it has a full batch at each step.
LEAST_BACKLOG = 2048
# A fast one gets what it prefills in this time, which covers the way there and back.
_BACKLOG_SECONDS = 0.25
_RATE_SECONDS = 1.0  # over which its speed is measured
# How long a request is held for an endpoint without metrics, and for one that shows no queue.
PATIENCE_SECONDS = 5.0
_PATIENCE_WITHOUT_QUEUE = 0.5


class _Speed(Struct):
    since: float
    prefilled: float  # the pool's count at that time
    tokens_per_second: float = 0.0


class BusyEndpoints:
    def __init__(self, pool: EndpointPool) -> None:
        self._pool = pool
        self._speeds: dict[int, _Speed] = {}

    def is_busy(self, state: EndpointState, now: float) -> bool:
        """Whether each of its engines has enough to prefill."""
        pool, slot, ranks = self._pool, state.slot, state.endpoint.ranks
        backlog = pool.backlog[slot]
        if backlog < LEAST_BACKLOG * ranks or self._prefilling(slot) < ranks:
            return False
        return backlog >= self._speed(slot, now) * _BACKLOG_SECONDS

    def is_worth_trying(self, state: EndpointState, waited: float) -> bool:
        """Whether a request that has waited so long goes to the endpoint although it is busy.

        It may prefill many at once, or faster than the caller estimates. Between two scrapes that
        show no queue, the requests that it prefills may double.
        """
        waiting = known(state.endpoint.waiting)
        if math.isnan(waiting):
            return waited >= PATIENCE_SECONDS
        has_room = waiting <= 0 and self._prefilling(state.slot) < 2 * state.prefilling
        return has_room and waited >= _PATIENCE_WITHOUT_QUEUE

    def _prefilling(self, slot: int) -> float:
        return self._pool.in_flight[slot] - self._pool.decoding[slot]

    def _speed(self, slot: int, now: float) -> float:
        prefilled = self._pool.prefilled[slot]
        speed = self._speeds.get(slot)
        if speed is None:
            speed = self._speeds[slot] = _Speed(now, prefilled)
        lately = (prefilled - speed.prefilled) / max(now - speed.since, _RATE_SECONDS)
        if now - speed.since >= _RATE_SECONDS:
            self._speeds[slot] = speed = _Speed(now, prefilled, lately)
        return max(lately, speed.tokens_per_second)
