"""`FlowController`: admits, holds and sheds requests ahead of a picker."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from apportion._route.flow.band import Among, Band, QueuedRequest
from apportion._route.flow.busy import LEAST_BACKLOG, PATIENCE_SECONDS, BusyEndpoints
from apportion._route.picker import Picker
from apportion._route.plugins.filters import DecodeRole, PrefillRole
from apportion._route.plugins.queueing import Place, ProgramAwareFairness
from apportion._route.plugins.saturation import AdmitterPlugin
from apportion._route.pool import EndpointSet
from apportion._route.schedulers import Pick
from apportion._route.values import BYTES_PER_TOKEN, NoEndpoint, Rejected, Request, prompt_bytes

# How many requests that would rather wait for a busy endpoint are looked past.
_MAX_PASSED = 32
# While a usage limit holds a band back below full saturation, its answer may change by the turn.
_TURN_SECONDS = 0.005


def _stages(subset: EndpointSet) -> list[EndpointSet]:
    """The endpoints that prefill and those that decode, or all if there are neither."""
    stages = [
        subset.where(np.array([role.accepts(each.labels) for each in subset.endpoints]))
        for role in (PrefillRole(), DecodeRole())
    ]
    return [stage for stage in stages if stage] or [subset]


class FlowController:
    """Time is passed in, and never goes back.

    While requests are `queued`, call `dispatch` after anything that may make room, and at
    `next_due`. `eligible` gives a waiting request's endpoints as they are now.
    """

    def __init__(
        self, picker: Picker, eligible: Callable[[QueuedRequest], Among] | None = None
    ) -> None:
        self.queued = 0
        self.next_due = math.inf
        self._picker = picker
        self._pool = picker._pool
        self._busy = BusyEndpoints(self._pool)
        self._eligible = eligible or (lambda queued: queued.among)
        # Apart for each set of endpoints, so that one model's queue does not block another's.
        self._bands: dict[tuple[int, Among], Band] = {}
        self._requests: Counter[int] = Counter()  # these two by priority
        self._bytes: Counter[int] = Counter()
        self._numbers = count()

    @property
    def counts_service(self) -> bool:
        """Whether the config has a use for `served`."""
        return bool(self._picker.config.plugins_of(ProgramAwareFairness))

    def depths(self) -> dict[int, int]:
        """How many requests wait at each priority."""
        return dict(sorted(self._requests.items()))

    def submit(
        self, request: Request, among: Among, now: float, owner: Any = None
    ) -> Pick | QueuedRequest:
        """A pick if the request may go now. Raises Rejected or NoEndpoint."""
        picker, pool = self._picker, self._pool
        pool.now = now
        if picker.config.flow.detector:
            return self._submit_to_pool(request, among, now, owner)
        scheduler = picker._scheduler
        pick, findings = scheduler.choose(request, among)
        state = pick._state
        if pool.backlog[state.slot] < LEAST_BACKLOG or not self._busy.is_busy(state, now):
            return scheduler.commit(request, pick, findings)
        return self._enqueue(request, among, now, pick.uncached_tokens, owner)

    def dispatch(self, now: float) -> list[QueuedRequest]:
        """The requests that stop waiting now, each with its pick or its error."""
        self._pool.now = now
        self.next_due = math.inf
        left: list[QueuedRequest] = []
        by_pool = self._picker.config.flow.detector is not None
        for band in sorted(self._bands.values(), key=lambda b: (-b.priority, b.oldest.arrival)):
            self._expire(band, now, left)
            if band.by_age:
                (self._dispatch_to_pool if by_pool else self._dispatch_to_free)(band, now, left)
        for band in self._bands.values():
            self._note_due(band.oldest, now)
        return left

    def cancel(self, queued: QueuedRequest) -> None:
        """The client has gone. Safe to repeat, and after the request has been dispatched."""
        priority = queued.request.priority
        band = self._bands.get((priority, queued.among))
        if band is None or queued not in band.by_age:
            return
        band.remove(queued)
        if not band.by_age:
            del self._bands[priority, queued.among]
        self.queued -= 1
        self._requests[priority] -= 1
        self._bytes[priority] -= queued.request.size
        if not self._requests[priority]:
            del self._requests[priority], self._bytes[priority]
        if not self.queued:
            self.next_due = math.inf

    def served(self, request: Request, prompt_tokens: int, output_tokens: int) -> None:
        """A reply has ended, having used so many tokens."""
        for policy in self._picker.config.plugins_of(ProgramAwareFairness):
            policy.served(request.tenant, prompt_tokens, output_tokens, self._pool.now)

    def _enqueue(
        self, request: Request, among: Among, now: float, tokens: int, owner: Any
    ) -> QueuedRequest:
        flow, priority = self._picker.config.flow, request.priority
        settings = flow.band(priority)
        if (
            self.queued >= flow.max_requests
            or self._requests[priority] >= settings.max_requests
            or self._bytes.total() + request.size > flow.max_bytes
            or self._bytes[priority] + request.size > settings.max_bytes
        ):
            raise self._rejection(among, "rejected-saturated", "the router's queue is full")
        band = self._bands.setdefault((priority, among), Band(priority))
        key = settings.ordering.key(request, now, tokens, band.state)
        queued = QueuedRequest(request, among, Place(key, next(self._numbers), now, tokens), owner)
        band.add(queued)
        self.queued += 1
        self._requests[priority] += 1
        self._bytes[priority] += request.size
        self._note_due(queued, now)
        return queued

    def _rejection(self, among: Among, reason: str, message: str) -> Rejected:
        if self._pool.subset(among):
            return Rejected(message, 429, reason)
        return Rejected(f"{message}, and no endpoint is available", 503, "rejected-no-endpoints")

    def _deadline(self, queued: QueuedRequest) -> float:
        """Our own policy gives up only on a request that may be shed."""
        flow = self._picker.config.flow
        if not flow.detector:
            return queued.arrival + (flow.ttl if queued.request.priority < 0 else math.inf)
        has_endpoints = bool(self._pool.subset(self._eligible(queued)))
        return queued.arrival + (flow.ttl if has_endpoints else flow.no_endpoint_ttl)

    def _note_due(self, queued: QueuedRequest, now: float) -> None:
        self.next_due = min(self.next_due, self._deadline(queued))
        if not self._picker.config.flow.detector:
            # Younger requests lose patience later, so an overdue band is looked at each second.
            self.next_due = min(self.next_due, max(queued.arrival + PATIENCE_SECONDS, now + 1))

    def _expire(self, band: Band, now: float, left: list[QueuedRequest]) -> None:
        while band.by_age and now >= self._deadline(queued := band.oldest):
            message = "the request waited too long in the router's queue"
            queued.error = self._rejection(self._eligible(queued), "rejected-ttl-expired", message)
            self.cancel(queued)
            left.append(queued)

    def _dispatch_to_free(self, band: Band, now: float, left: list[QueuedRequest]) -> None:
        """Our policy: each request in turn goes where it scores best, if that is not busy.

        One that stays counts in its endpoint's backlog meanwhile, so that those behind it spread.
        """
        scheduler, busy, backlog = self._picker._scheduler, self._busy, self._pool.backlog
        subset = self._pool.subset(self._eligible(band.oldest))
        longest = now - band.oldest.arrival
        free = {state.slot for state in subset.states if not busy.is_busy(state, now)}
        worth_trying = {s.slot for s in subset.states if busy.is_worth_trying(s, longest)}
        if subset and not (free or worth_trying):
            return
        passed: list[tuple[int, int]] = []
        for queued in band.in_order(self._picker.config.flow.band(band.priority), now):
            for slot, tokens in passed:
                backlog[slot] += tokens
            try:
                pick, findings = scheduler.choose(queued.request, self._eligible(queued))
            except NoEndpoint as error:
                queued.error = error
                self.cancel(queued)
                left.append(queued)
                continue
            finally:
                for slot, tokens in passed:
                    backlog[slot] -= tokens
            state, tokens = pick._state, pick.uncached_tokens
            if not busy.is_busy(state, now) or busy.is_worth_trying(state, now - queued.arrival):
                queued.pick = scheduler.commit(queued.request, pick, findings)
                band.charge(queued, tokens, len(subset) or 1)
                self.cancel(queued)
                left.append(queued)
                if busy.is_busy(state, now):
                    free.discard(state.slot)
            else:
                passed.append((state.slot, tokens))
            if len(passed) == _MAX_PASSED or not (free or worth_trying):
                return

    def _submit_to_pool(
        self, request: Request, among: Among, now: float, owner: Any
    ) -> Pick | QueuedRequest:
        """llm-d's rules: a request waits before the pick, while the whole pool is saturated."""
        flow = self._picker.config.flow
        if flow.queues:
            is_behind = any(p >= request.priority and names == among for p, names in self._bands)
            if is_behind or not self._has_room(request.priority, among, now):
                tokens = len(prompt_bytes(request)) // BYTES_PER_TOKEN
                return self._enqueue(request, among, now, tokens, owner)
        elif request.priority < 0 and flow.detector:
            subset = self._pool.subset(among)
            if subset and flow.detector.saturation(self._pool, subset) >= 1:
                raise Rejected("the pool is saturated", 429, "rejected-saturated")
        return self._admit(request, among)

    def _dispatch_to_pool(self, band: Band, now: float, left: list[QueuedRequest]) -> None:
        flow = self._picker.config.flow
        for queued in band.in_order(flow.band(band.priority), now):
            among = self._eligible(queued)
            is_behind = any(p > band.priority and names == queued.among for p, names in self._bands)
            # After a change of config, there may be no flow control to wait for.
            if flow.queues and (is_behind or not self._has_room(band.priority, among, now)):
                return
            try:
                queued.pick = self._admit(queued.request, among)
                band.charge(queued, queued.place.tokens, len(self._pool.subset(among)))
            except (NoEndpoint, Rejected) as error:
                queued.error = error
            self.cancel(queued)
            left.append(queued)

    def _has_room(self, priority: int, among: Among, now: float) -> bool:
        flow, subset = self._picker.config.flow, self._pool.subset(among)
        if not (subset and flow.detector):
            return False
        saturation = max(flow.detector.saturation(self._pool, s) for s in subset.cached(_stages))
        priorities = sorted({0, priority, *flow.bands, *self._requests}, reverse=True)
        ceilings = flow.usage_limit.ceilings(saturation, priorities)
        has_room = saturation < min(ceilings[: priorities.index(priority) + 1])
        if not has_room and saturation < 1 and flow.usage_limit.takes_turns:
            self.next_due = min(self.next_due, now + _TURN_SECONDS)
        return has_room

    def _admit(self, request: Request, among: Among) -> Pick:
        picker = self._picker
        if request.priority < 0 and (subset := self._pool.subset(among)):
            admitters = picker.config.plugins_of(AdmitterPlugin)
            if not all(each.admits(subset, picker._rng) for each in admitters):
                raise Rejected("the pool is nearly saturated", 429, "rejected-saturated")
        return picker.pick(request, among)
