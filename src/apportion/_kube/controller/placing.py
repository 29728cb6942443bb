"""What is written to a ResourceBinding."""

import time
from functools import partial

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._kube.controller import lifecycle
from apportion._kube.controller.desk import Desk, has_same_cause, stated
from apportion._kube.controller.outbox import Act
from apportion._kube.controller.records import Errand, Family
from apportion._kube.controller.writer import Outdated, merge_patch
from apportion._manifests import karmada
from apportion._manifests.karmada.bindings import OUR_SCHEDULERS
from apportion._manifests.kueue.status import Conditions
from apportion._manifests.objects import Object
from apportion._manifests.values import latest_time
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.errors import InputError
from apportion._model.events import Assume
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.reasons import Reason

# A summary that has not shown a placement by then is taken to include it.
HOLD_SECONDS = 300


class Placing:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._mirror = desk.mirror
        self._engine = desk.mirror.engine

    def recall_holds(self) -> None:
        """Count the placements of the leader before us, where nothing says that they run yet."""
        for family in self._mirror.families.by_key.values():
            errand = family.errand
            if errand is None or errand.binding is None or not errand.binding.previous:
                continue
            status = lifecycle.status_of(errand.obj)
            # With no time, its status was never written, so it has only just been placed.
            at = latest_time([status.get("lastScheduledTime") or ""])
            if not at and not errand.binding.skip_reason:
                at = time.time()
            if at > time.time() - HOLD_SECONDS:
                reports = status.get("aggregatedStatus") or ()
                seen = {each["clusterName"] for each in reports if each.get("health") == "Healthy"}
                clusters = errand.binding.previous
                counted = FrozenMap({name: n for name, n in clusters.items() if name in seen})
                binding = replace(errand.binding, previous=counted)
                self._engine.apply(Assume(binding, ScheduleResult(clusters), at))

    def next_act(self, family: Family, *, adopting: bool = False) -> Act | None:
        """While `adopting`, a binding that says why it is not placed is not told again."""
        errand, task = family.errand, self._engine.work(family.key)
        if errand is None or errand.writing:
            return None
        if problem := self._mirror.complaints.about(errand.obj.ref):
            return self._complain(errand.obj, problem)
        result = task.fit_error or task.result if task else None
        if task is None or task.scheduled_binding is None or result is None:
            return None
        ticket = family.ticket or family.draft
        if ticket and not (ticket.workload and ticket.workload.admission):
            return None  # it goes no further until its admission has been written
        wanted = _written(errand.obj, task.scheduled_binding, result, adopting=adopting)
        if wanted == errand.obj.raw:
            return None
        return partial(self._write, errand, task.scheduled_binding, result)

    def _complain(self, obj: Object, problem: str) -> Act | None:
        if obj.raw["spec"].get("schedulerName", "") not in OUR_SCHEDULERS:
            return None
        if lifecycle.condition(obj, "Scheduled").get("message") == problem:
            return None
        conditions = Conditions(obj, time.time())
        conditions.set("Scheduled", False, "SchedulerError", problem)
        status = lifecycle.status_of(obj) | {"conditions": conditions.written()}
        return partial(self._desk.writer.patch_status, obj, status)

    async def _write(self, errand: Errand, asked: Binding, result: ScheduleResult | Reason) -> None:
        """The spec, and then the status, which names the generation that the first write made."""
        writer, question = self._desk.writer, _question(errand.obj)
        errand.writing = True
        try:
            # Karmada's other controllers write the status too, so a conflict is no reason to stop.
            while _question(obj := errand.obj) == question:
                changes = merge_patch(obj.raw, _written(obj, asked, result))
                status = changes.pop("status", None)
                try:
                    if changes:
                        obj = await writer.patch(obj, changes)
                        if errand.obj.meta.generation < obj.meta.generation:
                            return  # it has been deleted
                        continue
                    if status:
                        await writer.patch(obj, {"status": status}, subresource="status")
                except Outdated:
                    if errand.obj is obj:
                        raise
                    continue
                self._announce(obj, asked, result)
                return
        finally:
            errand.writing = False
            self._desk.touch(errand.family)

    def _announce(self, obj: Object, asked: Binding, result: ScheduleResult | Reason) -> None:
        if isinstance(result, Reason):
            self._desk.announce(obj, "ScheduleBindingFailed", stated(result), warning=True)
        elif not asked.skip_reason:
            self._desk.metrics.decided("placed")
            shares = ", ".join(f"{name}: {count}" for name, count in result.clusters.items())
            self._desk.announce(obj, "ScheduleBindingSucceed", f"Placed on {shares or 'nothing'}")


def _question(obj: Object) -> object:
    """What a binding asks, which our own writes do not change."""
    try:
        binding = karmada.read_binding(obj, "")
    except InputError:
        return None
    is_ours = binding.skip_reason in (None, "settled")
    return replace(binding, previous=EMPTY, skip_reason=None), is_ours


def _written(
    obj: Object, asked: Binding, result: ScheduleResult | Reason, *, adopting: bool = False
) -> Raw:
    raw = karmada.write_binding(obj, asked, result, time.time())
    if not isinstance(result, Reason) or raw is obj.raw:
        return raw
    before, message = lifecycle.condition(obj, "Scheduled"), stated(result)
    is_told = adopting or has_same_cause(before.get("message", ""), message)
    if before.get("status") == "False" and is_told:
        message = before["message"]
    conditions = [
        each | {"message": message} if each["type"] == "Scheduled" else each
        for each in raw["status"]["conditions"]
    ]
    return raw | {"status": raw["status"] | {"conditions": conditions}}
