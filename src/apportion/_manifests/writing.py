"""A plan as manifests: the objects that Kueue and Karmada would write to, with their status."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._manifests import karmada, kinds
from apportion._manifests.annotations import ASSUMED
from apportion._manifests.fleet import Fleet
from apportion._manifests.kueue import status
from apportion._manifests.kueue.assumed_nodes import write_assumed
from apportion._manifests.kueue.construct import workload_manifest
from apportion._manifests.kueue.names import ORIGIN, is_elastic
from apportion._manifests.kueue.slices import replacing, with_planned_counts
from apportion._manifests.objects import CACHED_FROM, Object
from apportion._manifests.values import format_time
from apportion._model.multikueue import WorkerChoice
from apportion._model.outcome import BindingOutcome, Outcome, WorkloadOutcome, scoped
from apportion._model.undecided import Undecided

UNDECIDED = "apportion.dev/undecided"


def write_manifests(fleet: Fleet, outcome: Outcome) -> list[Raw]:
    """Cohorts, queues, Workloads and bindings. A member's objects are annotated with its name.

    Undecided work gets an annotation with the cause, and no new status.
    """
    written = list(_queues(fleet, outcome))
    clusters = fleet.join.clusters.items()
    pods_ready = {name: each.env.configuration.settings.pods_ready for name, each in clusters}
    for entry in outcome.workloads.values():
        if (hold := entry.workload.hold) and not hold.HAS_WORKLOAD:
            continue
        obj = _workload(fleet, entry)
        if cause := outcome.undecided.get(entry.work):
            written.append(_as_undecided(_with_status(obj, obj.raw.get("status") or {}), cause))
            continue
        awaits_pods = bool(obj.meta.owner_references and pods_ready.get(entry.cluster))
        new = status.workload_status(obj, entry, outcome.now, awaits_pods=awaits_pods)
        if entry.nomination:
            new = _with_nomination(new, entry.nomination)
        if entry.eviction and entry.eviction.deactivation:
            obj = obj.with_part("spec", active=False)
        raw = _with_status(obj, new)
        if entry.admission and entry.assumed:
            raw = _annotated(raw, ASSUMED, write_assumed(entry.admission, entry.assumed))
        written.append(raw)
    owners = {j.work.binding.key: j for j in fleet.join.all_work() if j.work.binding}
    for each in outcome.bindings.values():
        if each.binding.refusal:
            continue
        joined = owners[each.binding.key]
        cause = outcome.undecided.get(joined.work.key)
        if cause:  # the writer leaves a binding of this kind as it is
            each = replace(each, binding=replace(each.binding, skip_reason="suspended"))
        raw = _binding(fleet, each, joined.binding, outcome.now)
        written.append(_as_undecided(raw, cause) if cause else raw)
    return written


def _with_nomination(written: Raw, nomination: WorkerChoice) -> Raw:
    """A status has the worker that has admitted the Workload, or else those that are nominated."""
    nominated = [] if nomination.worker else list(nomination.nominated)
    fields = {"clusterName": nomination.worker, "nominatedClusterNames": nominated}
    kept = {name: value for name, value in written.items() if name not in fields}
    if nomination.worker and (checks := kept.get("admissionChecks")):
        kept["admissionChecks"] = [each | {"state": "Ready"} for each in checks]
    return kept | {name: value for name, value in fields.items() if value}


def _as_undecided(raw: Raw, cause: Undecided) -> Raw:
    return _annotated(raw, UNDECIDED, str(cause))


def _annotated(raw: Raw, name: str, text: str) -> Raw:
    annotations = raw["metadata"].get("annotations") or {}
    return _with_metadata(raw, annotations=annotations | {name: text})


def _queues(fleet: Fleet, outcome: Outcome) -> Iterator[Raw]:
    for cluster, cluster_objects in fleet.fleet_objects.clusters.items():
        for obj in cluster_objects.of(kinds.COHORT):
            if usage := outcome.cohorts.get(scoped(cluster, obj.path)):
                yield _with_status(obj, status.cohort_status(obj, usage))
        for obj in cluster_objects.of(kinds.CLUSTER_QUEUE):
            if usage := outcome.cluster_queues.get(scoped(cluster, obj.path)):
                yield _with_status(obj, status.cluster_queue_status(obj, usage, outcome.now))
        for obj in cluster_objects.of(kinds.LOCAL_QUEUE):
            if usage := outcome.local_queues.get(scoped(cluster, obj.path)):
                yield _with_status(obj, status.local_queue_status(obj, usage, outcome.now))


def _workload(fleet: Fleet, entry: WorkloadOutcome) -> Object:
    workload = entry.workload
    joined = fleet.join.work(entry.work)
    obj, job = joined.workloads.get(workload.key), joined.job
    # A copy that changes size gets a new Workload under the old one's key.
    if obj and (obj.name, obj.meta.uid) == (workload.name, workload.uid):
        return with_planned_counts(obj, workload) if job and is_elastic(obj) else obj
    if job is None:  # a worker's copy of a Workload whose job is not in the input
        source = next(each for each in joined.workloads.values() if each.name == workload.name)
        raw = {name: source.raw[name] for name in ("apiVersion", "kind", "spec")}
        raw["metadata"] = {
            "namespace": source.namespace,
            "name": source.name,
            "labels": {ORIGIN: "multikueue"},
        }
        return replace(Object.of(Document(raw)), cluster=entry.cluster)
    # A member's copy has a UID of its own, which the reference to it must carry.
    own = fleet.fleet_objects.get(entry.cluster, job.obj.ref) or job.obj
    raw = workload_manifest(replace(job, obj=own), workload)
    if job.obj.meta.creation_timestamp:
        raw["metadata"]["creationTimestamp"] = format_time(workload.created)
    if joined.work.workers and entry.cluster:
        raw = _with_metadata(raw, labels=raw["metadata"].get("labels", {}) | {ORIGIN: "multikueue"})
    made = Object.of(Document(raw))
    if earlier := joined.workloads.get(workload.replaces):
        made = replacing(made, earlier)
    return replace(made, cluster=entry.cluster)


def _binding(fleet: Fleet, entry: BindingOutcome, source: Object | None, now: float) -> Raw:
    binding, result = entry.binding, entry.division or entry.reason
    assert result is not None
    assert source is not None
    if source.group_kind in kinds.BINDINGS and binding.replicas:
        # Admission may have let only some of the replicas go on, and only to its flavor's nodes.
        source = karmada.resized(source, binding.replicas, binding.requirements)
    raw = karmada.write_binding(source, binding, result, now, fleet.policies)
    if entry.division and entry.is_new and binding.skip_reason is None:
        raw = _with_assumed(raw, binding.in_summaries, entry.division.clusters)
    return raw if raw["metadata"].get("name") else _with_metadata(raw, name=source.name)


def _with_assumed(raw: Raw, counted: Mapping[str, int], placed: Mapping[str, int]) -> Raw:
    """With the replicas that the Clusters' summaries lack, for a plan that reads both."""
    added = (
        f"{name}={count - counted.get(name, 0)}"
        for name, count in placed.items()
        if count > counted.get(name, -1)
    )
    text = f"{raw['status'].get('lastScheduledTime')} {','.join(added)}"
    return _annotated(raw, ASSUMED, text)


def _with_status(obj: Object, written: Raw) -> Raw:
    raw = {name: value for name, value in obj.raw.items() if name != "status"}
    if obj.cluster:
        raw = _with_metadata(raw, annotations=obj.meta.annotations | {CACHED_FROM: obj.cluster})
    if not obj.meta.name:
        raw = _with_metadata(raw, name=obj.name)
    return raw | {"status": written} if written else raw


def _with_metadata(raw: Raw, **fields: object) -> Raw:
    return raw | {"metadata": raw["metadata"] | fields}
