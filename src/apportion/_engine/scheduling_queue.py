"""Work that is ready for clusters or nodes, in the order that it gets them.

As in kube-scheduler, an item is active until an attempt fails, and then unschedulable until
something changes. Items that failed for the same cause form a group, and only the first of each
group is tried again, so a long queue of equivalent work costs one attempt.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum
from heapq import heapify, heappop, heappush
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

from apportion._model.journal import Journal
from apportion._model.pods import PodRequirements

T = TypeVar("T", bound=Hashable)
_RANK = itemgetter(0)


class Tier(IntEnum):
    """The kinds of work, in the order that they get clusters and nodes."""

    DAEMON_SET = 0
    ALREADY_ADMITTED = 1
    ALREADY_PLACED = 2
    ADMITTED = 3
    QUEUED_IN_MEMBERS = 4
    UNQUEUED = 5
    BARE_POD = 6


# The tier, two numbers that order it, then names that make the order total.
Rank = tuple[Tier, float, float, str, str, str]


class UnschedulableKey(NamedTuple):
    """What a failed attempt asked for. If one item with this key fails, all do."""

    request: Hashable
    depends_on_pods: bool = False  # new pods could help it, through affinity or spreading
    # It cannot succeed until this cluster's nodes fit so many pods with each set of requirements.
    cluster: str = ""
    minimum: tuple[tuple[PodRequirements, int], ...] = ()
    priority: int | None = None  # or, if it may preempt, until they have a pod below this


class SchedulingQueue(Generic[T]):
    def __init__(self, journal: Journal, may_fit: Callable[[UnschedulableKey], bool]) -> None:
        self._journal = journal
        self._may_fit = may_fit
        self._active: dict[T, Rank] = {}
        self._unschedulable: dict[T, tuple[UnschedulableKey, Rank]] = {}
        self._groups: dict[UnschedulableKey, list[tuple[Rank, T]]] = {}  # each sorted by rank
        self._capacity_freed = False
        self._pods_added = False

    @property
    def is_settled(self) -> bool:
        may_retry = self._groups and (self._capacity_freed or self._pods_added)
        return not (self._active or may_retry)

    @property
    def is_idle(self) -> bool:
        """Whether `drain` would do nothing at all."""
        return not (self._active or self._capacity_freed or self._pods_added)

    def add(self, item: T, rank: Rank) -> None:
        self._remove_unschedulable(item)
        self._journal.put(self._active, item, rank)

    def discard(self, item: T) -> None:
        if item in self._active or item in self._unschedulable:
            self._remove_unschedulable(item)
            self._journal.pop(self._active, item)

    def add_unschedulable(self, item: T, rank: Rank, key: UnschedulableKey) -> None:
        if self._unschedulable.get(item) == (key, rank):
            return
        self._remove_unschedulable(item)
        self._journal.put(self._unschedulable, item, (key, rank))
        self._join_group(key, rank, item)
        self._journal.on_undo(self._leave_group, key, rank)

    def on_capacity_freed(self) -> None:
        if self._groups and not self._capacity_freed:
            self._journal.edit(self)._capacity_freed = True

    def on_pods_added(self) -> None:
        if self._groups and not self._pods_added:
            self._journal.edit(self)._pods_added = True

    def drain(
        self, last: Tier, attempt: Callable[[T, Rank], UnschedulableKey | None]
    ) -> Iterator[T]:
        """Attempt the active items, up to and including a tier. Yield each after its attempt."""
        if self._capacity_freed or self._pods_added:
            self._activate_groups()
        if not self._active:
            return
        heap = [(rank, item) for item, rank in self._active.items() if rank[0] <= last]
        heapify(heap)
        while heap:
            rank, item = heappop(heap)
            if self._journal.pop(self._active, item) is None:
                continue
            before = self._unschedulable.get(item)
            key = attempt(item, rank)
            if key is None:
                self._remove_unschedulable(item)
            else:
                self.add_unschedulable(item, rank, key)
            # If it left its group, the next one there may succeed too.
            successor = self._activate_first(before[0]) if before and before[0] != key else None
            if successor and successor[0][0] <= last:
                heappush(heap, successor)
            yield item

    def _activate_groups(self) -> None:
        for key in self._groups:
            if (self._capacity_freed or key.depends_on_pods) and self._may_fit(key):
                self._activate_first(key)
        self._journal.edit(self)._capacity_freed = False
        self._journal.edit(self)._pods_added = False

    def _activate_first(self, key: UnschedulableKey) -> tuple[Rank, T] | None:
        group = self._groups.get(key)
        if not group or group[0][1] in self._active:
            return None
        rank, item = group[0]
        self._journal.put(self._active, item, rank)
        return rank, item

    def _remove_unschedulable(self, item: T) -> None:
        if entry := self._journal.pop(self._unschedulable, item):
            self._leave_group(*entry)
            self._journal.on_undo(self._join_group, *entry, item)
            # It may have been about to make the attempt for its whole group.
            if item in self._active:
                self._activate_first(entry[0])

    def _join_group(self, key: UnschedulableKey, rank: Rank, item: T) -> None:
        insort(self._groups.setdefault(key, []), (rank, item), key=_RANK)

    def _leave_group(self, key: UnschedulableKey, rank: Rank) -> None:
        group = self._groups[key]
        del group[bisect_left(group, rank, key=_RANK)]
        if not group:
            del self._groups[key]
