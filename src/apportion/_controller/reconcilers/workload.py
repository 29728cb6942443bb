"""What is written to a Workload, other than why it waits."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from functools import partial

from msgspec.structs import replace

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers import messages
from apportion._controller.reconcilers.context import Context
from apportion._controller.writes.work_queue import Write
from apportion._controller.writes.writer import Writer
from apportion._engine import Admitted, Evicted, Requeued
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.conditions import condition, is_condition_true, is_same_status, status_of
from apportion._manifests.jobs.registry import LIVE_INTEGRATIONS
from apportion._manifests.join.owners import direct_owner, owner_ref
from apportion._manifests.kueue import transitions
from apportion._manifests.objects import Object
from apportion._model.holds import OnHold
from apportion._model.workloads import Admission, Eviction, Workload

log = logging.getLogger(__name__)

# Kueue's own, so that either of us can remove what the other wrote.
_MANAGER = "kueue-admission"
_READINESS_MANAGER = "kueue-job-controller-PodsReady"
_CREATION_SECONDS = 30  # how long an Event waits for the preemptor's Workload to be created
_NO_LONGER_ON_HOLD = ("PendingEvaluation", "It is no longer on hold")
_DEACTIVATIONS = {
    "MaximumExecutionTimeExceeded": "it exceeded its maximum execution time",
    "RequeuingLimitExceeded": "its Pods were not ready, too many times",
}
_OUR_FIELDS = (
    *("admission", "admissionChecks", "requeueState", "accumulatedPastExecutionTimeSeconds"),
    *("resourceRequests", "schedulingStats", "clusterName", "nominatedClusterNames"),
    *("unhealthyNodes", "preemptionGates"),
)
_OUR_CONDITIONS = (
    *("QuotaReserved", "Admitted", "Evicted", "Preempted", "Requeued"),
    *("DeactivationTarget", "Finished", "PodsReady", "BlockedOnPreemptionGates"),
)


class WorkloadReconciler:
    def __init__(self, context: Context) -> None:
        self._context, self._sync = context, context.sync
        self._admitter = context.sync.engine.hub.admitter

    def note(self, decision: Admitted | Evicted | Requeued, work: WorkRecord) -> None:
        """Assume a decision until it is written."""
        key = decision.eviction.victim if isinstance(decision, Evicted) else decision.workload
        record = work.uncreated_workload or self._sync.workloads.records[key]
        if isinstance(decision, Admitted):
            record.admission = decision.admission
        elif isinstance(decision, Requeued):
            record.ended_backoff = record.workload.requeue_at if record.workload else None
        else:
            record.eviction = decision.eviction
            self._context.enqueue(work)  # its admission may be one that need not be written

    def reconcile(self, work: WorkRecord) -> Write | None:
        for record in work.workloads:
            if not record.writing and (write := self._ending(record) or self._next(record)):
                return write
        return None

    def _ending(self, record: WorkloadRecord) -> Write | None:
        obj, job = record.obj, record.owner
        is_finished = transitions.is_finished(obj)
        if is_finished or obj.meta.deletion_timestamp:
            is_free = is_finished or not record.is_driven or self._has_stopped(record)
            if is_free and transitions.has_finalizer(obj):
                return partial(self._context.writer.drop_finalizer, obj, transitions.IN_USE)
            return None
        if _is_orphan(record) or transitions.has_lost_its_job(obj):
            return partial(self.finish, record, "OwnerNotFound", "Its owner no longer exists")
        finished: tuple[str, str] | None = None
        if job:
            finished = LIVE_INTEGRATIONS[job.group_kind].finished(job)
        elif (pods := record.work.pods) and (ending := pods.ending()) and self._has_stopped(record):
            finished = ending
        return partial(self.finish, record, *finished) if finished else None

    def _next(self, record: WorkloadRecord) -> Write | None:
        obj, workload = record.obj, record.workload
        if workload is None or obj.meta.deletion_timestamp:
            return None
        if workload.evicting and record.is_driven and self._has_stopped(record):
            released = transitions.released(obj, time.time(), awaits_pods=record.awaits_pods)
            return partial(self._write, record, released)
        if record.unmanaged or self._sync.invalid.problem(obj.ref):
            return self._readiness(record)  # or Kueue would evict it on its return
        if workload.active and (
            write := self._hold(record, workload) or self._deactivation(record, workload)
        ):
            return write
        if record.eviction and workload.admission:
            return partial(self._evict, record, workload, record.eviction)
        if workload.active and record.ended_backoff is not None:
            return partial(self._write, record, transitions.backed_off(obj, time.time()))
        if record.admission:
            return partial(self._admit, record, workload, record.admission)
        if workload.admission:
            return None if workload.evicting else self._while_reserving(record, workload)
        status = None if workload.active else transitions.deactivated_status(obj, time.time())
        is_new = status and not is_same_status(status_of(obj), status)
        return partial(self._write, record, status) if status and is_new else None

    def _deactivation(self, record: WorkloadRecord, workload: Workload) -> Write | None:
        """As under Kueue: first the cause, then `spec.active`. The engine then evicts it."""
        if is_condition_true(record.obj, "DeactivationTarget"):
            return partial(self._context.writer.patch, record.obj, {"spec": {"active": False}})
        for check, state in workload.checks.items():
            if state == "Rejected":
                why = f"admission check {check} rejected it"
                return partial(self._deactivate, record, "AdmissionCheck", why)
        if cause := record.eviction and record.eviction.deactivation:
            return partial(self._deactivate, record, cause, _DEACTIVATIONS[cause])
        return None

    def _hold(self, record: WorkloadRecord, workload: Workload) -> Write | None:
        """It leaves its queue while its owner is on hold, and gives up its quota with its Pods."""
        if record.is_on_hold in (None, isinstance(workload.hold, OnHold)):
            return None
        if workload.admission and record.work.pods and not self._has_stopped(record):
            return None
        why = ("OnHold", OnHold.MESSAGE) if record.is_on_hold else _NO_LONGER_ON_HOLD
        status = transitions.waiting(record.obj, *why, (), time.time(), record.awaits_pods)
        return partial(self._write, record, status)

    def _readiness(self, record: WorkloadRecord) -> Write | None:
        if not record.new_readiness:
            return None
        ready = transitions.readiness(record.obj, record.new_readiness, time.time())
        status = {"conditions": [ready]}
        return partial(self._context.writer.apply_status, record.obj, status, _READINESS_MANAGER)

    def _while_reserving(self, record: WorkloadRecord, workload: Workload) -> Write | None:
        """The admission checks that it awaits may change before it is admitted."""
        obj, admission = record.obj, self._admitter.admission(workload.key)
        if record.new_readiness or admission is None or is_condition_true(obj, "Admitted"):
            return self._readiness(record)
        is_new = not is_same_status(status_of(obj), self._admitted(record, workload, admission))
        return partial(self._admit, record, workload, admission) if is_new else None

    def _has_stopped(self, record: WorkloadRecord) -> bool:
        """Whether its job or its queued Pods no longer run under a Workload."""
        work, job = record.work, record.owner
        # Atomic admission would find a terminating Pod's node still full, and preempt more.
        is_atomic = self._sync.engine.options.atomic
        if record is not work.job_workload:
            return True
        if job is None:
            due = work.pods.stopped_at(until_gone=is_atomic) if work.pods else 0
            self._context.enqueue_at(work, due)
            return due <= time.time()
        if (kind := LIVE_INTEGRATIONS[job.group_kind]).is_run_elsewhere(job):
            return True
        if work.job and not work.job.is_stopped:
            return False
        if kind.active(job) and not job.meta.deletion_timestamp:
            return False
        pods = work.objects.pods.values()
        return all(pod.leaving and not (is_atomic and pod.occupies_node) for pod in pods)

    async def finish(self, record: WorkloadRecord, reason: str, message: str) -> None:
        await self._write(record, transitions.finished(record.obj, reason, message, time.time()))
        log.info(message, extra={"object": record.obj.subject, "reason": "Finished"})
        pods = record.work.pods.pods if record.work.pods else ()
        if job := record.owner or next((pod.obj for pod in pods), None):
            message = f"Workload {record.obj.path} has finished"
            self._context.recorder.record(job.raw, "FinishedWorkload", message)

    def _admitted(self, record: WorkloadRecord, workload: Workload, admission: Admission) -> Raw:
        obj, now = record.obj, time.time()
        return transitions.admitted(obj, workload, admission, now, awaits_pods=record.awaits_pods)

    async def _admit(self, record: WorkloadRecord, workload: Workload, given: Admission) -> None:
        obj, queue = record.obj, given.cluster_queue
        await self._write(record, self._admitted(record, workload, given))
        self._context.metrics.decided("reserved" if given.is_reserved_only else "admitted")
        reserved = f"Quota reserved in ClusterQueue {queue}"
        if given.is_reserved_only:
            self._context.record_event(obj, "QuotaReserved", reserved)
            return
        if not is_condition_true(obj, "QuotaReserved"):
            self._context.recorder.record(obj.raw, "QuotaReserved", reserved)
        self._context.record_event(obj, "Admitted", f"Admitted by ClusterQueue {queue}")

    async def _evict(self, record: WorkloadRecord, workload: Workload, eviction: Eviction) -> None:
        preemptor = eviction.preemptor
        if preemptor:
            named = messages.name_for(self._sync, preemptor, record.obj.namespace)
            eviction = replace(eviction, preemptor=named)
        status = transitions.evicted(record.obj, workload, eviction, time.time())
        obj = await self._write(record, status)
        self._context.metrics.decided("evicted")
        reason = condition(obj, "Evicted")["reason"]
        is_timeout = eviction.reason == "PodsReadyTimeout"
        message = "Its Pods were not ready in time" if is_timeout else f"It was {eviction}"
        self._context.record_event(obj, f"EvictedDueTo{reason}", message)
        if preemptor:
            self._context.recorder.record(obj.raw, "Preempted", message)
            victim = messages.name_for(self._sync, obj.key, preemptor.partition("/")[0])
            message = f"Preempted {victim} in ClusterQueue {eviction.cluster_queue}"
            self._tell_preemptor(preemptor, message, _CREATION_SECONDS)

    def _tell_preemptor(self, key: str, message: str, seconds: int) -> None:
        """A job can preempt before its Workload exists."""
        if preemptor := self._sync.workloads.records.get(key):
            tell = partial(self._context.recorder.record, preemptor.obj.raw)
            tell("PreemptedWorkload", message)
            # Its victims often stop before its status would say so.
            tell(
                "WaitingForPreemptedWorkloads", "It waits for preempted work to stop", warning=True
            )
        elif seconds:
            loop = asyncio.get_running_loop()
            loop.call_later(1, self._tell_preemptor, key, message, seconds - 1)

    async def _deactivate(self, record: WorkloadRecord, cause: str, why: str) -> None:
        status = transitions.to_be_deactivated(record.obj, cause, why, time.time())
        await self._write(record, status)
        reason = "AdmissionCheckRejected" if cause == "AdmissionCheck" else cause
        self._context.record_event(record.obj, reason, f"Deactivated: {why}", warning=True)

    async def _write(self, record: WorkloadRecord, status: Raw) -> Object:
        record.writing = True
        try:
            return await write_status(self._context.writer, record.obj, status)
        finally:
            record.writing = False
            self._context.enqueue(record.work)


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


def _is_orphan(record: WorkloadRecord) -> bool:
    """Whether the server has said that its owner, a Pod or a job that we start, has gone."""
    work, ref = record.work, owner_ref(record.obj)
    if not (work.is_orphan and ref and ref[:2] in (*LIVE_INTEGRATIONS, kinds.POD)):
        return False
    return work.unseen_owner == (ref, direct_owner(record.obj).uid)
