"""The pod groups of a StatefulSet, which is one, and of a LeaderWorkerSet, which has many.

Each has a Workload that is made from the owner's templates, before any of its Pods exist.
"""

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.jobs.apps import ORDINAL
from apportion._manifests.jobs.integration import MAIN
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.leader_worker_set import GROUP_INDEX, WORKER_INDEX
from apportion._manifests.kueue import names
from apportion._manifests.objects import KUEUE, Object

_SURGE = "spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge"


def group_names(job: Job) -> list[str]:
    """The names of their Workloads. During a rollout, there is one for each surplus group too."""
    obj, groups = job.obj, job.groups
    if obj.group_kind == kinds.STATEFUL_SET:
        return [names.workload_name(obj)]
    if obj.at(_SURGE) and obj.get(int, "status.updatedReplicas", 0) < groups:
        groups = max(groups, obj.get(int, "status.replicas", 0))
    return [names.workload_name(obj, index) for index in range(groups)]


def as_group_workload(raw: Raw, job: Job, name: str, index: int) -> Raw:
    """A job's Workload as that of one of its groups, whose Pods will own it too."""
    obj, metadata = job.obj, raw["metadata"]
    annotations = {
        names.IS_GROUP: "true",
        f"{KUEUE}/job-owner-gvk": f"{obj.api_version}, Kind={obj.kind}",
        f"{KUEUE}/job-owner-name": obj.name,
    }
    if obj.group_kind != kinds.STATEFUL_SET:
        annotations[f"{KUEUE}/component-workload-index"] = str(index)
    annotations |= metadata.get("annotations", {})
    own = {"name": name, "annotations": annotations, "ownerReferences": [reference_to(obj)]}
    return raw | {"metadata": metadata | own}


def reference_to(owner: Object) -> Raw:
    """An entry of `ownerReferences` that does not make the owner a controller."""
    uid = owner.meta.uid
    return {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": uid}


def group_marks(job: Job, pod: Object, groups: list[str]) -> Raw | None:
    """The patch that makes a new Pod a member of its group. None if it has no group."""
    labels, index = {names.MANAGED: "true"}, pod.meta.labels.get(GROUP_INDEX, "")
    labels |= {n: job.labels[n] for n in (names.QUEUE, names.PRIORITY_CLASS) if job.labels.get(n)}
    annotations = {names.SERVING: "true", names.ROLE_HASH: MAIN}
    if job.obj.group_kind == kinds.STATEFUL_SET:
        group = groups[0]
        annotations |= {names.FAST_ADMISSION: "true", names.POD_INDEX_LABEL: ORDINAL}
    elif index.isdecimal() and int(index) < len(groups):
        group = groups[int(index)]
        if len(job.pod_sets) > 1:
            is_leader = pod.meta.labels.get(WORKER_INDEX) == "0"
            annotations[names.ROLE_HASH] = job.pod_sets[0 if is_leader else 1].name
    else:
        return None
    annotations |= {names.POD_GROUP: group, names.PREBUILT_WORKLOAD: group}
    annotations[names.POD_GROUP_SIZE] = str(job.pods // job.groups)
    return {"metadata": {"labels": labels, "annotations": annotations}}
