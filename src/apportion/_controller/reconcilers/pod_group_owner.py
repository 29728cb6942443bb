"""Giving a StatefulSet or LeaderWorkerSet a Workload for each pod group, and its Pods their group.

From then on the Pods and their Workload are work of their own, as any pod group is.
"""

from collections.abc import Iterator
from functools import partial

from apportion._controller.cache.records import WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.reconcilers.job import JobReconciler
from apportion._controller.writes.work_queue import Write, together
from apportion._files import Document
from apportion._manifests import kinds
from apportion._manifests.jobs.equivalence import followed_edits, has_same_size
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.pod_group_owners import as_group_workload, group_marks, group_names
from apportion._manifests.jobs.registry import POD_GROUP_OWNERS
from apportion._manifests.kueue import names, transitions
from apportion._manifests.kueue.construct import construct_workloads
from apportion._manifests.kueue.queueing import live_queueing
from apportion._manifests.kueue.workloads import ended_with_job
from apportion._manifests.objects import Object
from apportion._model.workloads import Workload


class PodGroupOwnerReconciler:
    def __init__(self, context: Context, jobs: JobReconciler) -> None:
        self._sync, self._writer, self._jobs = context.sync, context.writer, jobs

    def reconcile(self, work: WorkRecord) -> Write | None:
        if not (work.objects.ref[:2] in POD_GROUP_OWNERS and (job := work.job)):
            return None
        env, existing = self._sync.config.env, self._sync.group_workloads.of(job.obj)
        if (queueing := live_queueing(job, env)) is None or queueing.hold:
            return None
        groups = group_names(job)
        if job.obj.group_kind == kinds.STATEFUL_SET and existing:
            groups = [min(existing)]  # an early Kueue named it otherwise
        wanted = next(iter(construct_workloads(job, queueing, env, "")), None)
        writes = self._workloads(job, wanted, groups, existing)
        return together([*writes, *self._members(work, job, groups)])

    def _workloads(
        self, job: Job, wanted: Workload | None, groups: list[str], existing: dict[str, Object]
    ) -> Iterator[Write]:
        for index, name in enumerate(groups):
            if obj := existing.pop(name, None):
                yield from self._update(job, wanted, obj)
            elif wanted and not (wanted.hold and not wanted.hold.HAS_WORKLOAD):
                raw = as_group_workload(
                    self._sync.workloads.manifest(job, wanted).raw, job, name, index
                )
                yield partial(self._jobs.create, job.obj, Object.of(Document(raw)))
        for obj in existing.values():
            if not obj.meta.deletion_timestamp:
                yield partial(self._jobs.delete, job.obj, obj)

    def _update(self, job: Job, wanted: Workload | None, obj: Object) -> Iterator[Write]:
        record = self._sync.workloads.records.get(obj.key)
        if wanted is None or record is None or record.obj is not obj or obj.meta.deletion_timestamp:
            return
        if (workload := record.workload) is None:
            if transitions.is_finished(obj) and not ended_with_job(obj):
                yield partial(self._jobs.delete, job.obj, obj)
        elif not has_same_size(wanted, workload):
            spec = {"podSets": self._sync.workloads.manifest(job, wanted).raw["spec"]["podSets"]}
            update = partial(self._writer.patch, obj, {"spec": spec})
            yield partial(self._jobs.delete, job.obj, obj) if workload.admission else update
        elif changes := followed_edits(job.obj, obj, self._sync.config.env):
            yield partial(self._writer.patch, obj, changes)

    def _members(self, work: WorkRecord, job: Job, groups: list[str]) -> Iterator[Write]:
        for pod in work.objects.pods.values():
            parent = pod.obj.meta.annotations.get(names.SUSPENDING_PARENT)
            is_new = parent == job.integration.framework and not pod.leaving
            if is_new and (marks := group_marks(job, pod.obj, groups)):
                yield partial(self._writer.patch, pod.obj, marks)
