"""Telling each pending Workload why it waits."""

import time
from collections.abc import Iterator

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import Context, condition_message, has_same_cause
from apportion._controller.reconcilers.workload import write_status
from apportion._controller.writes.work_queue import StatusQueue
from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_same_status, status_of
from apportion._manifests.kueue import transitions
from apportion._manifests.kueue.status import waiting_reason


class PendingStatusReconciler:
    def __init__(self, context: Context) -> None:
        self.status_queue = StatusQueue(self._write, context.work_queue)
        self._context, self._sync = context, context.sync
        self._admitter = context.sync.engine.hub.admitter
        self._records: set[WorkloadRecord] = set()

    def note(self, work: WorkRecord) -> None:
        for record in work.workloads:
            if _is_pending(record):
                self._records.add(record)
                self.status_queue.add(record)
            else:
                self._records.discard(record)
                self.status_queue.discard(record)

    def resync(self) -> Iterator[None]:
        """What one Workload waits for can change with any other. Yields after each."""
        known = self._sync.workloads.records
        for record in self._records.difference(self.status_queue):
            if known.get(record.obj.key) is not record:
                self._records.discard(record)
            elif self._new_status(record):
                self.status_queue.add(record)
            yield

    def _new_status(self, record: WorkloadRecord) -> Raw | None:
        """The status to write, if it differs in more than the figures of its message."""
        obj, work, workload = record.obj, record.work, record.workload
        if work.busy or work in self._sync.dirty or not _is_pending(record):
            return None
        if (why := self._why(record)) is None:
            return None
        reason, message = why
        written = condition(obj, "QuotaReserved")
        is_known = written.get("reason") == reason
        is_known = is_known and has_same_cause(written.get("message", ""), message)
        awaits_pods = record.awaits_pods
        if is_known and record.reported == (obj, workload, awaits_pods):
            return None
        status = transitions.waiting(
            obj,
            reason,
            written["message"] if is_known else message,
            workload.pod_sets if workload and not self._sync.invalid.problem(obj.ref) else (),
            time.time(),
            awaits_pods=awaits_pods,
        )
        if not is_same_status(status_of(obj), status):
            return status
        record.reported = (obj, workload, awaits_pods)
        return None

    def _why(self, record: WorkloadRecord) -> tuple[str, str] | None:
        """The reason and the message of its QuotaReserved condition."""
        invalid, job = self._sync.invalid, record.owner
        if problem := invalid.problem(record.obj.ref):
            return "Misconfigured", problem
        if job and (problem := invalid.problem(job.ref)):
            return "Misconfigured", f"its {job.kind} is malformed: {problem}"
        if record.unmanaged:
            message = f"it is never admitted: {record.unmanaged}"
            return ("Misconfigured", message) if job else None
        if record.workload is None or record.gated or record.workload.requeue_at is not None:
            written = condition(record.obj, "QuotaReserved")
            is_deprecated = written.get("reason") == "Pending"
            return ("PendingEvaluation", written["message"]) if is_deprecated else None
        reason = self._admitter.why(record.workload.key)
        return waiting_reason(reason), condition_message(reason)

    async def _write(self, record: WorkloadRecord) -> bool:
        obj = record.obj
        if self._sync.workloads.records.get(obj.key) is not record:
            return False
        if (status := self._new_status(record)) is None:
            return False
        written = await write_status(self._context.writer, obj, status)
        why = condition(written, "QuotaReserved")
        self._context.recorder.record(obj.raw, why["reason"], why["message"], warning=True)
        return True


def _is_pending(record: WorkloadRecord) -> bool:
    obj = record.obj
    if record.admission or obj.meta.deletion_timestamp:
        return False
    if record.workload:
        return record.workload.admission is None
    return not transitions.is_finished(obj) and "admission" not in status_of(obj)
