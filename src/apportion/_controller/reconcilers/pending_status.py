"""Telling each waiting Workload why it waits."""

import time
from collections.abc import Iterator

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import (
    ReconcileContext,
    condition_message,
    has_same_cause,
)
from apportion._controller.reconcilers.workload import write_status
from apportion._controller.writes.work_queue import StatusQueue
from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_same_status, status_of
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.kueue import transitions
from apportion._manifests.kueue.status import waiting_reason


class PendingStatusReconciler:
    def __init__(self, context: ReconcileContext) -> None:
        self.status_queue: StatusQueue[WorkloadRecord] = StatusQueue(
            self._report, context.work_queue
        )
        self._context = context
        self._sync = context.sync
        self._admitter = context.sync.engine.hub.admitter
        self._tickets: set[WorkloadRecord] = set()

    def note(self, family: WorkRecord) -> None:
        for ticket in family.tickets.values():
            if _waits(ticket):
                self._tickets.add(ticket)
                self.status_queue.add(ticket)
            else:
                self._tickets.discard(ticket)
                self.status_queue.discard(ticket)

    def sweep(self) -> Iterator[None]:
        """What one Workload waits for can change with any other. Yields after each."""
        known = self._sync.families.tickets
        for ticket in self._tickets.difference(self.status_queue):
            if known.get(ticket.obj.key) is not ticket:
                self._tickets.discard(ticket)
            elif self._news(ticket):
                self.status_queue.add(ticket)
            yield

    def _news(self, ticket: WorkloadRecord) -> Raw | None:
        """The status to write, if it differs in more than the figures of its message."""
        obj, family, workload = ticket.obj, ticket.family, ticket.workload
        if family.busy or family in self._sync.families.dirty or not _waits(ticket):
            return None
        if (why := self._why(ticket)) is None:
            return None
        reason, message = why
        written = condition(obj, "QuotaReserved")
        is_known = written.get("reason") == reason
        is_known = is_known and has_same_cause(written.get("message", ""), message)
        awaits_pods = bool(self._context.pods_ready(ticket))
        if is_known and ticket.reported == (obj, workload, awaits_pods):
            return None
        status = transitions.waiting(
            obj,
            reason,
            written["message"] if is_known else message,
            workload.pod_sets if workload and not self._sync.invalid.about(obj.ref) else (),
            time.time(),
            awaits_pods=awaits_pods,
        )
        if not is_same_status(status_of(obj), status):
            return status
        ticket.reported = (obj, workload, awaits_pods)
        return None

    def _why(self, ticket: WorkloadRecord) -> tuple[str, str] | None:
        """The reason and the message of its QuotaReserved condition."""
        invalid, family = self._sync.invalid, ticket.family
        if problem := invalid.about(ticket.obj.ref):
            return "Misconfigured", problem
        if family.top and (problem := invalid.about(family.head)):
            return "Misconfigured", f"its Job is malformed: {problem}"
        if ticket.foreign:
            message = f"it is never admitted: {ticket.foreign}"
            return ("Misconfigured", message) if family.head[:2] == JOB else None
        if ticket.workload is None or ticket.held:
            written = condition(ticket.obj, "QuotaReserved")
            is_deprecated = written.get("reason") == "Pending"
            return ("PendingEvaluation", written["message"]) if is_deprecated else None
        reason = self._admitter.why(ticket.workload.key)
        return waiting_reason(reason), condition_message(reason)

    async def _report(self, ticket: WorkloadRecord) -> bool:
        obj = ticket.obj
        if self._sync.families.tickets.get(obj.key) is not ticket:
            return False
        if (status := self._news(ticket)) is None:
            return False
        written = await write_status(self._context.writer, obj, status)
        why = condition(written, "QuotaReserved")
        self._context.recorder.record(obj.raw, why["reason"], why["message"], warning=True)
        return True


def _waits(ticket: WorkloadRecord) -> bool:
    obj = ticket.obj
    if ticket.admission or obj.meta.deletion_timestamp:
        return False
    if ticket.workload:
        return ticket.workload.admission is None
    return not transitions.is_finished(obj) and "admission" not in status_of(obj)
