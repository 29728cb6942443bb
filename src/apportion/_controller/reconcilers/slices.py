"""Keeping an elastic job's workload slices at its size, and its Pods within their quota."""

from functools import partial

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.reconcilers.job import JobReconciler
from apportion._controller.reconcilers.workload import WorkloadReconciler
from apportion._controller.writes.work_queue import Write, together
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.queued_pods import has_gate
from apportion._manifests.kueue import names
from apportion._manifests.kueue.ranks import by_pod_set
from apportion._manifests.kueue.slices import (
    current_slices,
    is_elastic,
    needs_new_slice,
    next_slice,
    pod_sets_for,
)

_REPLACED = ("WorkloadSliceReplaced", "Replaced to accommodate a new workload slice")
_OUT_OF_SYNC = ("OutOfSync", "The workload slice is out of sync with its parent job")


class SliceReconciler:
    def __init__(
        self, context: Context, workloads: WorkloadReconciler, jobs: JobReconciler
    ) -> None:
        self._sync, self._writer = context.sync, context.writer
        self._workloads, self._jobs = workloads, jobs

    def reconcile(self, work: WorkRecord) -> Write | None:
        for record in work.workloads:
            if earlier := self._replaced_by(record):
                return partial(self._workloads.finish, earlier, *_REPLACED)
        job = work.job
        if not (job and work.is_of_live_kind and is_elastic(job, self._sync.config.env)):
            return None
        slices = {each.workload: each for each in work.workloads if each.owner and each.workload}
        if not slices or any(self._is_left_alone(each) for each in slices.values()):
            return None
        current = current_slices(list(slices))
        for workload, record in slices.items():
            # An evicted slice keeps its quota until its Pods have gone.
            if workload not in current and not workload.evicting:
                is_replaced = any(each.replaces == workload.key for each in slices)
                why = _REPLACED if is_replaced else _OUT_OF_SYNC
                return partial(self._workloads.finish, record, *why)
        running, latest = slices[current[0]], slices[current[-1]]
        follow = self._jobs.follow(job, latest.obj) if latest is not running else None
        resize = self._recount_reclaimable(job, running) or self._scale(job, latest)
        return resize or follow or self._ungate(running)

    def _is_left_alone(self, record: WorkloadRecord) -> bool:
        obj = record.obj
        return bool(
            record.unmanaged or obj.meta.deletion_timestamp or self._sync.invalid.problem(obj.ref)
        )

    def _replaced_by(self, record: WorkloadRecord) -> WorkloadRecord | None:
        """The slice whose quota this one has taken over, whether or not they have a job."""
        later = record.workload
        if not (later and later.replaces and later.admission) or later.evicting or record.unmanaged:
            return None
        earlier = self._sync.workloads.records.get(later.replaces)
        return earlier if earlier and earlier.workload and not earlier.workload.evicting else None

    def _recount_reclaimable(self, job: Job, record: WorkloadRecord) -> Write | None:
        """Before a scale-down, or the smaller slice would give back the quota of Pods that run."""
        assert record.workload is not None
        own = {each.name: each for each in job.pod_sets}
        fewer = {
            each.name: now.reclaimable
            for each in record.workload.pod_sets
            if (now := own.get(each.name)) and now.count <= each.count
            if now.reclaimable < each.reclaimable
        }
        if not fewer:
            return None
        known = record.obj.at("status.reclaimablePods")
        counts = {each["name"]: each["count"] for each in known} | fewer
        listed = [{"name": name, "count": count} for name, count in counts.items() if count]
        changes = {"status": {"reclaimablePods": listed}}
        return partial(self._writer.patch, record.obj, changes, subresource="status")

    def _scale(self, job: Job, latest: WorkloadRecord) -> Write | None:
        obj, workload = latest.obj, latest.workload
        assert workload is not None
        pod_sets = pod_sets_for(job, obj)
        if pod_sets in (None, obj.raw["spec"]["podSets"]) or workload.evicting:
            return None
        if not needs_new_slice(job, workload):
            return partial(self._writer.patch, obj, {"spec": {"podSets": pod_sets}})
        taken = latest.work.objects.workloads
        new = next_slice(job, self._sync.workloads.manifest(job), obj, taken)
        return partial(self._jobs.create, job.obj, new)

    def _ungate(self, record: WorkloadRecord) -> Write | None:
        """As many Pods as it has quota for, in the order of their names."""
        if not (record.may_run and record.workload):
            return None
        pods, writes = by_pod_set(record.obj, record.work.objects.pods.values()), []
        for pod_set in record.workload.pod_sets:
            own = pods.get(pod_set.name, [])
            gated = [pod.obj for pod in own if has_gate(pod, names.ELASTIC)]
            room = max(pod_set.count - pod_set.reclaimable - len(own) + len(gated), 0)
            for pod in sorted(gated, key=lambda each: each.name)[:room]:
                kept = [g for g in pod.raw["spec"]["schedulingGates"] if g["name"] != names.ELASTIC]
                writes.append(partial(self._writer.patch, pod, {"spec": {"schedulingGates": kept}}))
        return together(writes)
