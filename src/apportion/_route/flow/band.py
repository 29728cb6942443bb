"""The requests that wait at one priority for the same endpoints."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct

from apportion._route.flow_settings import BandSettings
from apportion._route.plugins.queueing import BandState, Place
from apportion._route.schedulers import Pick
from apportion._route.values import NoEndpoint, Rejected, Request

Among = frozenset[str] | None
_place = attrgetter("place")


class QueuedRequest(Struct, eq=False):
    """A request that waits. `FlowController.dispatch` returns it with a pick or an error."""

    request: Request
    among: Among  # as it was on arrival
    place: Place
    owner: Any = None  # the caller's own
    pick: Pick | None = None
    error: Rejected | NoEndpoint | None = None

    @property
    def arrival(self) -> float:
        return self.place.arrival


class Band:
    """A sorted queue for each tenant."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.state = BandState()
        self.by_age: dict[QueuedRequest, None] = {}
        self._queues: dict[str, list[QueuedRequest]] = {}

    @property
    def oldest(self) -> QueuedRequest:
        return next(iter(self.by_age))

    def add(self, queued: QueuedRequest) -> None:
        tenant, state = queued.request.tenant, self.state
        if tenant not in self._queues:
            self._queues[tenant] = []
            # A tenant gains no credit while it has nothing waiting.
            had = state.tokens_by_tenant.get(tenant, 0.0)
            state.tokens_by_tenant[tenant] = max(had, state.tokens_per_tenant)
        insort(self._queues[tenant], queued, key=_place)
        self.by_age[queued] = None

    def remove(self, queued: QueuedRequest) -> None:
        queue = self._queues[queued.request.tenant]
        del queue[bisect_left(queue, queued.place, key=_place)]
        del self.by_age[queued]
        if not queue:
            del self._queues[queued.request.tenant]
            self._forget_tenants()

    def charge(self, queued: QueuedRequest, tokens: int, endpoints: int) -> None:
        """Count a request that is about to leave for one of so many endpoints."""
        state, tokens = self.state, max(tokens, 1)
        state.last_tenant = tenant = queued.request.tenant
        state.tokens_per_endpoint += tokens / endpoints
        state.tokens_per_tenant += tokens / len(self._queues)
        state.tokens_by_tenant[tenant] += tokens

    def in_order(self, settings: BandSettings, now: float) -> Iterator[QueuedRequest]:
        """Each request in its turn. The caller may remove the one that it was just given."""
        passed = dict.fromkeys(self._queues, 0)
        heads = {tenant: queue[0].place for tenant, queue in self._queues.items()}
        while heads:
            tenant = settings.fairness.choose(heads, now, self.state)
            queue = self._queues[tenant]
            yield (queued := queue[passed[tenant]])
            passed[tenant] += queued in self.by_age
            if passed[tenant] < len(queue):
                heads[tenant] = queue[passed[tenant]].place
            else:
                del heads[tenant]

    def _forget_tenants(self) -> None:
        """Drop the totals of those that left, once they outnumber those that wait."""
        had = self.state.tokens_by_tenant
        if len(had) > 2 * len(self._queues) + 1000:
            self.state.tokens_by_tenant = {tenant: had[tenant] for tenant in self._queues}
