"""A Workload as the engine should have it: what the cluster shows, and what we have decided."""

import logging
import time

from msgspec.structs import replace

from apportion._controller import job_edits
from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.invalid_objects import InvalidObjects, check_annotations
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._engine import Engine
from apportion._files import Document
from apportion._manifests import kinds
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.jobs.job import Job
from apportion._manifests.join.cluster import as_its_job
from apportion._manifests.kueue import transitions
from apportion._manifests.kueue.forming import Queueing, form_workloads, workload_manifest
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import KUEUE, Object
from apportion._model.errors import InputError
from apportion._model.events import Release
from apportion._model.workloads import Workload

log = logging.getLogger(__name__)

_UNDRIVEN_ANNOTATIONS = {
    f"{KUEUE}/elastic-job": "it is an elastic job, whose Pods need gates",
    f"{KUEUE}/admission-gated-by": "its admission is gated",
}


class AssumedWorkloads:
    def __init__(
        self, engine: Engine, config: ClusterConfig, invalid: InvalidObjects, version: str
    ) -> None:
        self._version = version  # of Kueue's API
        self._engine = engine
        self._config = config
        self._invalid = invalid

    def read(self, ticket: WorkloadRecord) -> Workload | None:
        """Bring `ticket.workload` up to date, and drop the decisions that no longer stand."""
        obj, env = ticket.obj, self._config.env
        if ticket.read_from == (obj, env):
            return ticket.workload
        old = ticket.workload
        is_edited = bool(ticket.read_from) and ticket.generation != obj.meta.generation
        if is_edited and ticket.writing and old:
            return old  # until we know whether the write came before the edit
        new = self._invalid.reading(obj, self._read)
        if self._invalid.about(obj.ref):
            new = None if transitions.is_finished(obj) else self._salvaged(obj) or old
        ticket.workload, ticket.read_from, ticket.generation = new, (obj, env), obj.meta.generation
        if is_edited or new is None:
            ticket.admission = ticket.eviction = None
        elif old and old.evicting and not new.admission:
            # So that it sees preemption going in circles.
            self._engine.apply(Release(old.key, quota_only=True))
        return new

    def draft(self, job: Job, queueing: Queueing, family: WorkRecord) -> WorkloadRecord:
        """The Workload for a Job. It queues even before it is created, or Jobs that came together
        would be admitted in the order that the server answered."""
        (workload,) = form_workloads(job, queueing, self._config.env, "")
        raw = workload_manifest(job, workload, self._version)
        # So that deleting the Workload stops the Job before it frees the quota.
        raw["metadata"]["finalizers"] = [transitions.IN_USE]
        if family.draft and family.draft.obj.raw == raw:
            return family.draft
        obj = Object.of(Document(raw))
        return WorkloadRecord(obj, family, replace(workload, key=obj.key))

    def offer(self, ticket: WorkloadRecord) -> Workload:
        """The value for the engine, of a ticket that has been read and has not finished."""
        workload, family = ticket.workload, ticket.family
        assert workload is not None
        foreign = self._why_foreign(ticket, workload)
        if foreign != ticket.foreign and foreign and not family.unseen_owner:
            details = {"object": ticket.obj.subject, "why": foreign}
            log.warning("this Workload is counted, but never admitted or evicted", extra=details)
        ticket.foreign, ticket.held = foreign, self._is_held(ticket, workload)
        if not ticket.writing:
            _prune(ticket, workload)
        if family.job:
            # Quota is reclaimed once the Workload says so, or the two would add up to too much.
            joined = as_its_job(workload, family.job)
            pairs = zip(joined.pod_sets, workload.pod_sets, strict=True)
            pod_sets = tuple(replace(new, reclaimable=old.reclaimable) for new, old in pairs)
            workload = replace(joined, pod_sets=pod_sets)
        return replace(
            workload,
            admission=ticket.admission or workload.admission,
            evicting=workload.evicting or bool(ticket.eviction),
            managed=not (foreign or ticket.held),
        )

    def _read(self, obj: Object) -> Workload | None:
        check_annotations(obj, self._config.env)
        return read_workload(obj, self._config.env)

    def _why_foreign(self, ticket: WorkloadRecord, workload: Workload) -> str:
        obj, family = ticket.obj, ticket.family
        job = family.top if family.head[:2] == JOB else None
        for name, why in _UNDRIVEN_ANNOTATIONS.items():
            if name in obj.meta.annotations or (job and name in job.meta.annotations):
                return why
        if job is None:
            owners = obj.meta.owner_references
            return f"it is owned by a {owners[0].kind}, which we cannot start" if owners else ""
        if job_edits.is_run_elsewhere(job):
            return "its Job is run by another controller"
        if admission := workload.admission:
            needs_gates = any(each.domains for each in admission.assignments)
        else:
            needs_gates = any(each.topology for each in workload.pod_sets)
            needs_gates |= self._config.lays_out_topology(obj.namespace, workload.queue)
        return "its Pods need topology gates, which we do not lift" if needs_gates else ""

    def _is_held(self, ticket: WorkloadRecord, workload: Workload) -> bool:
        """Whether something else must happen before the engine may admit or evict it."""
        obj, family = ticket.obj, ticket.family
        if obj.meta.deletion_timestamp or family.refused == kinds.WORKLOAD:
            return True
        if self._invalid.about(obj.ref) or transitions.has_lost_its_job(obj):
            return True
        if family.head[:2] == JOB:
            job = family.job
            if job is None or ticket is not (family.ticket or family.draft):
                return True  # nothing would stop its Pods
            if not workload.admission and not job_edits.awaits(job, ticket):
                return True
        return not workload.admission and transitions.requeue_time(obj) > time.time()

    def _salvaged(self, obj: Object) -> Workload | None:
        """Its admission says what quota it holds, whatever is wrong with its Pods' templates."""
        spec = obj.raw.get("spec", {})
        bare = [each | {"template": {}, "minCount": None} for each in spec.get("podSets", ())]
        try:
            salvage = replace(obj, raw=obj.raw | {"spec": spec | {"podSets": bare}})
            return read_workload(salvage, self._config.env)
        except InputError:
            return None


def _prune(ticket: WorkloadRecord, workload: Workload) -> None:
    """Drop the decisions that the cluster now shows, or that there is no more point in writing."""
    shown, decided = workload.admission, ticket.admission
    if ticket.foreign or ticket.held:
        ticket.admission = ticket.eviction = None
    elif decided and shown and (decided.awaited_checks or not shown.awaited_checks):
        ticket.admission = None
    if ticket.eviction and (workload.evicting or not shown):
        ticket.admission = ticket.eviction = None
