"""Telling each waiting Workload why it waits."""

import time
from collections.abc import Iterator

from apportion._files.schema import Raw
from apportion._kube.controller import lifecycle
from apportion._kube.controller.admitting import write_status
from apportion._kube.controller.desk import Desk, has_same_cause, stated
from apportion._kube.controller.outbox import Reports
from apportion._kube.controller.records import Family, Ticket
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.kueue.status import waiting_reason


class Waiting:
    def __init__(self, desk: Desk) -> None:
        self.reports: Reports[Ticket] = Reports(self._report, desk.outbox)
        self._desk = desk
        self._mirror = desk.mirror
        self._admitter = desk.mirror.engine.hub.admitter
        self._tickets: set[Ticket] = set()

    def note(self, family: Family) -> None:
        for ticket in family.tickets.values():
            if _waits(ticket):
                self._tickets.add(ticket)
                self.reports.add(ticket)
            else:
                self._tickets.discard(ticket)
                self.reports.discard(ticket)

    def sweep(self) -> Iterator[None]:
        """What one Workload waits for can change with any other. Yields after each."""
        known = self._mirror.families.tickets
        for ticket in self._tickets.difference(self.reports):
            if known.get(ticket.obj.key) is not ticket:
                self._tickets.discard(ticket)
            elif self._news(ticket):
                self.reports.add(ticket)
            yield

    def _news(self, ticket: Ticket) -> Raw | None:
        """The status to write, if it differs in more than the figures of its message."""
        obj, family, workload = ticket.obj, ticket.family, ticket.workload
        if family.busy or family in self._mirror.families.dirty or not _waits(ticket):
            return None
        if (why := self._why(ticket)) is None:
            return None
        reason, message = why
        written = lifecycle.condition(obj, "QuotaReserved")
        is_known = written.get("reason") == reason
        is_known = is_known and has_same_cause(written.get("message", ""), message)
        awaits_pods = bool(self._desk.pods_ready(ticket))
        if is_known and ticket.reported == (obj, workload, awaits_pods):
            return None
        status = lifecycle.waiting(
            obj,
            reason,
            written["message"] if is_known else message,
            workload.pod_sets if workload and not self._mirror.complaints.about(obj.ref) else (),
            time.time(),
            awaits_pods=awaits_pods,
        )
        if not lifecycle.is_same(lifecycle.status_of(obj), status):
            return status
        ticket.reported = (obj, workload, awaits_pods)
        return None

    def _why(self, ticket: Ticket) -> tuple[str, str] | None:
        """The reason and the message of its QuotaReserved condition."""
        complaints, family = self._mirror.complaints, ticket.family
        if problem := complaints.about(ticket.obj.ref):
            return "Misconfigured", problem
        if family.top and (problem := complaints.about(family.head)):
            return "Misconfigured", f"its Job is malformed: {problem}"
        if ticket.foreign:
            message = f"it is never admitted: {ticket.foreign}"
            return ("Misconfigured", message) if family.head[:2] == JOB else None
        if ticket.workload is None or ticket.held:
            written = lifecycle.condition(ticket.obj, "QuotaReserved")
            is_deprecated = written.get("reason") == "Pending"
            return ("PendingEvaluation", written["message"]) if is_deprecated else None
        reason = self._admitter.why(ticket.workload.key)
        return waiting_reason(reason), stated(reason)

    async def _report(self, ticket: Ticket) -> bool:
        obj = ticket.obj
        if self._mirror.families.tickets.get(obj.key) is not ticket:
            return False
        if (status := self._news(ticket)) is None:
            return False
        written = await write_status(self._desk.writer, obj, status)
        why = lifecycle.condition(written, "QuotaReserved")
        self._desk.recorder.record(obj.raw, why["reason"], why["message"], warning=True)
        return True


def _waits(ticket: Ticket) -> bool:
    obj = ticket.obj
    if ticket.admission or obj.meta.deletion_timestamp:
        return False
    if ticket.workload:
        return ticket.workload.admission is None
    return not lifecycle.is_finished(obj) and "admission" not in lifecycle.status_of(obj)
