"""The status of queues and cohorts, and the finalizer that keeps a setting while it is in use."""

import time
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from apportion._controller.reconcilers.context import Context
from apportion._controller.writes.work_queue import StatusQueue
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.conditions import is_same_status, status_of
from apportion._manifests.kueue import status, transitions
from apportion._manifests.objects import Object, Ref
from apportion._model.queues import ClusterQueue, Flavor, QueueUsage

_GUARDED = (kinds.CLUSTER_QUEUE, kinds.FLAVOR, kinds.ADMISSION_CHECK, kinds.TOPOLOGY)

# A write that is due, and its object. The write says whether it was still needed.
_Due = tuple[Callable[[Object], Awaitable[bool]], Ref]


class QueueReconciler:
    def __init__(self, context: Context) -> None:
        self.status_queue: StatusQueue[_Due] = StatusQueue(self._write, context.work_queue)
        self._context, self._sync = context, context.sync
        self._admitter = context.sync.engine.hub.admitter
        self._seen: dict[Ref, tuple[QueueUsage, Object]] = {}

    def resync(self) -> Iterator[None]:
        """Note the writes that are due. Yields after each object, and any may change meanwhile."""
        store, pending = self._sync.store, self._context.metrics.pending
        for guarded in store.of(*_GUARDED):
            if _lacks_finalizer(guarded) or self._may_go(guarded):
                self.status_queue.add((self._write_finalizer, guarded.ref))
            yield
        gone = set(self._seen)
        for ref, usage in self._usages():
            if obj := store.get(ref):
                gone.discard(ref)
                if self._seen.get(ref) != (usage, obj):
                    self._seen[ref] = (usage, obj)
                    self.status_queue.add((self._write_status, ref))
                    if ref[:2] == kinds.CLUSTER_QUEUE:
                        pending.labels(obj.name).set(usage.pending)
            yield
        for ref in gone:
            del self._seen[ref]
            if ref[:2] == kinds.CLUSTER_QUEUE:
                pending.remove(ref[3])

    def _usages(self) -> Iterator[tuple[Ref, QueueUsage]]:
        for name, usage in self._admitter.cluster_queues().items():
            yield (*kinds.CLUSTER_QUEUE, "", name), usage
        for path, usage in self._admitter.local_queues().items():
            namespace, _, name = path.partition("/")
            yield (*kinds.LOCAL_QUEUE, namespace, name), usage
        for name, usage in self._admitter.cohorts().items():
            yield (*kinds.COHORT, "", name), usage

    async def _write(self, due: _Due) -> bool:
        write, ref = due
        obj = self._sync.store.get(ref)
        return obj is not None and await write(obj)

    async def _write_finalizer(self, obj: Object) -> bool:
        if _lacks_finalizer(obj):
            await self._context.writer.add_finalizer(obj, transitions.IN_USE)
        elif self._may_go(obj):
            await self._context.writer.drop_finalizer(obj, transitions.IN_USE)
        else:
            return False
        return True

    async def _write_status(self, obj: Object) -> bool:
        seen = self._seen.get(obj.ref)
        if not seen or is_same_status(status_of(obj), new := self._status(obj, seen[0])):
            return False
        await self._context.writer.patch_status(obj, new)
        return True

    def _status(self, obj: Object, usage: QueueUsage) -> Raw:
        if obj.group_kind == kinds.COHORT:
            return status.cohort_status(obj, usage)
        if problem := self._sync.invalid.problem(obj.ref):
            usage = replace(usage, inactive=("Malformed", problem))
        if obj.group_kind == kinds.LOCAL_QUEUE:
            return status.local_queue_status(obj, usage, time.time())
        if obj.meta.deletion_timestamp:
            usage = replace(usage, inactive=("Terminating", "It is being deleted"))
        return status.cluster_queue_status(obj, usage, time.time())

    def _may_go(self, obj: Object) -> bool:
        """Whether only Kueue's finalizer keeps a setting that nothing uses any more."""
        if not (obj.meta.deletion_timestamp and transitions.has_finalizer(obj)):
            return False
        if obj.group_kind == kinds.CLUSTER_QUEUE:
            # Counted afresh: work may have been admitted since the resync.
            usage = self._admitter.cluster_queue_usage(obj.name)
            return usage is None or not usage.reserving
        values = self._sync.config.values.values()
        return not any((obj.group_kind, obj.name) in _uses(value) for value in values)


def _lacks_finalizer(obj: Object) -> bool:
    """The API server refuses a new finalizer on an object that is being deleted."""
    return not (obj.meta.deletion_timestamp or transitions.has_finalizer(obj))


def _uses(value: object) -> Iterator[tuple[tuple[str, str], str]]:
    """The settings that a setting keeps from being deleted. Under Kueue a Cohort keeps none."""
    if isinstance(value, ClusterQueue):
        groups = value.resource_groups
        yield from ((kinds.FLAVOR, flavor.name) for group in groups for flavor in group.flavors)
        yield from ((kinds.ADMISSION_CHECK, rule.name) for rule in value.checks)
    if isinstance(value, Flavor):
        yield kinds.TOPOLOGY, value.topology
