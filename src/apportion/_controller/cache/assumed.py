"""Each Workload as the engine should have it: what the cluster shows, and what we have decided."""

import logging
import time
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.group_workloads import group_owner
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._files import Document
from apportion._manifests import kinds
from apportion._manifests.conditions import condition
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.equivalence import equivalent_to_workload
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.queued_pods import read_queued_pods
from apportion._manifests.jobs.registry import INTEGRATIONS, LIVE_INTEGRATIONS
from apportion._manifests.join import WorkObjects
from apportion._manifests.join.annotations import check_annotations
from apportion._manifests.join.owners import is_owned_by
from apportion._manifests.kueue import names, transitions
from apportion._manifests.kueue.construct import construct_workloads, workload_manifest
from apportion._manifests.kueue.queueing import Queueing
from apportion._manifests.kueue.slices import current_slices, is_elastic
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object, group_of
from apportion._model.errors import InputError
from apportion._model.events import Release
from apportion._model.workloads import Workload

log = logging.getLogger(__name__)

# A job's annotations that Kueue's provisioning check reads on its Workload.
_FOR_PROVISIONING = "provreq.kueue.x-k8s.io/"


class AssumedWorkloads:
    """`records` has the Workloads that exist, by key. `version` is that of Kueue's API."""

    def __init__(self, config: ClusterConfig, version: str) -> None:
        self.records: dict[str, WorkloadRecord] = {}
        self.wanted_by: dict[str, WorkRecord] = {}  # by `wanted_key`
        self._config, self._invalid, self._version = config, config.invalid, version
        self._admits = "admit" in config.engine.options.stages

    @property
    def env(self) -> Environment:
        return self._config.env

    def read(self, obj: Object) -> WorkloadRecord:
        """A Workload's record, up to date and without the decisions that no longer stand."""
        record, env = self.records.get(obj.key), self._config.env
        if record is None or record.obj.meta.uid != obj.meta.uid:
            record = self.records[obj.key] = WorkloadRecord(obj)
        record.obj, old, before = obj, record.workload, record.read_from
        if before == (obj, env):
            return record
        is_edited = before and before[0].meta.generation != obj.meta.generation
        if is_edited and old and self._may_be_written(record):
            return record  # until we know whether the write came before the edit
        new = self._invalid.read(obj, self._read)
        if self._invalid.problem(obj.ref):
            new = None if transitions.is_finished(obj) else self._without_templates(obj) or old
        record.workload, record.read_from = new, (obj, env)
        if new is None or new.requeue_at != record.ended_backoff:
            record.ended_backoff = None
        if is_edited or new is None:
            record.admission = record.eviction = None
        elif old and old.evicting and not new.admission:
            # So that the engine can detect a preemption loop.
            self._config.engine.apply(Release(old.key, quota_only=True))
        return record

    def update(self, work: WorkRecord) -> None:
        """Give a piece of work the records of the Workloads that it has now."""
        records = [self.read(obj) for obj in work.objects.workloads.values()]
        work.workloads = sorted(records, key=partial(_seniority, objects=work.objects))
        objects, kind = work.objects, work.objects.ref[:2]
        is_live = objects.root is not None and kind in LIVE_INTEGRATIONS
        work.is_of_live_kind = is_live and not self.env.configuration.is_external(kind)
        job, work.pods = objects.root if work.is_of_live_kind else None, None
        first = work.workloads[0] if records else None
        has_pods = objects.pods or (first and first.obj.meta.owner_references)
        if has_pods and self._admits and kind in (kinds.POD, kinds.WORKLOAD):
            work.pods = read_queued_pods(objects.pods.values(), first.obj if first else None)
        for each in records:
            each.work, each.owner = work, job if job and is_owned_by(each.obj, job) else None
            each.is_driven = bool(each.owner or work.pods)
            each.awaits_pods = each.is_driven and bool(self._config.settings.pods_ready)
            each.is_on_hold = self._is_on_hold(each) if each.is_driven else None

    def forget_removed(self, records: Iterable[WorkloadRecord]) -> None:
        """Call it once all work is updated, since a Workload may only have moved to other work."""
        for each in records:
            is_removed = each.obj.name not in each.work.objects.workloads
            if is_removed and self.records.get(each.obj.key) is each:
                del self.records[each.obj.key]

    def update_uncreated(self, work: WorkRecord) -> None:
        """A job queues even before its Workload exists.

        Otherwise jobs that came together would be admitted in the order that the server answered.
        """
        old, joined = work.uncreated_workload, work.joined
        self.wanted_by.pop(work.wanted_key, None)
        work.uncreated_workload, work.wanted_key = None, ""
        if old and (made := work.job_workload) and made.obj.name == old.obj.name:
            made.admission, made.eviction = old.admission, old.eviction
        if work.workloads or not (joined and joined.job and joined.work.workloads):
            return
        if names.value_of(joined.job.obj, names.PREBUILT_WORKLOAD) or work.gets_no_workload:
            return
        obj = self.manifest(joined.job, joined.work.workloads[0])
        work.wanted_key, self.wanted_by[obj.key] = obj.key, work
        if obj.key not in self.records:
            new = old if old and old.obj.raw == obj.raw else WorkloadRecord(obj)
            new.work, new.workload, new.is_driven = work, joined.work.workloads[0], True
            new.owner = joined.job.obj if work.is_of_live_kind else None
            new.is_on_hold = self._is_on_hold(new)
            work.uncreated_workload = new

    def manifest(self, job: Job, workload: Workload | None = None) -> Object:
        """The Workload to create for a queued job."""
        queueing = Queueing(job.labels.get(names.QUEUE, ""), "job")
        workload = workload or construct_workloads(job, queueing, self._config.env, "")[0]
        raw = workload_manifest(job, workload, self._version)
        # So that deleting the Workload stops the job before it frees the quota.
        raw["metadata"]["finalizers"] = [transitions.IN_USE]
        copied = self.env.configuration.copied_labels
        if labels := {name: job.labels[name] for name in copied if name in job.labels}:
            raw["metadata"]["labels"] = labels | raw["metadata"].get("labels", {})
        given = job.obj.meta.annotations.items()
        if asked := {name: text for name, text in given if name.startswith(_FOR_PROVISIONING)}:
            raw["metadata"]["annotations"] = asked | raw["metadata"].get("annotations", {})
        return Object.of(Document(raw))

    def with_assumed(self, record: WorkloadRecord, workload: Workload) -> Workload:
        """A Workload as the join gave it, with our unwritten decisions."""
        unmanaged = self.why_unmanaged(record, workload)
        if unmanaged not in ("", record.unmanaged) and not record.work.unseen_owner:
            details = {"object": record.obj.subject, "why": unmanaged}
            log.warning("this Workload is counted, but never admitted or evicted", extra=details)
        record.unmanaged, record.gated = unmanaged, self._is_gated(record)
        if record is record.work.uncreated_workload or not self._may_be_written(record):
            _drop_outdated_decisions(record, workload)
        record.new_readiness = self._new_readiness(record, workload)
        # Only a condition that we keep, and that is up to date, may run out of time.
        is_known = (record.is_driven or workload.pods_ready) and not record.new_readiness
        return replace(
            workload,
            admission=record.admission or workload.admission,
            unhealthy_nodes=() if record.admission else workload.unhealthy_nodes,
            evicting=workload.evicting or bool(record.eviction),
            managed=not (unmanaged or record.gated),
            requeue_at=None if record.ended_backoff is not None else workload.requeue_at,
            pods_ready=workload.pods_ready if is_known else None,
        )

    def _new_readiness(self, record: WorkloadRecord, workload: Workload) -> str:
        """Until a Workload has quota, its PodsReady condition goes with the other writes."""
        job, work, rules = record.owner, record.work, self._config.settings.pods_ready
        if not (rules and workload.admission and record is work.job_workload):
            return ""
        is_ready = (
            LIVE_INTEGRATIONS[job.group_kind].ready(job)
            if job
            else bool(work.pods and work.pods.is_ready)
        )
        reason = transitions.readiness_reason(
            record.obj,
            rules,
            is_ready=is_ready,
            has_run=is_ready or any(pod.phase != "Pending" for pod in work.objects.pods.values()),
            unwatched_until=0 if record.is_readiness_kept else time.time(),
        )
        is_right = reason == condition(record.obj, "PodsReady").get("reason")
        record.is_readiness_kept |= is_right
        return "" if is_right else reason

    def _may_be_written(self, record: WorkloadRecord) -> bool:
        """Whether a write is under way, or its answer may have come since the join began."""
        return record.writing or self._config.store.get(record.obj.ref) is not record.obj

    def _read(self, obj: Object) -> Workload | None:
        check_annotations(obj)
        return read_workload(obj, self._config.env)

    def _without_templates(self, obj: Object) -> Workload | None:
        """Its admission says what quota it has, whatever is wrong with its pod templates."""
        pod_sets = obj.raw.get("spec", {}).get("podSets", ())
        bare = [each | {"template": {}, "minCount": None} for each in pod_sets]
        try:
            return read_workload(obj.with_part("spec", podSets=bare), self._config.env)
        except InputError:
            return None

    def why_unmanaged(self, record: WorkloadRecord, workload: Workload) -> str:
        obj, job, admission = record.obj, record.owner, workload.admission
        owners = obj.meta.owner_references
        if owners and not record.is_driven:
            kind = (group_of(owners[0].api_version), owners[0].kind)
            why = f"it is owned by a {kind[1]}, which apportion cannot start"
            return "" if self.env.configuration.is_external(kind) else why
        if job and admission and LIVE_INTEGRATIONS[job.group_kind].is_run_elsewhere(job):
            # It gets quota, but is not evicted, since we could not stop it.
            return (
                "" if admission.is_reserved_only else f"its {job.kind} is run by another controller"
            )
        return ""

    def _is_on_hold(self, record: WorkloadRecord) -> bool | None:
        owner = record.owner
        if owner is None and (ref := group_owner(record.obj)):
            owner = self._config.store.get(ref)
        kind = INTEGRATIONS[owner.group_kind] if owner else None
        return bool(kind.on_hold(owner)) if owner and kind and kind.can_be_held else None

    def _is_gated(self, record: WorkloadRecord) -> bool:
        """Whether something else must happen before the engine may admit or evict it."""
        obj, work, workload = record.obj, record.work, record.workload
        assert workload is not None
        if obj.meta.deletion_timestamp or work.refused == kinds.WORKLOAD:
            return True
        if self._invalid.problem(obj.ref) or transitions.has_lost_its_job(obj):
            return True
        if record.is_on_hold and not workload.admission:
            return True
        if pods := work.pods:
            is_first = record is (work.job_workload or work.queued[0])
            is_whole = pods.is_prebuilt or (pods.pods and not pods.absent and not pods.ending())
            return not (is_first and (workload.admission or is_whole))
        if record.owner is None:
            return False
        if (job := work.job) and is_elastic(job, self.env):
            return not (workload.admission or _is_due_slice(job, record, workload))
        if job is None or record is not (work.job_workload or work.queued[0]):
            return True  # nothing would stop its Pods
        may_start = job.is_stopped or job.integration.is_run_elsewhere(job.obj)
        return not (
            workload.admission or (may_start and equivalent_to_workload(job, workload, obj))
        )


