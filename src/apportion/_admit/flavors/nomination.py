"""What a workload would get in one cycle."""

from typing import Final

from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Slot
from apportion._admit.cache.workload import Entry, Starts
from apportion._admit.preemption import Victims
from apportion._admit.requests import Counts, Grant, Need, Option, Order
from apportion._admit.topology.assignment import Layout, Misfit
from apportion._admit.topology.flavor import Claim
from apportion._model.workloads import Assignment

# How a resource, a flavor or a whole workload fares, from worst to best. A bid that lacks quota
# or a place is PREEMPTS, whether or not it has found victims.
CANNOT_FIT: Final = 0
NO_VICTIMS: Final = 1
PREEMPTS: Final = 2
RECLAIMS: Final = 3
FITS: Final = 4

_NOBODY: Victims = {}


class Bid:
    __slots__ = (
        "choice",
        "counts",
        "entry",
        "height",
        "layout",
        "misfit",
        "order",
        "queue",
        "short",
        "starts",
        "stuck",
        "verdict",
        "victims",
    )

    def __init__(self, entry: Entry, queue: Queue, order: Order, counts: Counts) -> None:
        self.entry = entry
        self.queue = queue
        self.order = order
        self.counts = counts
        self.verdict: int = FITS
        self.height = 0
        self.choice: tuple[Option, ...] = ()  # for each need, up to the pod set that is stuck
        self.starts: Starts | None = None  # for the next scan, if this one stopped early
        self.short: tuple[Slot, ...] = ()
        self.victims = _NOBODY
        self.layout: Layout | None = None
        self.stuck: Need | None = None  # the first need that no flavor can meet now
        self.misfit: Misfit | None = None

    @property
    def grant(self) -> Grant:
        return self.order.grant(self.counts, self.choice)

    @property
    def assignments(self) -> tuple[Assignment, ...]:
        assignments = self.grant.assignments
        return self.layout.applied_to(assignments) if self.layout else assignments

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(self.layout.claims) if self.layout else ()

    @property
    def succeeds(self) -> bool:
        return self.verdict == FITS or bool(self.victims)

    def has_quota(self) -> bool:
        """Whether all its quota is there now, or will be once its victims have gone."""
        for victim in self.victims:
            victim.queue.member.charge(victim.usage, -1)
        fits = self.queue.member.has_room_for(self.grant.usage)
        for victim in self.victims:
            victim.queue.member.charge(victim.usage, 1)
        return fits
