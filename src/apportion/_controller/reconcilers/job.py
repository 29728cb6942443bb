"""Giving a queued job its Workload, and starting and stopping it as that Workload says."""

from collections.abc import Mapping
from functools import partial

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.reconcilers.workload import WorkloadReconciler, write_status
from apportion._controller.writes.work_queue import Write
from apportion._controller.writes.writer import WriteRefused
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.conditions import condition, is_condition_true
from apportion._manifests.jobs.equivalence import equivalent_to_workload, followed_edits
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.pod_set_info import PodSetInfo, PodSetInfoConflict, pod_set_infos
from apportion._manifests.kueue import names, transitions
from apportion._manifests.kueue.slices import is_elastic, resized
from apportion._manifests.kueue.workloads import ended_with_job
from apportion._manifests.objects import Object
from apportion._manifests.patches import Patch
from apportion._model.workloads import Admission, Workload


class JobReconciler:
    def __init__(self, context: Context, workloads: WorkloadReconciler) -> None:
        self._context, self._sync, self._writer = context, context.sync, context.writer
        self._workloads = workloads

    def reconcile(self, work: WorkRecord) -> Write | None:
        if (job := work.job) is None or not work.is_of_live_kind:
            return None
        if (record := work.job_workload) is None:
            return self._without_workload(work, job) if self._sync.is_queued(job) else None
        workload, obj = record.workload, record.obj
        assert workload is not None
        if self._sync.invalid.problem(obj.ref):
            return None
        admission, scales = workload.admission, is_elastic(job, self._sync.config.env)
        compared = resized(workload, job) if scales else workload
        agrees = (record.unmanaged and admission) or equivalent_to_workload(job, compared, obj)
        # While a later slice awaits its checks, gates hold back only the Pods that it adds.
        has_run = scales and workload.replaces and not job.suspended
        may_run = (has_run or is_condition_true(obj, "Admitted")) and not workload.evicting
        if obj.meta.deletion_timestamp or not (admission and may_run and agrees):
            update = self._upgrade_pod_sets if agrees else self._update_workload
            return self._stop(job, obj) or update(job, record) or self.follow(job, obj)
        if names.STOPPING in job.obj.meta.annotations:
            return self._stop(job, obj)
        if job.suspended and not (record.unmanaged or record.eviction):
            return self._start(job, record, admission)
        return (
            self._reclaim(job, workload, obj)
            or (None if scales else self._delete_duplicate(job, record))
            or self._upgrade_pod_sets(job, record)
            or self.follow(job, obj)
        )

    def pod_set_infos(self, record: WorkloadRecord) -> list[PodSetInfo] | None:
        """What its admission adds to each pod set. None while one of its flavors is missing."""
        assert record.workload is not None
        assert record.workload.admission is not None
        assignments = record.workload.admission.assignments
        used = {name for each in assignments for name in each.flavors.values()}
        flavors = [self._sync.store.get((*kinds.FLAVOR, "", name)) for name in used]
        return pod_set_infos(record.obj, filter(None, flavors)) if all(flavors) else None

    def reclaim(self, workload: Object, counts: Mapping[str, int]) -> Write | None:
        """Give back the quota of so many Pods of each pod set. None is ever taken again."""
        known = {
            each["name"]: each["count"] for each in workload.at("status.reclaimablePods") or ()
        }
        if not (more := {name: n for name, n in counts.items() if n > known.get(name, 0)}):
            return None
        listed = [{"name": name, "count": count} for name, count in sorted((known | more).items())]
        changes = {"status": {"reclaimablePods": listed}}
        return partial(self._writer.patch, workload, changes, subresource="status")

    def _without_workload(self, work: WorkRecord, job: Job) -> Write | None:
        earlier = [each.obj for each in work.workloads if each.owner]
        if not all(map(transitions.is_finished, earlier)) or any(map(ended_with_job, earlier)):
            return None
        if name := names.value_of(job.obj, names.PREBUILT_WORKLOAD):
            return self._adopt(job, name)
        if (write := self._stop(job, None)) or work.gets_no_workload:
            return write
        obj = self._sync.workloads.manifest(job)
        if (existing := self._sync.store.get(obj.ref)) is None:
            return partial(self.create, job.obj, obj)
        is_done = transitions.is_finished(existing) and not existing.meta.deletion_timestamp
        return partial(self._writer.delete, existing) if is_done else None

    def follow(self, job: Job, workload: Object) -> Write | None:
        """Pass on the edits of a job that its Workload can take."""
        if names.value_of(job.obj, names.PREBUILT_WORKLOAD) or workload.meta.deletion_timestamp:
            return None
        changes = followed_edits(job.obj, workload, self._sync.config.env)
        return partial(self._writer.patch, workload, changes) if changes else None

    def _adopt(self, job: Job, name: str) -> Write | None:
        """Make a job the owner of its prebuilt Workload."""
        obj = job.obj
        workload = self._sync.store.get((*kinds.WORKLOAD, obj.namespace, name))
        if workload is None or workload.meta.owner_references:
            return self._stop(job, None)
        owner = {"apiVersion": obj.api_version, "kind": obj.kind, "name": obj.name}
        changes = {"ownerReferences": [{**owner, "uid": obj.meta.uid, "controller": True}]}
        return partial(self._writer.patch, workload, {"metadata": changes})

    def _update_workload(self, job: Job, record: WorkloadRecord) -> Write | None:
        """A stopped job has been edited, so its Workload asks for the wrong thing."""
        obj = record.obj
        assert record.workload is not None
        if obj.meta.deletion_timestamp:
            return None
        if record.workload.admission or not self._sync.is_queued(job):
            return partial(self.delete, job.obj, obj)  # its finalizer waits for the Pods to go
        spec = self._sync.workloads.manifest(job).raw["spec"]
        del spec["active"]
        if names.PRIORITY_CLASS not in job.labels:
            spec = {name: value for name, value in spec.items() if not name.startswith("priority")}
        return partial(self._update, job, obj, spec)

    def _upgrade_pod_sets(self, job: Job, record: WorkloadRecord) -> Write | None:
        """Give Kueue's form to the pod sets of a Workload that an earlier release made."""
        kind, pod_sets = job.integration, record.obj.raw["spec"]["podSets"]
        # A prebuilt Workload is its author's.
        if record.keeps_pod_sets or names.value_of(job.obj, names.PREBUILT_WORKLOAD):
            return None
        if not any(map(kind.is_outdated, pod_sets)):
            return None
        return partial(self._write_pod_sets, record, [*map(kind.workload_pod_set, pod_sets)])

    def _start(self, job: Job, record: WorkloadRecord, admission: Admission) -> Write | None:
        if job.integration.is_run_elsewhere(job.obj) or not (infos := self.pod_set_infos(record)):
            return None
        try:
            patch = job.integration.start(job.obj, job.specs, infos)
        except PodSetInfoConflict as conflict:
            return partial(self._workloads.finish, record, "FailedToStart", str(conflict))
        event = ("Started", f"Admitted by ClusterQueue {admission.cluster_queue}")
        return partial(self._patch, job, patch, event)

    def _stop(self, job: Job, workload: Object | None) -> Write | None:
        """The next step: suspend the job, and then take out what starting it added."""
        kind = job.integration
        if kind.is_run_elsewhere(job.obj) or not (patch := kind.stop(job.obj, job.specs, workload)):
            return None
        why = condition(workload, "Evicted") if workload else {}
        message = why["message"] if why.get("status") == "True" else "it is not admitted"
        return partial(self._patch, job, patch, ("Stopped", f"Suspended: {message}"))

    def _reclaim(self, job: Job, workload: Workload, obj: Object) -> Write | None:
        """A job whose Pods are all done is about to finish, which frees their quota too."""
        pairs = zip(workload.pod_sets, job.pod_sets, strict=False)
        done = {
            s.name: own.reclaimable for s, own in pairs if own.reclaimable and s.count == own.count
        }
        return self.reclaim(obj, done) if 0 < sum(done.values()) < job.pods else None

    def _delete_duplicate(self, job: Job, record: WorkloadRecord) -> Write | None:
        for other in record.work.queued:
            is_duplicate = other is not record and other.owner and not other.unmanaged
            if is_duplicate and not other.obj.meta.deletion_timestamp:
                return partial(self.delete, job.obj, other.obj)
        return None

    async def create(self, owner: Object, workload: Object) -> None:
        await self._writer.create(workload)
        self._context.record_event(owner, "CreatedWorkload", f"Created Workload {workload.path}")

    async def _update(self, job: Job, workload: Object, spec: Raw) -> None:
        await self._writer.patch(workload, {"spec": spec})
        self._context.record_event(job.obj, "UpdatedWorkload", f"Updated Workload {workload.path}")

    async def delete(self, owner: Object, workload: Object) -> None:
        await self._writer.delete(workload)
        self._context.record_event(owner, "DeletedWorkload", f"Deleted Workload {workload.path}")

    async def _write_pod_sets(self, record: WorkloadRecord, pod_sets: list[Raw]) -> None:
        try:
            obj = await self._writer.patch(record.obj, {"spec": {"podSets": pod_sets}})
        except WriteRefused as refusal:
            # Kueue runs a job under either form, so a refusal must delay nothing.
            refusal.log()
            record.keeps_pod_sets = True
            return
        if is_condition_true(obj, "QuotaReserved"):
            # `kubectl wait` ignores the conditions of an earlier generation.
            await write_status(self._writer, obj, transitions.with_current_generation(obj))

    async def _patch(self, job: Job, patch: Patch, event: tuple[str, str]) -> None:
        """The Event is for the step that suspends or resumes it."""
        obj = await self._writer.patch(job.obj, patch.changes, subresource=patch.subresource)
        if job.integration.is_suspended(obj) != job.suspended:
            self._context.record_event(job.obj, *event)