def _is_due_slice(job: Job, record: WorkloadRecord, workload: Workload) -> bool:
    """Whether it is to replace the slice that its job runs under, or to start the job."""
    slices = [each.workload for each in record.work.queued if each.workload]
    *running, latest = current_slices(slices)
    is_free = running or (job.is_stopped and not any(each.admission for each in slices))
    return (
        bool(is_free) and latest is workload and equivalent_to_workload(job, workload, record.obj)
    )


def _seniority(record: WorkloadRecord, objects: WorkObjects) -> tuple[bool, bool, bool, float]:
    """A workload slice comes after the one that it replaces, even if they were made together."""
    if workload := record.workload:
        earlier = objects.workloads.get(workload.replaces.partition("/")[2])
        follows = earlier is not None and not transitions.is_finished(earlier)
        return False, workload.admission is None, follows, workload.created
    return True, True, True, 0


def _drop_outdated_decisions(record: WorkloadRecord, workload: Workload) -> None:
    """Drop those that the cluster now shows, or that there is no more point in writing."""
    shown, decided = workload.admission, record.admission
    if record.unmanaged or record.gated:
        record.admission = record.eviction = None
    elif decided and shown and workload.unhealthy_nodes:
        pass  # it replaces those nodes, and its write clears them
    elif decided and shown and (decided.is_reserved_only or not shown.is_reserved_only):
        record.admission = None
    if record.eviction and (workload.evicting or not shown):
        record.admission = record.eviction = None
