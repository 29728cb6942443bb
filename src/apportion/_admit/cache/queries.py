"""What the controller asks about the queues, for its metrics, its messages and its dry run."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from math import inf
from operator import indexOf
from typing import NamedTuple

from apportion._admit.cache.admission_fair_sharing import UsageBasedQueue
from apportion._admit.cache.cache import Cache
from apportion._admit.cache.fair_sharing import ZERO_SHARE, dominant_resource_share
from apportion._admit.cache.quota import ResourceNode
from apportion._admit.cache.workload import BY_RANK, LocalQueueKey
from apportion._admit.requests import Usage
from apportion._model.workloads import Workload


class PendingCounts(NamedTuple):
    """A ClusterQueue's pending workloads. The active ones have turns; no others do."""

    active: Counter[LocalQueueKey]
    active_classes: int
    inadmissible_classes: int


class QueueQueries:
    """It changes nothing."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._queues = cache.hierarchy.queues

    def cohort_tree(self, name: str) -> list[str]:
        """The ClusterQueues that share quota with one, itself included."""
        queue = self._queues.get(name)
        return sorted({name, *(each.name for each in queue.tree.queues)}) if queue else [name]

    def workloads(self, name: str) -> Iterator[str]:
        """Those that have quota in a ClusterQueue, or take turns in it."""
        if queue := self._queues.get(name):
            yield from queue.reservations
            yield from (info.key for info in queue.pending.class_of)

    def knows_a_run_time(self, name: str) -> bool:
        """Whether any workload that has quota in a ClusterQueue has a maximum run time."""
        return name in self._queues and bool(self._queues[name].ending)

    def end(self, key: str) -> float | None:
        """When a workload that has quota reaches its maximum run time."""
        reservation = self._cache.reservations.get(key)
        return reservation.end[0] if reservation and reservation.end else None

    def first(self, name: str) -> str:
        """The workload with none ahead of it in a ClusterQueue, or an empty key."""
        queue = self._queues.get(name)
        return next((info.key for info in queue.pending), "") if queue else ""

    def ahead(self, key: str) -> int | None:
        """How many come before a workload in its ClusterQueue. None if it takes no turns."""
        info = self._cache.workloads.get(key)
        queue = self._cache.pending_in(info) if info else None
        if info is None or queue is None or info not in queue.pending.class_of:
            return None
        if isinstance(queue.pending, UsageBasedQueue):
            return indexOf(queue.pending, info)
        sticky, classes = queue.pending.sticky_workload, queue.pending.classes.values()
        if sticky is info:
            return 0
        count = sum(bisect_left(each.members, info.rank, key=BY_RANK) for each in classes)
        return count + (sticky is not None and sticky.rank > info.rank)

    def head_blocks(self, name: str) -> bool:
        """Whether a ClusterQueue's head keeps taking turns when it does not fit."""
        return name in self._queues and self._queues[name].head_blocks

    def equivalents(self, key: str) -> list[Workload]:
        """The equivalence class of a pending workload, in queue order."""
        info = self._cache.workloads[key]
        queue = self._cache.pending_in(info)
        equals = queue.pending.class_of.get(info) if queue else None
        return [each.workload for each in equals.members] if equals else []

    def pending(self, name: str) -> PendingCounts:
        queue = self._queues[name]
        classes = () if queue.inactive else queue.pending.active
        active = Counter(info.local_queue for each in classes for info in each.members)
        return PendingCounts(active, len(classes), len(queue.pending.classes) - len(classes))

    def subtree_quota(self, cohort: str) -> Usage:
        """A cohort's own quota, and what its children lend to it."""
        node = self._cache.hierarchy.cohorts.get(cohort)
        return {fr: quota.subtree_quota for fr, quota in node.quotas.items()} if node else {}

    def queue_share(self, name: str) -> float:
        return _precise_share(self._queues[name].node)

    def cohort_share(self, name: str) -> float:
        node = self._cache.hierarchy.cohorts.get(name)
        return _precise_share(node) if node else 0


def _precise_share(node: ResourceNode) -> float:
    """The weighted share, which a status rounds up."""
    is_infinite, share = dominant_resource_share(node) or ZERO_SHARE
    return inf if is_infinite else share
