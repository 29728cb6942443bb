"""Binding Pods to the nodes that the engine reserved, and telling the others why they wait."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from apportion._controller.cache.records import WorkRecord
from apportion._controller.reconcilers.context import Context, condition_message, has_same_cause
from apportion._controller.reconcilers.volumes import Pairs, VolumeBinder, VolumeBindingFailed
from apportion._controller.writes.work_queue import StatusQueue, Write
from apportion._controller.writes.writer import StaleObject, WriteRefused
from apportion._engine import Packed, UnitView
from apportion._manifests.conditions import condition
from apportion._manifests.objects import Object, Ref
from apportion._manifests.values import format_time
from apportion._model.events import Forget

log = logging.getLogger(__name__)

_DEFER_SECONDS = 5


class Binder:
    def __init__(self, context: Context) -> None:
        self.status_queue = StatusQueue(self._write_reason, context.work_queue)
        self._context, self._sync = context, context.sync
        self._bound_pods = context.sync.bound_pods
        self._engine = context.sync.engine
        self._hub = context.sync.engine.hub
        self._volumes = VolumeBinder(context)
        self._without_volumes: asyncio.Queue[Pairs] = asyncio.Queue()

    async def run(self) -> NoReturn:
        """Volumes may take minutes, so their Pods wait here and hold up no other write."""
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._bind_after_volumes(await self._without_volumes.get()))

    def note(self, decision: Packed, work: WorkRecord) -> None:
        unit, added = self._hub.units.get(decision.owner), decision.packing.reservations
        if added and unit and unit.packing and len(unit.packing.reservations) == len(added):
            work.reserved_at[unit.key] = self._bound_pods.generation  # it has none from before

    def queue_reasons(self, work: WorkRecord, *, adopting: bool) -> None:
        """While `adopting`, a Pod that says why it waits is not told again."""
        for name, pod in work.waiting.items():
            if not (adopting and _written_reason(pod.obj)) and self._new_reason(work, name):
                self.status_queue.add(pod.obj.ref)

    def reconcile(self, work: WorkRecord) -> Write | None:
        for owner in work.spec.pods if work.spec else ():
            unit = self._hub.units.get(owner)
            if not (unit and unit.is_schedulable and unit.packing and unit.packing.reservations):
                continue
            generation = work.reserved_at.get(owner, -1)
            if not self._bound_pods.are_fresh(unit.packing.reservations, generation):
                self._engine.apply(Forget("nodes", owner))
                self._context.enqueue(work)
                return None
            may_be_partial = unit.workload is None and unit.work.spec.allows_partial
            if (may_be_partial or not unit.missing_pods()) and any(unit.reserved_pods()):
                return partial(self._bind, work, unit, is_gang=not may_be_partial)
        return None

    async def _bind(self, work: WorkRecord, unit: UnitView, *, is_gang: bool) -> None:
        """The Pods replace their reservations before anything else is decided."""
        pairs = [(work.waiting[name].obj, each.node) for name, each in unit.reserved_pods()]
        self._engine.apply(Forget("nodes", unit.key))
        for pod, node in pairs:
            self._sync.assume(pod, node)
        self._context.enqueue(work)
        ready: list[tuple[Object, str]] = []
        for together in [pairs] if is_gang else ([pair] for pair in pairs):
            if self._volumes.has_unbound_claims(together):
                self._without_volumes.put_nowait(together)
            else:
                ready += together
        await self._bind_all(ready)

    async def _bind_after_volumes(self, pairs: Pairs) -> None:
        try:
            await self._volumes.until_bound(pairs)
            await self._bind_all(pairs)
        except StaleObject:
            return
        except (VolumeBindingFailed, WriteRefused) as error:
            await self._defer([pod for pod, _ in pairs], str(error))
        except Exception:  # One piece of work must not stop the others.
            log.exception("cannot bind volumes", extra={"object": pairs[0][0].subject})
            await self._defer([pod for pod, _ in pairs], "see the scheduler's log")

    async def _defer(self, pods: list[Object], why: str) -> None:
        """Free the Pods' nodes, and try them again after a pause."""
        deferred = self._bound_pods.deferred
        deferred.update((pod.meta.uid, f"its volumes could not be bound: {why}") for pod in pods)
        self._unassume(pods)
        await asyncio.sleep(_DEFER_SECONDS)
        for pod in pods:
            deferred.pop(pod.meta.uid, None)
        self._unassume(pods)

    def _unassume(self, pods: list[Object]) -> None:
        for pod in pods:
            self._sync.assume(pod, "")
        self._context.changes.set()

    async def _bind_all(self, pairs: Pairs) -> None:
        if len(pairs) == 1:
            await self._bind_one(*pairs[0])
            return
        sent = (self._bind_one(pod, node) for pod, node in pairs)
        for result in await asyncio.gather(*sent, return_exceptions=True):
            if isinstance(result, BaseException) and not isinstance(result, StaleObject):
                raise result

    async def _bind_one(self, pod: Object, node: str) -> None:
        try:
            await self._context.writer.bind(pod, node)
        except WriteRefused:
            self._unassume([pod])
            raise
        self._context.metrics.decided("bound")
        if not self._context.recorder.is_full:
            self._context.recorder.record(pod.raw, "Scheduled", f"Bound to {node}")

    def _new_reason(self, work: WorkRecord, name: str) -> str:
        """Why a Pod waits, if its condition does not say so yet."""
        if name not in work.waiting or work in self._sync.dirty:
            return ""
        message = work.gate_reasons.get(name) or self._why_unschedulable(work)
        return "" if has_same_cause(_written_reason(work.waiting[name].obj), message) else message

    def _why_unschedulable(self, work: WorkRecord) -> str:
        for owner in work.spec.pods if work.spec and not work.refused else ():
            if not self._hub.knows_nodes:
                return "the cluster has no nodes"
            unit = self._hub.units.get(owner)
            if unit and unit.packing and unit.packing.reason:
                return condition_message(unit.packing.reason)
        return ""

    async def _write_reason(self, ref: Ref) -> bool:
        work, name = self._sync.containing(ref), ref[3]
        if work is None or work.busy or not (message := self._new_reason(work, name)):
            return False
        obj = work.waiting[name].obj
        before = condition(obj, "PodScheduled")
        # Autoscalers add nodes for Unschedulable Pods, which would not help a gated one.
        reason = "SchedulerError" if name in work.gate_reasons else "Unschedulable"
        since = before.get("status") == "False" and before.get("lastTransitionTime")
        new = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        others = [c for c in obj.raw["status"].get("conditions", ()) if c["type"] != "PodScheduled"]
        conditions = [*others, new | {"lastTransitionTime": since or format_time(time.time())}]
        changes = {"status": {"conditions": conditions}}
        await self._context.writer.patch(obj, changes, subresource="status")
        self._context.recorder.record(obj.raw, "FailedScheduling", message, warning=True)
        return True


def _written_reason(pod: Object) -> str:
    written = condition(pod, "PodScheduled")
    is_ours = written.get("status") == "False" and written.get("reason") != "SchedulingGated"
    return str(written.get("message", "")) if is_ours else ""
