"""Giving a queued Pod or pod group its Workload, and starting and stopping it as that says."""

import time
from collections.abc import Iterable
from functools import partial

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.reconcilers.job import JobReconciler
from apportion._controller.reconcilers.workload import WorkloadReconciler
from apportion._controller.writes.work_queue import Write, together
from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_condition_true
from apportion._manifests.jobs.equivalence import followed_edits
from apportion._manifests.jobs.pod_group_owners import reference_to
from apportion._manifests.jobs.pod_set_info import PodSetInfoConflict
from apportion._manifests.jobs.queued_pods import QueuedPods, admitted_pod, has_gate
from apportion._manifests.kueue import names, transitions
from apportion._manifests.kueue.status import Conditions
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import format_time

# Kueue's own, so that either of us can change what the other wrote.
_POD_MANAGER, _WORKLOAD_MANAGER = "kueue", "kueue-pod-controller"
_AWAITS_REPLACEMENTS = "WaitingForReplacementPods"


class QueuedPodsReconciler:
    def __init__(
        self, context: Context, workloads: WorkloadReconciler, jobs: JobReconciler
    ) -> None:
        self._context, self._sync, self._writer = context, context.sync, context.writer
        self._workloads, self._jobs = workloads, jobs

    def reconcile(self, work: WorkRecord) -> Write | None:
        if (pods := work.pods) is None:
            return None
        if pods.workload is None:
            write = self._release(pod for pod in pods.pods if pod.leaving)
            if new := work.uncreated_workload:
                return write or partial(self._jobs.create, pods.pods[0].obj, new.obj)
            return write
        record = self._sync.workloads.records[pods.workload.key]
        if record.workload is None:  # A gated Pod may be of the next group with this name.
            return self._release(pod for pod in pods.pods if pod.leaving or not has_gate(pod))
        if record.obj.meta.deletion_timestamp:
            stop = self._stop(pods.dependents, "WorkloadDeleted", "its Workload is deleted")
            return stop or self._release(pod for pod in pods.pods if pod.leaving)
        return (
            self._stop_unadmitted(pods, record.obj)
            or self._own(pods, record.obj)
            or self._delete_excess(pods)
            or self._start(pods, record)
            or self._release(pods.replaced)
            or self._await_replacements(pods, record.obj)
            or self._reclaim(pods, record.obj)
            or self._follow(pods, record.obj)
        )

    def _stop_unadmitted(self, pods: QueuedPods, workload: Object) -> Write | None:
        """A Pod that was never gated is let run until its Workload has been found not to fit."""
        if (evicted := condition(workload, "Evicted")).get("status") == "True":
            reason = f"WorkloadEvictedDueTo{evicted['reason']}"
            return self._stop(pods.started, reason, evicted["message"])
        states = (condition(workload, each).get("status") for each in ("QuotaReserved", "Admitted"))
        is_refused = "False" in states
        return self._stop(pods.started, "NotAdmitted", "it is not admitted") if is_refused else None

    def _stop(self, pods: Iterable[PodObject], reason: str, why: str) -> Write | None:
        return together(partial(self._terminate, pod.obj, reason, why) for pod in pods)

    def _own(self, pods: QueuedPods, workload: Object) -> Write | None:
        """The Workload goes when the last of its Pods has."""
        known = {each.uid for each in workload.meta.owner_references}
        members = (pod.obj for each in pods.counted.values() for pod in each)
        if not (new := [reference_to(pod) for pod in members if pod.meta.uid not in known]):
            return None
        if not (pods.is_group or known):
            new[0]["controller"] = True
        owners = [*workload.raw["metadata"].get("ownerReferences", ()), *new]
        return partial(self._writer.patch, workload, {"metadata": {"ownerReferences": owners}})

    def _delete_excess(self, pods: QueuedPods) -> Write | None:
        excess = (pod.obj for pod in pods.excess if not pod.obj.meta.deletion_timestamp)
        return self._release(pods.excess) or together(partial(self._delete, pod) for pod in excess)

    def _start(self, pods: QueuedPods, record: WorkloadRecord) -> Write | None:
        gated = [(n, pod.obj) for n, each in pods.counted.items() for pod in each if has_gate(pod)]
        if not (gated and record.may_run) or record.unmanaged:
            return None
        if (infos := self._jobs.pod_set_infos(record)) is None:
            return None
        by_name = dict(zip(pods.counted, infos, strict=True))
        try:
            patches = [admitted_pod(p, n, by_name[n], is_group=pods.is_group) for n, p in gated]
        except PodSetInfoConflict as conflict:
            return partial(self._workloads.finish, record, "FailedToStart", str(conflict))
        queue = record.obj.at("status.admission.clusterQueue")
        pairs = zip(gated, patches, strict=True)
        return together(partial(self._ungate, pod, patch, queue) for (_, pod), patch in pairs)

    def _release(self, pods: Iterable[PodObject]) -> Write | None:
        kept = (pod.obj for pod in pods if transitions.has_finalizer(pod.obj, names.MANAGED))
        return together(partial(self._writer.drop_finalizer, pod, names.MANAGED) for pod in kept)

    def _await_replacements(self, pods: QueuedPods, workload: Object) -> Write | None:
        if bool(pods.absent) == is_condition_true(workload, _AWAITS_REPLACEMENTS):
            return None
        reason, message = "PodsReady", "No Pod needs replacing"
        if pods.absent:
            reason, message = "PodsFailed", "Pods that have failed or been deleted need replacing"
            if (evicted := condition(workload, "Evicted")).get("status") == "True":
                reason, message = evicted["reason"], evicted["message"]
        conditions = Conditions(workload, time.time())
        conditions.set(_AWAITS_REPLACEMENTS, bool(pods.absent), reason, message)
        own = [each for each in conditions.written() if each["type"] == _AWAITS_REPLACEMENTS]
        return partial(self._writer.apply_status, workload, {"conditions": own}, _WORKLOAD_MANAGER)

    def _reclaim(self, pods: QueuedPods, workload: Object) -> Write | None:
        return self._jobs.reclaim(workload, pods.succeeded)

    def _follow(self, pods: QueuedPods, workload: Object) -> Write | None:
        first = next((pod.obj for pod in pods.pods if not pod.leaving), None)
        if first is None or pods.is_prebuilt:
            return None
        changes = followed_edits(first, workload, self._sync.config.env)
        return partial(self._writer.patch, workload, changes) if changes else None

    async def _ungate(self, pod: Object, patch: Raw, queue: str) -> None:
        await self._writer.patch(pod, patch)
        self._context.record_event(pod, "Started", f"Admitted by ClusterQueue {queue}")

    async def _terminate(self, pod: Object, reason: str, why: str) -> None:
        """The condition lets its owner tell this from a failure."""
        if not is_condition_true(pod, "TerminationTarget"):
            target = {"type": "TerminationTarget", "status": "True", "reason": reason}
            target |= {"message": why, "lastTransitionTime": format_time(time.time())}
            pod = await self._writer.apply_status(pod, {"conditions": [target]}, _POD_MANAGER)
        self._context.record_event(pod, "Stopped", f"Deleted: {why}")
        await self._writer.delete(pod)

    async def _delete(self, pod: Object) -> None:
        self._context.record_event(pod, "ExcessPodDeleted", "Its group has enough Pods without it")
        await self._writer.delete(pod)
