"""Kueue's `objectRetentionPolicies`: deleting finished Workloads, and jobs that it deactivated."""

import time
from functools import partial

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.writes.work_queue import Write, together
from apportion._manifests.conditions import condition
from apportion._manifests.objects import Object
from apportion._manifests.values import latest_time


class RetentionReconciler:
    def __init__(self, context: Context) -> None:
        self._context = context

    def reconcile(self, work: WorkRecord) -> Write | None:
        retention = self._context.sync.config.env.configuration.retention
        if retention is None:
            return None
        for record in work.workloads:
            obj, workload = record.obj, record.workload
            if workload is None:
                doomed, why = [obj], "it finished"
                is_due = self._is_due(record, "Finished", "", retention.after_finished)
            elif not (workload.active or workload.admission):
                doomed, why = _runs_under(record), "it was deactivated"
                period = retention.after_deactivated
                # Only a cause shows that no person deactivated it.
                is_due = self._is_due(record, "Evicted", "DeactivatedDueTo", period)
            else:
                continue
            left = (each for each in doomed if is_due and not each.meta.deletion_timestamp)
            if write := together(partial(self._delete, each, why) for each in left):
                return write
        return None

    def _is_due(self, record: WorkloadRecord, kind: str, reason: str, period: float | None) -> bool:
        """Whether a period has passed since a condition came true. If not, it is awaited."""
        found = condition(record.obj, kind)
        if period is None or found.get("status") != "True":
            return False
        if not found["reason"].startswith(reason):
            return False
        due = latest_time([found["lastTransitionTime"]]) + period
        self._context.enqueue_at(record.work, due)
        return due <= time.time()

    async def _delete(self, obj: Object, why: str) -> None:
        self._context.record_event(obj, "Deleted", f"Its retention period has passed since {why}")
        await self._context.writer.delete(obj)


def _runs_under(record: WorkloadRecord) -> list[Object]:
    """Its job, or its Pods unless their owner would only make them again."""
    pods = record.work.pods
    if pods and not pods.is_serving:
        return [pod.obj for pod in pods.pods]
    return [record.owner] if record.owner else []
