"""Giving a queued batch Job its Workload, and starting and stopping it as that says."""

from functools import partial

from apportion._controller import job_edits
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.reconcilers.context import ReconcileContext
from apportion._controller.reconcilers.workload import WorkloadReconciler, write_status
from apportion._controller.writes.work_queue import Write
from apportion._controller.writes.writer import WriteRefused, merge_patch
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.conditions import condition, is_condition_true, status_of
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names, transitions
from apportion._manifests.kueue.forming import Queueing, job_pod_set
from apportion._manifests.kueue.workloads import ran_to_its_end
from apportion._manifests.objects import Object


class Jobs:
    def __init__(self, context: ReconcileContext, admitting: WorkloadReconciler) -> None:
        self._context = context
        self._sync = context.sync
        self._writer = context.writer
        self._admitting = admitting

    def reconcile(self, family: WorkRecord) -> Write | None:
        job, ticket = family.job, family.ticket
        if job is None or family.head[:2] != JOB or job_edits.is_run_elsewhere(job.obj):
            return None
        if ticket is None:
            queueing = self._sync.works.queueing(family)
            return self._without_workload(family, job, queueing) if queueing else None
        workload, obj = ticket.workload, ticket.obj
        assert workload is not None
        if self._sync.invalid.about(obj.ref):
            return None
        agrees = job_edits.agrees(job, ticket) or bool(ticket.foreign and workload.admission)
        may_run = (
            is_condition_true(obj, "Admitted") and workload.admission and not workload.evicting
        )
        if obj.meta.deletion_timestamp or not (may_run and agrees):
            mend = self._update_form if agrees else self._update_workload
            return self._stop(job, ticket) or mend(job, ticket)
        if job_edits.STOPPING in job.obj.meta.annotations:
            return self._stop(job, ticket)
        if job.suspended and not (ticket.foreign or ticket.eviction):
            return self._start(job, ticket)
        return (
            self._reclaim(job, ticket)
            or self._drop_extra(job, ticket)
            or self._update_form(job, ticket)
        )

    def _without_workload(self, family: WorkRecord, job: Job, queueing: Queueing) -> Write | None:
        spent = [ticket.obj for ticket in family.tickets.values()]
        if not all(map(transitions.is_finished, spent)) or any(map(ran_to_its_end, spent)):
            return None
        if name := names.marked(job.obj, names.PREBUILT_WORKLOAD):
            return self._claim(job, name)
        if act := self._stop(job, None):
            return act
        obj = self._sync.tickets.draft(job, queueing, family).obj
        if (namesake := self._sync.store.get(obj.ref)) is None:
            return partial(self._create, job, obj)
        is_spent = transitions.is_finished(namesake) and not namesake.meta.deletion_timestamp
        return partial(self._writer.delete, namesake) if is_spent else None

    def _claim(self, job: Job, name: str) -> Write | None:
        """Make a Job the owner of the Workload that someone built for it."""
        obj = job.obj
        workload = self._sync.store.get((*kinds.WORKLOAD, obj.namespace, name))
        if workload is None or workload.meta.owner_references:
            return self._stop(job, None)
        owner = {"apiVersion": obj.api_version, "kind": obj.kind, "name": obj.name}
        owner |= {"uid": obj.meta.uid}
        changes = {"metadata": {"ownerReferences": [{**owner, "controller": True}]}}
        return partial(self._writer.patch, workload, changes)

    def _update_workload(self, job: Job, ticket: WorkloadRecord) -> Write | None:
        """A stopped Job has been edited, so its Workload asks for the wrong thing."""
        obj, queueing = ticket.obj, self._sync.works.queueing(ticket.family)
        assert ticket.workload is not None
        if obj.meta.deletion_timestamp:
            return None
        if ticket.workload.admission or queueing is None:
            return partial(self._delete, job, obj)  # its finalizer waits for the Pods to go
        spec = dict(self._sync.tickets.draft(job, queueing, ticket.family).obj.raw["spec"])
        del spec["active"]
        if names.PRIORITY_CLASS not in job.labels:
            spec = {name: value for name, value in spec.items() if not name.startswith("priority")}
        return partial(self._update, job, obj, spec)

    def _update_form(self, job: Job, ticket: WorkloadRecord) -> Write | None:
        """Give the pod set of a Workload that an earlier release made the form of Kueue's."""
        obj = ticket.obj
        pod_set = obj.raw["spec"]["podSets"][0]
        if "podIndexLabel" in pod_set.get("topologyRequest", ()) or ticket.keeps_pod_sets:
            return None
        # Kueue leaves this label out, and a prebuilt Workload is its author's.
        is_ours = "job-name" in pod_set["template"].get("metadata", {}).get("labels", ())
        if not is_ours or names.marked(job.obj, names.PREBUILT_WORKLOAD):
            return None
        return partial(self._write_pod_set, ticket, job_pod_set(pod_set))

    def _start(self, job: Job, ticket: WorkloadRecord) -> Write | None:
        assert ticket.workload is not None
        assert ticket.workload.admission is not None
        given = ticket.workload.admission.assignments
        flavors = sorted({name for each in given for name in each.flavors.values()})
        found = [self._sync.store.get((*kinds.FLAVOR, "", name)) for name in flavors]
        if not all(found):
            return None
        try:
            spec = job_edits.started(job.obj, ticket.obj, filter(None, found))
        except job_edits.Clash as clash:
            return partial(self._admitting.finish, ticket, "FailedToStart", str(clash))
        message = f"Admitted by ClusterQueue {ticket.workload.admission.cluster_queue}"
        return self._edit(job.obj, spec, ("Started", message))

    def _stop(self, job: Job, ticket: WorkloadRecord | None) -> Write | None:
        """The next step: suspend the Job, and then take out what starting it put in."""
        obj, workload = job.obj, ticket.obj if ticket else None
        if not job.suspended:
            changes: Raw = {"spec": {"suspend": True}}
            if ticket and ticket.workload and ticket.workload.admission:
                changes["metadata"] = {"annotations": {job_edits.STOPPING: "true"}}
            why = condition(workload, "Evicted") if workload else {}
            message = why["message"] if why.get("status") == "True" else "it is not admitted"
            return partial(self._patch, obj, changes, ("Stopped", f"Suspended: {message}"))
        if not job_edits.bears_marks(obj):
            return None
        return self._edit(obj, job_edits.restored(obj, workload), None)

    def _edit(self, obj: Object, spec: Raw, event: tuple[str, str] | None) -> Write:
        changes = {"spec": merge_patch(obj.raw["spec"], spec)}
        if "template" in changes["spec"] and status_of(obj).get("startTime"):
            # The template of a Job that has ever started is immutable.
            changes = {"status": {"startTime": None}}
            return partial(self._writer.patch, obj, changes, subresource="status")
        if job_edits.STOPPING in obj.meta.annotations:
            changes["metadata"] = {"annotations": {job_edits.STOPPING: None}}
        return partial(self._patch, obj, changes, event)

    def _reclaim(self, job: Job, ticket: WorkloadRecord) -> Write | None:
        """Give back the quota of the Pods that will not be needed again."""
        assert ticket.workload is not None
        asked, done = ticket.workload.pod_sets[0], job.pod_sets[0].reclaimable
        if asked.count != job.pods or not asked.reclaimable < done < asked.count:
            return None
        changes = {"status": {"reclaimablePods": [{"name": asked.name, "count": done}]}}
        return partial(self._writer.patch, ticket.obj, changes, subresource="status")

    def _drop_extra(self, job: Job, ticket: WorkloadRecord) -> Write | None:
        for other in ticket.family.tickets.values():
            is_extra = other is not ticket and other.workload and not other.foreign
            if is_extra and not other.obj.meta.deletion_timestamp:
                return partial(self._delete, job, other.obj)
        return None

    async def _create(self, job: Job, workload: Object) -> None:
        await self._writer.create(workload)
        self._context.record_event(job.obj, "CreatedWorkload", f"Created Workload {workload.path}")

    async def _update(self, job: Job, workload: Object, spec: Raw) -> None:
        await self._writer.patch(workload, {"spec": spec})
        self._context.record_event(job.obj, "UpdatedWorkload", f"Updated Workload {workload.path}")

    async def _delete(self, job: Job, workload: Object) -> None:
        await self._writer.delete(workload)
        self._context.record_event(job.obj, "DeletedWorkload", f"Deleted Workload {workload.path}")

    async def _write_pod_set(self, ticket: WorkloadRecord, pod_set: Raw) -> None:
        try:
            obj = await self._writer.patch(ticket.obj, {"spec": {"podSets": [pod_set]}})
        except WriteRefused as refusal:
            # Kueue runs a Job under either form, so a refusal must hold up nothing.
            refusal.log()
            ticket.keeps_pod_sets = True
            return
        if is_condition_true(obj, "QuotaReserved"):
            # `kubectl wait` ignores the conditions of an earlier generation.
            await write_status(self._writer, obj, transitions.with_current_generation(obj))

    async def _patch(self, obj: Object, changes: Raw, event: tuple[str, str] | None) -> None:
        await self._writer.patch(obj, changes)
        if event:
            self._context.record_event(obj, *event)
