"""Telling each pending Workload why it waits, and where it stands."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from apportion._admit.reasons import BehindHead
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers import messages
from apportion._controller.reconcilers.context import Context, condition_message, has_same_cause
from apportion._controller.reconcilers.start_estimates import StartEstimates
from apportion._controller.reconcilers.workload import write_status
from apportion._controller.writes.work_queue import StatusQueue
from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_same_status, status_of
from apportion._manifests.kueue import transitions
from apportion._manifests.kueue.status import waiting_reason
from apportion._model.reasons import Reason

# With any other reason, its turn would not help it.
_IN_LINE = ("WaitingForQuota", "PendingEvaluation")
_SHORT_WAIT_SECONDS = 3


class _DueStatus(NamedTuple):
    reason: str
    message: str
    lacks_standing: bool


class PendingStatusReconciler:
    def __init__(self, context: Context) -> None:
        self.status_queue = StatusQueue(self._write, context.work_queue)
        self._context, self._sync = context, context.sync
        self._admitter = context.sync.engine.hub.admitter
        self._records: dict[WorkloadRecord, float] = {}  # with when each was first seen to wait
        self._estimates = StartEstimates(context.sync)
        self._firsts: dict[str, str] = {}  # by ClusterQueue, for one resync or write

    def note(self, work: WorkRecord) -> None:
        for record in work.workloads:
            if _is_pending(record):
                self._records.setdefault(record, time.monotonic())
                self.status_queue.add(record)
            else:
                self._records.pop(record, None)
                self.status_queue.discard(record)

    def resync(self) -> Iterator[None]:
        """What one Workload waits for can change with any other. Yields after each."""
        known, self._firsts = self._sync.workloads.records, {}
        for record in self._records.keys() - self.status_queue:
            if known.get(record.obj.key) is not record:
                self._records.pop(record, None)
            elif self._due(record):
                self.status_queue.add(record)
            yield

    def _due(self, record: WorkloadRecord) -> _DueStatus | None:
        """What to write, if that differs in more than the figures of its message."""
        obj, work = record.obj, record.work
        if work.busy or work in self._sync.dirty or not _is_pending(record):
            return None
        if (why := self._why(record)) is None:
            return None
        reason, message = why
        written = condition(obj, "QuotaReserved")
        old = written.get("message", "")
        is_known = written.get("reason") == reason
        is_known = is_known and has_same_cause(old.partition(messages.AS_OF)[0], message)
        # Kueue writes PodsReady apart, and we do not, which leaves us one more write.
        if is_known and record.awaits_pods and reason in _IN_LINE and messages.FIRST not in old:
            is_known = not self._is_first(record)
        if not is_known:
            return _DueStatus(reason, message, lacks_standing=reason in _IN_LINE)
        if record.reported != (inputs := (obj, record.workload, record.awaits_pods)):
            if not is_same_status(status_of(obj), self._status(record, reason, old)):
                return _DueStatus(reason, old, lacks_standing=False)
            record.reported = inputs
        return None

    def _status(self, record: WorkloadRecord, reason: str, message: str) -> Raw:
        obj, workload = record.obj, record.workload
        pod_sets = workload.pod_sets if workload and not self._sync.invalid.problem(obj.ref) else ()
        return transitions.waiting(obj, reason, message, pod_sets, time.time(), record.awaits_pods)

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
        if not isinstance(reason, BehindHead):
            return waiting_reason(reason), self._message(reason, record)
        own, lack = self._message(reason, record), self._admitter.why(reason.head).heading()
        return waiting_reason(reason), f"{own} ({lack})"

    def _message(self, reason: Reason, record: WorkloadRecord) -> str:
        return condition_message(messages.anonymous(self._sync, reason, record.obj.namespace))

    def _is_first(self, record: WorkloadRecord) -> bool:
        queue = self._admitter.cluster_queue(record.obj.key)
        if queue not in self._firsts:
            self._firsts[queue] = self._admitter.queries().first(queue)
        return self._firsts[queue] == record.obj.key

    def _standing(self, record: WorkloadRecord) -> str:
        key = record.obj.key
        if (ahead := self._admitter.queries().ahead(key)) is None:
            return ""
        queue, start = self._admitter.cluster_queue(key), self._estimates.start(key)
        return messages.standing(queue, ahead, start, time.time())

    def _still_due(self, record: WorkloadRecord) -> _DueStatus | None:
        self._firsts = {}
        is_known = self._sync.workloads.records.get(record.obj.key) is record
        return self._due(record) if is_known else None

    def _delay(self, record: WorkloadRecord) -> float:
        """Kueue writes a job's Workload anyway, but one with no owner only once it tries it."""
        left = self._records.get(record, -math.inf) + _SHORT_WAIT_SECONDS - time.monotonic()
        return 0 if left <= 0 or record.is_driven or self._is_first(record) else left

    async def _write(self, record: WorkloadRecord) -> bool:
        key, until_settled = record.obj.key, self._context.work_queue.until_settled
        report = self._still_due(record)
        if report and report.lacks_standing and (seconds := self._delay(record)):
            self.status_queue.add_after(record, seconds)
            return False
        if report and report.lacks_standing and self._estimates.needs_forecast(key):
            await self._estimates.rest()
            await until_settled()
            await self._estimates.forecast(key)
            await until_settled()
            report = self._still_due(record)
        if report is None:
            return False
        message = report.message + (self._standing(record) if report.lacks_standing else "")
        obj, status = record.obj, self._status(record, report.reason, message)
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
