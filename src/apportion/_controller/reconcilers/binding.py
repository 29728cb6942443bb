"""What is written to a ResourceBinding."""

import time
from functools import partial

from msgspec.structs import replace

from apportion._controller.cache.records import WorkRecord
from apportion._controller.reconcilers.context import Context, condition_message, has_same_cause
from apportion._controller.writes.work_queue import Write
from apportion._controller.writes.writer import StaleObject, WriteRefused
from apportion._files.schema import Raw
from apportion._manifests import karmada
from apportion._manifests.conditions import condition, status_of
from apportion._manifests.karmada.bindings import OUR_SCHEDULERS
from apportion._manifests.kueue.status import Conditions
from apportion._manifests.objects import Object
from apportion._manifests.patches import merge_patch
from apportion._manifests.values import latest_time
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.errors import InputError
from apportion._model.events import Assume
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.lifecycle import ASSUMED_SECONDS
from apportion._model.reasons import Reason

_Result = ScheduleResult | Reason


class BindingReconciler:
    def __init__(self, context: Context) -> None:
        self._context, self._sync = context, context.sync
        self._engine = context.sync.engine

    def restore_assumed(self) -> None:
        """Count the placements of the last leader, where nothing says that they run yet."""
        for work in self._sync.records.values():
            obj, binding = work.objects.binding, work.binding
            if not (obj and binding and binding.previous):
                continue
            status = status_of(obj)
            # With no time, its status was never written, so it has only just been placed.
            at = latest_time([status.get("lastScheduledTime") or ""])
            if not at and not binding.skip_reason:
                at = time.time()
            if at > time.time() - ASSUMED_SECONDS:
                reports = status.get("aggregatedStatus") or ()
                seen = {each["clusterName"] for each in reports if each.get("health") == "Healthy"}
                counted = FrozenMap(each for each in binding.previous.items() if each[0] in seen)
                result = ScheduleResult(binding.previous)
                self._engine.apply(Assume(replace(binding, previous=counted), result, at))

    def reconcile(self, work: WorkRecord, *, adopting: bool = False) -> Write | None:
        """While `adopting`, a binding that says why it is not placed is not told again."""
        if (obj := work.objects.binding) is None:
            return None
        if problem := self._sync.invalid.problem(obj.ref):
            return self._report_malformed(obj, problem)
        view = self._engine.work(work.spec.key) if work.spec else None
        result = view.fit_error or view.result if view else None
        if view is None or result is None or (asked := view.scheduled_binding) is None:
            return None
        if work.queued and not ((shown := work.queued[0].workload) and shown.admission):
            return None  # it goes no further until its admission has been written
        if _written(obj, asked, result, adopting=adopting) == obj.raw:
            return None
        return partial(self._write, work, obj, asked, result)

    def _report_malformed(self, obj: Object, problem: str) -> Write | None:
        if obj.raw["spec"].get("schedulerName", "") not in OUR_SCHEDULERS:
            return None
        if condition(obj, "Scheduled").get("message") == problem:
            return None
        conditions = Conditions(obj, time.time())
        conditions.set("Scheduled", False, "SchedulerError", problem)
        status = status_of(obj) | {"conditions": conditions.written()}
        return partial(self._context.writer.patch_status, obj, status)

    async def _write(
        self, work: WorkRecord, first: Object, asked: Binding, result: _Result
    ) -> None:
        """The spec, and then the status, which names the generation that the first write made."""
        writer, store, request = self._context.writer, self._sync.store, _request(first)
        work.is_writing_binding = True
        try:
            # Karmada's other controllers write the status too, so a conflict is no reason to stop.
            while (obj := store.get(first.ref)) and _request(obj) == request:
                changes = merge_patch(obj.raw, _written(obj, asked, result))
                status = changes.pop("status", None)
                try:
                    if changes:
                        await writer.patch(obj, changes)
                        continue
                    if status:
                        await writer.patch(obj, {"status": status}, subresource="status")
                except StaleObject:
                    if store.get(obj.ref) is obj:
                        raise
                    continue
                except WriteRefused as refusal:
                    if "FederatedResourceQuota" in refusal.denial:
                        await self._report_over_quota(obj, refusal.denial)
                    raise
                self._record_event(obj, asked, result)
                return
        finally:
            work.is_writing_binding = False

    async def _report_over_quota(self, obj: Object, message: str) -> None:
        """Karmada's webhook enforces the quota, by refusing to let the clusters be written."""
        if condition(obj, "Scheduled").get("message") != message:
            conditions = Conditions(obj, time.time())
            conditions.set("Scheduled", False, "QuotaExceeded", message)
            self._context.record_event(obj, "ScheduleBindingFailed", message, warning=True)
            status = status_of(obj) | {"conditions": conditions.written()}
            await self._context.writer.patch_status(obj, status)

    def _record_event(self, obj: Object, asked: Binding, result: _Result) -> None:
        if isinstance(result, Reason):
            message = condition_message(result)
            self._context.record_event(obj, "ScheduleBindingFailed", message, warning=True)
        elif not asked.skip_reason:
            self._context.metrics.decided("placed")
            shares = ", ".join(f"{name}: {count}" for name, count in result.clusters.items())
            message = f"Placed on {shares or 'nothing'}"
            self._context.record_event(obj, "ScheduleBindingSucceed", message)


def _request(obj: Object) -> object:
    """Which binding this is and what it asks, which our own writes do not change."""
    try:
        binding = karmada.read_binding(obj, "")
    except InputError:
        return None
    is_ours = binding.skip_reason in (None, "settled")
    return obj.meta.uid, replace(binding, previous=EMPTY, skip_reason=None), is_ours


def _written(obj: Object, asked: Binding, result: _Result, *, adopting: bool = False) -> Raw:
    raw = karmada.write_binding(obj, asked, result, time.time())
    if not isinstance(result, Reason) or raw is obj.raw:
        return raw
    before, message = condition(obj, "Scheduled"), condition_message(result)
    is_told = adopting or has_same_cause(before.get("message", ""), message)
    if before.get("status") == "False" and is_told:
        message = before["message"]
    conditions = [
        each | {"message": message} if each["type"] == "Scheduled" else each
        for each in raw["status"]["conditions"]
    ]
    return raw | {"status": raw["status"] | {"conditions": conditions}}
