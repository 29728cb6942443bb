"""Telling each waiting Workload why it waits."""

import time

from apportion._kube.controller import lifecycle
from apportion._kube.controller.admitting import write_status
from apportion._kube.controller.desk import Desk, has_same_cause, stated
from apportion._kube.controller.outbox import Reports
from apportion._kube.controller.records import Family, Ticket
from apportion._manifests.jobs.adapters import JOB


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

    def sweep(self) -> None:
        """What one Workload waits for can change with what happens to any other."""
        known = self._mirror.families.tickets
        for ticket in self._tickets.difference(self.reports):
            if known.get(ticket.obj.key) is not ticket:
                self._tickets.discard(ticket)
            elif self._news(ticket):
                self.reports.add(ticket)

    def _news(self, ticket: Ticket) -> str:
        obj, family = ticket.obj, ticket.family
        if family.busy or family in self._mirror.families.dirty or not _waits(ticket):
            return ""
        message = self._message(ticket)
        written = lifecycle.condition(obj, "QuotaReserved")
        is_current = written.get("observedGeneration", obj.meta.generation) == obj.meta.generation
        return "" if is_current and has_same_cause(written.get("message", ""), message) else message

    def _message(self, ticket: Ticket) -> str:
        complaints, family = self._mirror.complaints, ticket.family
        if problem := complaints.about(ticket.obj.ref):
            return problem
        if family.top and (problem := complaints.about(family.head)):
            return f"its Job is malformed: {problem}"
        if ticket.foreign:
            return f"it is never admitted: {ticket.foreign}" if family.head[:2] == JOB else ""
        if ticket.workload is None or ticket.held:
            return ""
        return stated(self._admitter.why(ticket.workload.key))

    async def _report(self, ticket: Ticket) -> bool:
        obj = ticket.obj
        if self._mirror.families.tickets.get(obj.key) is not ticket:
            return False
        if not (message := self._news(ticket)):
            return False
        await write_status(self._desk.writer, obj, lifecycle.waiting(obj, message, time.time()))
        self._desk.recorder.record(obj.raw, "Pending", message, warning=True)
        return True


def _waits(ticket: Ticket) -> bool:
    obj = ticket.obj
    if ticket.admission or obj.meta.deletion_timestamp:
        return False
    if ticket.workload:
        return ticket.workload.admission is None
    return not lifecycle.is_finished(obj) and "admission" not in lifecycle.status_of(obj)
