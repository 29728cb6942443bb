"""What is written to a Workload, other than why it waits."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from functools import partial

from apportion._controller import job_edits
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import ReconcileContext
from apportion._controller.writes.work_queue import Write
from apportion._controller.writes.writer import Writer
from apportion._engine import Admitted, Evicted
from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_condition_true, is_same_status, status_of
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.kueue import transitions
from apportion._manifests.kueue.configuration import PodsReady
from apportion._manifests.objects import Object
from apportion._model.workloads import Admission, Eviction, Workload

log = logging.getLogger(__name__)

# Kueue's own, so that either of us can take away what the other wrote.
_MANAGER = "kueue-admission"
_READINESS_MANAGER = "kueue-job-controller-PodsReady"
_CREATION_SECONDS = 30  # how long an Event waits for the preemptor's Workload to be created
_OUR_FIELDS = (
    *("admission", "admissionChecks", "requeueState", "accumulatedPastExecutionTimeSeconds"),
    *("resourceRequests", "schedulingStats", "clusterName", "nominatedClusterNames"),
    *("unhealthyNodes", "preemptionGates"),
)
_OUR_CONDITIONS = frozenset(
    {
        *("QuotaReserved", "Admitted", "Evicted", "Preempted", "Requeued"),
        *("DeactivationTarget", "Finished", "PodsReady"),
    }
)


class WorkloadReconciler:
    def __init__(self, context: ReconcileContext) -> None:
        self._context = context
        self._sync = context.sync
        self._admitter = context.sync.engine.hub.admitter

    def note(self, decision: Admitted | Evicted, family: WorkRecord) -> None:
        tickets = self._sync.families.tickets
        if isinstance(decision, Admitted):
            (family.draft or tickets[decision.workload]).admission = decision.admission
        else:
            (family.draft or tickets[decision.eviction.victim]).eviction = decision.eviction
            self._context.touch(family)  # its admission may be one that need not be written

    def reconcile(self, family: WorkRecord) -> Write | None:
        for ticket in family.tickets.values():
            if not ticket.writing and (act := self._ending(ticket) or self._next(ticket)):
                return act
        return None

    def _ending(self, ticket: WorkloadRecord) -> Write | None:
        obj, family = ticket.obj, ticket.family
        job = _job_of(family)
        is_finished = transitions.is_finished(obj)
        if is_finished or obj.meta.deletion_timestamp:
            is_free = is_finished or job is None or self._job_has_stopped(ticket, job)
            if is_free and transitions.has_finalizer(obj):
                return partial(self._context.writer.drop_finalizer, obj, transitions.IN_USE)
            return None
        if family.is_orphan or transitions.has_lost_its_job(obj):
            return partial(self.finish, ticket, "OwnerNotFound", "Its owner no longer exists")
        for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
            if job and is_condition_true(job, kind):
                message = condition(job, kind).get("message") or f"The Job is {kind}"
                return partial(self.finish, ticket, reason, message)
        return None

    def _next(self, ticket: WorkloadRecord) -> Write | None:
        obj, workload = ticket.obj, ticket.workload
        if workload is None or obj.meta.deletion_timestamp:
            return None
        job = _job_of(ticket.family)
        if workload.evicting and job and self._job_has_stopped(ticket, job):
            awaits_pods = bool(self._context.pods_ready(ticket))
            status = transitions.released(obj, time.time(), awaits_pods=awaits_pods)
            return partial(self._write, ticket, status)
        if ticket.foreign or self._sync.invalid.about(obj.ref):
            return self._readiness(ticket, workload)  # or Kueue would evict it on its return
        if workload.active and is_condition_true(obj, "DeactivationTarget"):
            return partial(self._context.writer.patch, obj, {"spec": {"active": False}})
        if workload.active and (check := _rejecting_check(workload)):
            why = f"admission check {check} rejected it"
            return partial(self._deactivate, ticket, "AdmissionCheck", why)
        if ticket.eviction and workload.admission:
            return partial(self._evict, ticket, workload, ticket.eviction)
        if ticket.admission:
            return partial(self._admit, ticket, workload, ticket.admission)
        if not workload.admission:
            return self._while_waiting(ticket, workload)
        if workload.evicting:
            return None
        return self._readiness(ticket, workload) or self._while_reserving(ticket, workload)

    def _readiness(self, ticket: WorkloadRecord, workload: Workload) -> Write | None:
        """Until a Workload has quota, its PodsReady condition goes with the other writes."""
        obj, family, rules = ticket.obj, ticket.family, self._context.pods_ready(ticket)
        if not (rules and family.top and workload.admission and ticket is family.ticket):
            return None
        is_ready = job_edits.is_ready(family.top)
        reason = transitions.readiness_reason(
            obj,
            rules,
            is_ready=is_ready,
            has_run=is_ready or job_edits.has_run(family),
            unwatched_until=0 if ticket.is_readiness_kept else time.time(),
        )
        if reason == condition(obj, "PodsReady").get("reason"):
            ticket.is_readiness_kept = True
            return None
        status = {"conditions": [transitions.readiness(obj, reason, time.time())]}
        return partial(self._context.writer.apply_status, obj, status, _READINESS_MANAGER)

    def _while_waiting(self, ticket: WorkloadRecord, workload: Workload) -> Write | None:
        obj, now = ticket.obj, time.time()
        if not workload.active:
            return self._write_if_new(ticket, transitions.deactivated_status(obj, now))
        if not (moment := transitions.requeue_time(obj)):
            return None
        if moment > now:
            self._context.requeue_after(ticket.family, moment)
            return None
        return partial(self._write, ticket, transitions.backed_off(obj, now))

    def _while_reserving(self, ticket: WorkloadRecord, workload: Workload) -> Write | None:
        obj, family, now = ticket.obj, ticket.family, time.time()
        if not is_condition_true(obj, "Admitted"):
            admission = self._admitter.admission(workload.key)
            if admission is None or is_same_status(
                status_of(obj), self._admitted(ticket, workload, admission)
            ):
                return None
            return partial(self._admit, ticket, workload, admission)
        if moment := transitions.must_end_by(obj):
            if moment <= now:
                why = "it exceeded its maximum execution time"
                return partial(self._deactivate, ticket, "MaximumExecutionTimeExceeded", why)
            self._context.requeue_after(family, moment)
        rules = self._context.pods_ready(ticket)
        if rules and family.job and ticket is family.ticket:
            return self._await_pods(ticket, workload, rules)
        return None

    def _await_pods(
        self, ticket: WorkloadRecord, workload: Workload, rules: PodsReady
    ) -> Write | None:
        obj, now = ticket.obj, time.time()
        if (moment := transitions.ready_by(obj, rules)) is None:
            return None
        if moment > now:
            self._context.requeue_after(ticket.family, moment)
            return None
        if rules.backoff_limit is not None and transitions.requeues(obj) >= rules.backoff_limit:
            why = "its Pods were not ready, too many times"
            return partial(self._deactivate, ticket, "RequeuingLimitExceeded", why)
        status = transitions.timed_out(obj, workload, rules, now)
        return partial(self._write_eviction, ticket, status, "Its Pods were not ready in time")

    def _job_has_stopped(self, ticket: WorkloadRecord, job: Object) -> bool:
        """Whether a Job no longer runs under this Workload."""
        family = ticket.family
        if ticket is not family.ticket or job_edits.is_run_elsewhere(job):
            return True
        if family.job and not (family.job.suspended and not job_edits.bears_marks(job)):
            return False
        if not job.meta.deletion_timestamp and status_of(job).get("active"):
            return False
        # Atomic admission would find the nodes still full, and preempt more.
        lingering = self._sync.engine.options.atomic and family.states["terminating"]
        states = family.states
        return not (lingering or states["waiting"] or states["unbound"] or states["bound"])

    async def finish(self, ticket: WorkloadRecord, reason: str, message: str) -> None:
        await self._write(ticket, transitions.finished(ticket.obj, reason, message, time.time()))
        log.info(message, extra={"object": ticket.obj.subject, "reason": "Finished"})
        if job := _job_of(ticket.family):
            message = f"Workload {ticket.obj.path} has finished"
            self._context.recorder.record(job.raw, "FinishedWorkload", message)

    def _admitted(self, ticket: WorkloadRecord, workload: Workload, admission: Admission) -> Raw:
        awaits_pods = bool(self._context.pods_ready(ticket))
        now = time.time()
        return transitions.admitted(ticket.obj, workload, admission, now, awaits_pods=awaits_pods)

    async def _admit(
        self, ticket: WorkloadRecord, workload: Workload, admission: Admission
    ) -> None:
        obj, queue = ticket.obj, admission.cluster_queue
        await self._write(ticket, self._admitted(ticket, workload, admission))
        self._context.metrics.decided("reserved" if admission.awaited_checks else "admitted")
        reserved = f"Quota reserved in ClusterQueue {queue}"
        if admission.awaited_checks:
            self._context.record_event(obj, "QuotaReserved", reserved)
            return
        if not is_condition_true(obj, "QuotaReserved"):
            self._context.recorder.record(obj.raw, "QuotaReserved", reserved)
        self._context.record_event(obj, "Admitted", f"Admitted by ClusterQueue {queue}")

    async def _evict(self, ticket: WorkloadRecord, workload: Workload, eviction: Eviction) -> None:
        obj, message = ticket.obj, f"It was {eviction}"
        status = transitions.evicted(obj, workload, eviction, time.time())
        await self._write_eviction(ticket, status, message)
        if eviction.preemptor:
            self._context.recorder.record(obj.raw, "Preempted", message)
            message = f"Preempted Workload {obj.path} in ClusterQueue {eviction.cluster_queue}"
            self._tell_preemptor(eviction.preemptor, message, _CREATION_SECONDS)

    async def _write_eviction(self, ticket: WorkloadRecord, status: Raw, message: str) -> None:
        written = await self._write(ticket, status)
        self._context.metrics.decided("evicted")
        reason = condition(written, "Evicted")["reason"]
        self._context.record_event(written, f"EvictedDueTo{reason}", message)

    def _tell_preemptor(self, key: str, message: str, seconds: int) -> None:
        """A Job can preempt before its Workload exists."""
        if ticket := self._sync.families.tickets.get(key):
            record = partial(self._context.recorder.record, ticket.obj.raw)
            record("PreemptedWorkload", message)
            # Its victims often stop before its status would say so.
            record("WaitingForPreemptedWorkloads", "It waits for its victims to stop", warning=True)
        elif seconds:
            loop = asyncio.get_running_loop()
            loop.call_later(1, self._tell_preemptor, key, message, seconds - 1)

    async def _deactivate(self, ticket: WorkloadRecord, cause: str, why: str) -> None:
        """The next write sets `spec.active`, and the engine then evicts it."""
        await self._write(
            ticket, transitions.to_be_deactivated(ticket.obj, cause, why, time.time())
        )
        reason = "AdmissionCheckRejected" if cause == "AdmissionCheck" else cause
        self._context.record_event(ticket.obj, reason, f"Deactivated: {why}", warning=True)

    def _write_if_new(self, ticket: WorkloadRecord, status: Raw) -> Write | None:
        is_new = not is_same_status(status_of(ticket.obj), status)
        return partial(self._write, ticket, status) if is_new else None

    async def _write(self, ticket: WorkloadRecord, status: Raw) -> Object:
        ticket.writing = True
        try:
            return await write_status(self._context.writer, ticket.obj, status)
        finally:
            ticket.writing = False
            self._context.touch(ticket.family)


def write_status(writer: Writer, obj: Object, status: Raw) -> Awaitable[Object]:
    """Apply the part of a Workload's status that is Kueue's."""
    old = status_of(obj)
    if _paths(old) - _paths(status):
        # An apply removes only what no other manager has written too.
        return writer.patch_status(obj, status, _MANAGER)
    ours = {name: status[name] for name in _OUR_FIELDS if name in status}
    conditions = [each for each in status["conditions"] if each["type"] in _OUR_CONDITIONS]
    return writer.apply_status(obj, ours | {"conditions": conditions}, _MANAGER)


def _paths(status: Raw) -> set[str]:
    """The fields, list entries and conditions that a step of ours may remove.

    Only an apply ever writes `resourceRequests`, so the admission's apply can remove it.
    """
    checks = status.get("admissionChecks") or ()
    return {
        *(status.keys() - {"resourceRequests"}),
        *(f"requeueState.{name}" for name in status.get("requeueState") or ()),
        *(f"condition {each['type']}" for each in status.get("conditions") or ()),
        *(f"check {each['name']}.{name}" for each in checks for name in each),
    }


def _job_of(family: WorkRecord) -> Object | None:
    return family.top if family.head[:2] == JOB else None


def _rejecting_check(workload: Workload) -> str:
    return next((name for name, state in workload.checks.items() if state == "Rejected"), "")
