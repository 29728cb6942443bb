"""Each Job of a JobSet, or each group of a LeaderWorkerSet, may have a topology domain to itself.

Their webhooks bring that about with labels, pod affinity and pod anti-affinity.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha1

from msgspec.structs import replace

from apportion._files.schema import Count
from apportion._manifests.jobs import job_set
from apportion._manifests.jobs.job import Job
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.join.pods import ClusterPods
from apportion._manifests.kinds import POD
from apportion._manifests.kueue import names
from apportion._manifests.objects import Metadata
from apportion._model.frozen import Labels
from apportion._model.pods import PodTemplate, PodTerm, UnboundPods
from apportion._model.selectors import Requirement, Selector, Toleration
from apportion._model.workloads import Workload

LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
KINDS = (job_set.KIND, LEADER_WORKER_SET)
_JOB_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_GROUP_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
ANNOTATIONS = (_JOB_TOPOLOGY, _BY_NODE_SELECTOR, _GROUP_TOPOLOGY)
_JOB_KEY, _PRIORITY = "jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/priority"
_JOBS_NODES = "alpha.jobset.sigs.k8s.io/namespaced-job"
_JOBS_TAINT = Toleration("alpha.jobset.sigs.k8s.io/no-schedule", "Exists", "", "NoSchedule")
_GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
_MOST_PODS = 100_000


def new_pods(
    job: Job, objects: WorkObjects, key: str, workloads: Sequence[Workload], pods: ClusterPods
) -> dict[str, tuple[UnboundPods, ...]]:
    """By owner, the pods that are yet to be made. There are none if no domain is exclusive."""
    if not _is_asked_for(job, pods):
        return {}
    if job.pods > _MOST_PODS:
        raise job.obj.error("spec", f"expected at most {_MOST_PODS:,} pods with exclusive topology")
    if job.obj.group_kind == job_set.KIND:
        return {workloads[0].key if workloads else key: tuple(_of_job_set(job, objects))}
    owners = {each.name: each.key for each in workloads}
    by_owner: dict[str, tuple[UnboundPods, ...]] = {}
    for index in range(job.groups):
        owner = owners.get(names.workload_name(job.obj, index), key)
        by_owner[owner] = (*by_owner.get(owner, ()), *_of_group(job, objects, index))
    return by_owner


def _is_asked_for(job: Job, pods: ClusterPods) -> bool:
    """By any work of its kind, since the pods of the others are kept out of its domains too."""
    kind = job.obj.group_kind
    if kind not in pods.exclusive_kinds:
        objects, wanted = pods.env.cluster_objects, {_JOB_TOPOLOGY, _GROUP_TOPOLOGY}
        marks = [obj.meta.annotations for obj in objects.of(kind, POD)]
        for obj in objects.of(kind) if kind == job_set.KIND else ():
            jobs = obj.decode(job_set.JobSetSpec, "spec").replicated_jobs
            marks += [each.template.metadata.annotations for each in jobs]
        pods.exclusive_kinds[kind] = not all(map(wanted.isdisjoint, marks))
    own = job.obj.meta.annotations
    return pods.exclusive_kinds[kind] or _JOB_TOPOLOGY in own or _GROUP_TOPOLOGY in own


def _of_job_set(job: Job, objects: WorkObjects) -> Iterator[UnboundPods]:
    obj = job.obj
    made = Counter(
        pod.obj.meta.owner_references[0].name
        for pod in objects.pods.values()
        if pod.obj.meta.owner_references and (not pod.leaving or pod.phase == "Succeeded")
    )
    for index, (spec, pod_set) in enumerate(zip(job.specs, job.pod_sets, strict=True)):
        field = f"spec.replicatedJobs[{index}]"
        replicas = obj.get(Count, f"{field}.replicas", 1)
        asked = (
            obj.meta.annotations | obj.decode(Metadata, f"{field}.template.metadata").annotations
        )
        size = pod_set.count // max(replicas, 1)
        jobs = [f"{obj.name}-{spec.name}-{number}" for number in range(replicas)]
        # Jobs that have succeeded may have lost their Pods.
        done = pod_set.reclaimable // max(size, 1) - sum(
            _has_succeeded(objects, name, size) for name in jobs if pod_set.reclaimable
        )
        for name in jobs:
            if done > 0 and not made[name]:
                done -= 1
            elif missing := range(made[name], size):
                template = _of_job(pod_set.template, name, asked)
                yield UnboundPods(spec.name, template, tuple(f"{name}-{n}" for n in missing), False)


def _has_succeeded(objects: WorkObjects, job: str, size: int) -> bool:
    own = (pod for name, pod in objects.pods.items() if name.startswith(f"{job}-"))
    return sum(pod.phase == "Succeeded" for pod in own) >= size


def _of_job(pod: PodTemplate, name: str, annotations: dict[str, str]) -> PodTemplate:
    topology, key = annotations.get(_JOB_TOPOLOGY), _digest(pod.namespace, name)
    if topology and _BY_NODE_SELECTOR in annotations:
        claim = pod.requirements.claim
        selector = Labels(claim.selector | {_JOBS_NODES: f"{pod.namespace}_{name}"})
        claim = replace(claim, selector=selector, tolerations=(*claim.tolerations, _JOBS_TAINT))
        return replace(pod, requirements=replace(pod.requirements, claim=claim))
    pod = replace(pod, labels=Labels(pod.labels | {_JOB_KEY: key, _PRIORITY: str(pod.priority)}))
    if not topology:
        return pod
    as_important = Requirement(_PRIORITY, "In", (str(pod.priority),))
    return _exclusive(pod, PodTerm(topology, None, (), Selector()), _JOB_KEY, as_important)


def _of_group(job: Job, objects: WorkObjects, index: int) -> Iterator[UnboundPods]:
    obj, leader = job.obj, f"{job.obj.name}-{index}"
    members = [leader, *(f"{leader}-{n}" for n in range(1, job.pods // job.groups))]
    parts = [members] if len(job.pod_sets) == 1 else [members[:1], members[1:]]
    for pod_set, wanted in zip(job.pod_sets, parts, strict=True):
        label = {_GROUP_KEY: _digest(obj.namespace, leader)}
        pod = replace(pod_set.template, labels=Labels(pod_set.template.labels | label))
        if topology := obj.meta.annotations.get(_GROUP_TOPOLOGY):
            pod = _exclusive(pod, PodTerm(topology, None, (obj.namespace,)), _GROUP_KEY)
        if missing := [n for n in wanted if n not in objects.pods or objects.pods[n].leaving]:
            yield UnboundPods(pod_set.name, pod, tuple(missing), is_final=False)


def _exclusive(pod: PodTemplate, where: PodTerm, label: str, *rivals: Requirement) -> PodTemplate:
    """Near the pods with its own value of a label, and away from those with another."""
    own = (pod.labels[label],)
    others = Selector((Requirement(label, "Exists"), Requirement(label, "NotIn", own), *rivals))
    near = replace(where, selector=Selector((Requirement(label, "In", own),)))
    apart = replace(where, selector=others)
    return replace(pod, affinity=(*pod.affinity, near), anti_affinity=(*pod.anti_affinity, apart))


def _digest(namespace: str, name: str) -> str:
    return sha1(f"{namespace}/{name}".encode(errors="replace"), usedforsecurity=False).hexdigest()
