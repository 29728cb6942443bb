"""Binding Pods to the seats that the engine gave them, and telling the rest why they wait."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial

from apportion._controller.cache.records import Member, WorkRecord
from apportion._controller.cache.waiting_pods import suits
from apportion._controller.reconcilers.context import (
    ReconcileContext,
    condition_message,
    has_same_cause,
)
from apportion._controller.writes.work_queue import StatusQueue, Write
from apportion._controller.writes.writer import StaleObject, WriteRefused
from apportion._engine import Packed, UnitView
from apportion._manifests.conditions import condition
from apportion._manifests.values import format_time
from apportion._model.events import Forget
from apportion._model.packing import Packing


class Binder:
    def __init__(self, context: ReconcileContext) -> None:
        self.status_queue: StatusQueue[Member] = StatusQueue(self._report, context.work_queue)
        self._context = context
        self._sync = context.sync
        self._occupancy = context.sync.occupancy
        self._engine = context.sync.engine
        self._hub = context.sync.engine.hub

    def note(self, decision: Packed, family: WorkRecord) -> None:
        part, seats = self._hub.units.get(decision.owner), decision.packing.reservations
        if seats and part and part.packing and len(part.packing.reservations) == len(seats):
            family.seated_at = self._occupancy.clock  # it has none from before

    def explain(self, family: WorkRecord, *, adopting: bool) -> None:
        """While `adopting`, a Pod that says why it waits is not told again."""
        for member in family.waiting.values():
            is_told = adopting and _written_reason(member)
            if not is_told and self._news(member):
                self.status_queue.add(member)

    def reconcile(self, family: WorkRecord) -> Write | None:
        part = self._hub.units.get(family.owner) if family.gang else None
        if part is None or part.packing is None or not part.is_schedulable:
            return None
        if self._adopt_templates(family, part) or not self._is_fresh(family, part.packing):
            self._engine.apply(Forget("nodes", part.key))
            self._context.touch(family)
            return None
        is_whole = not part.packing.unplaced or (part.workload is None and part.work.spec.elastic)
        if is_whole and any(_pairs(family, part.packing)):
            return partial(self._bind, family, part)
        return None

    def _adopt_templates(self, family: WorkRecord, part: UnitView) -> bool:
        """Have the Pods that differ from their Workload packed as they are. Whether any do."""
        differ = False
        for demand in part.pods() if part.workload else ():
            if members := family.gang.get(demand.pod_set):
                actual = members[0].template
                assert actual is not None
                if actual != family.actual.get(demand.pod_set) and not suits(
                    demand.template, actual
                ):
                    family.actual[demand.pod_set], differ = actual, True
        return differ

    def _is_fresh(self, family: WorkRecord, packing: Packing) -> bool:
        return not packing.reservations or self._occupancy.is_fresh(
            packing.reservations, family.seated_at
        )

    async def _bind(self, family: WorkRecord, part: UnitView) -> None:
        """The Pods take their seats' place in the engine before any request leaves."""
        assert part.packing is not None
        pairs = list(_pairs(family, part.packing))
        self._engine.apply(Forget("nodes", part.key))
        for member, node in pairs:
            self._sync.families.assume(member, node)
        self._context.touch(family)
        if len(pairs) == 1:
            await self._bind_one(*pairs[0])
            return
        sent = (self._bind_one(member, node) for member, node in pairs)
        for result in await asyncio.gather(*sent, return_exceptions=True):
            if isinstance(result, BaseException) and not isinstance(result, StaleObject):
                raise result

    async def _bind_one(self, member: Member, node: str) -> None:
        try:
            await self._context.writer.bind(member.obj, node)
        except WriteRefused:
            self._sync.families.assume(member, "")
            raise
        self._context.metrics.decided("bound")
        if not self._context.recorder.is_full:
            self._context.recorder.record(member.obj.raw, "Scheduled", f"Bound to {node}")

    def _news(self, member: Member) -> str:
        family, message = member.family, member.holdup
        if member.state != "waiting" or family in self._sync.families.dirty:
            return ""
        if not message and family.gang and not family.refused:
            part = self._hub.units.get(family.owner)
            if not self._hub.knows_nodes:
                message = "the cluster has no nodes"
            elif part and part.packing and part.packing.reason:
                message = condition_message(part.packing.reason)
        return "" if has_same_cause(_written_reason(member), message) else message

    async def _report(self, member: Member) -> bool:
        if member.family.busy or not (message := self._news(member)):
            return False
        obj, before = member.obj, condition(member.obj, "PodScheduled")
        # Autoscalers add nodes for Unschedulable Pods, which would not lift a holdup.
        reason = "SchedulerError" if member.holdup else "Unschedulable"
        since = before.get("status") == "False" and before.get("lastTransitionTime")
        new = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        others = [c for c in obj.raw["status"].get("conditions", ()) if c["type"] != "PodScheduled"]
        conditions = [*others, new | {"lastTransitionTime": since or format_time(time.time())}]
        await self._context.writer.patch(
            obj, {"status": {"conditions": conditions}}, subresource="status"
        )
        self._context.recorder.record(obj.raw, "FailedScheduling", message, warning=True)
        return True


def _pairs(family: WorkRecord, packing: Packing) -> Iterator[tuple[Member, str]]:
    """Pods and their nodes. Those unlike the first of their pod set wait for the next round."""
    queues = {
        name: iter([each for each in members if each.template == members[0].template])
        for name, members in family.gang.items()
    }
    for seat in packing.reservations:
        for _, member in zip(range(seat.count), queues.get(seat.pod_set, ()), strict=False):
            yield member, seat.node


def _written_reason(member: Member) -> str:
    told = condition(member.obj, "PodScheduled")
    is_ours = told.get("status") == "False" and told.get("reason") != "SchedulingGated"
    return str(told.get("message", "")) if is_ours else ""
