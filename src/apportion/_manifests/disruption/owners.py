"""Whether evicted Pods come back, by the kind of their owner."""

from collections.abc import Callable
from functools import reduce
from operator import or_

from msgspec.structs import replace

from apportion._files.schema import Count
from apportion._manifests import kinds
from apportion._manifests.disruption import batch, operators
from apportion._manifests.disruption.reaction import (
    Doubt,
    EvictedPods,
    Reaction,
    absent,
    restarting,
    retrying,
)
from apportion._manifests.jobs import job_set, kubeflow
from apportion._manifests.join.owners import direct_owner, owner_ref
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind, Object, Ref
from apportion._model.disruptions import FailsByPolicy, NoOwner

RETRY_LIMIT = "workload.codeflare.dev.appwrapper/retryLimit"
APP_WRAPPER = ("workload.codeflare.dev", "AppWrapper")
LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
VOLCANO_JOB = ("batch.volcano.sh", "Job")
RAY_JOB = ("ray.io", "RayJob")
MPI_JOB = ("kubeflow.org", "MPIJob")
_DEFAULT_RETRY_LIMIT = 3
_DEEPEST = 8
# These keep a number of Pods running, whatever becomes of one.
_REPLICATING = {
    *(kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER),
    *(("apps.kruise.io", kind) for kind in ("CloneSet", "StatefulSet", "UnitedDeployment")),
}
_SERVING = {*_REPLICATING, LEADER_WORKER_SET, ("ray.io", "RayService")}
_RULES: dict[GroupKind, Callable[[Object, EvictedPods], Reaction]] = {
    kinds.JOB: lambda job, evicted: batch.of_job(job, evicted.pods),
    job_set.KIND: batch.of_job_set,
    **dict.fromkeys(kubeflow.INTEGRATIONS, operators.of_kubeflow_job),
    MPI_JOB: operators.of_mpi_job,
    ("trainer.kubeflow.org", "TrainJob"): operators.of_train_job,
    ("ray.io", "RayCluster"): operators.of_ray_cluster,
    ("ray.io", "RayService"): operators.of_ray_cluster,
    RAY_JOB: operators.of_ray_job,
    LEADER_WORKER_SET: operators.of_leader_worker_set,
    VOLCANO_JOB: operators.of_volcano_job,
}


def is_service(root: Ref) -> bool:
    return root[:2] in _SERVING


def only_serves(pod: Object, root: Ref) -> bool:
    """Whether a Pod is a replica of a service, which loses no progress by stopping."""
    owner = controller_of(pod)
    return is_service(root) or (owner is not None and is_service(owner))


def controller_of(pod: Object) -> Ref | None:
    """A reference that is not a controller's is only for garbage collection."""
    if not pod.meta.owner_references:
        return None
    owner = direct_owner(pod)
    return owner_ref(pod) if owner.controller or not owner.uid else None


def react(evicted: EvictedPods, root: Ref) -> Reaction:
    """`root` is the work's root owner, which the input may lack."""
    obj, kind = evicted.root, root[:2]
    if obj and kind == APP_WRAPPER:
        return _of_app_wrapper(obj, evicted)
    if kind in _RULES:
        return _RULES[kind](obj, evicted) if obj else absent(root)
    if kind in _REPLICATING:
        return Reaction()
    by_owner: dict[Ref | None, list[Object]] = {}
    for pod in evicted.pods:
        by_owner.setdefault(controller_of(pod), []).append(pod)
    parts = (_by_owner(replace(evicted, pods=pods), each, root) for each, pods in by_owner.items())
    return reduce(or_, parts)


def _by_owner(evicted: EvictedPods, owner: Ref | None, root: Ref) -> Reaction:
    """For Pods with one controller, under a root owner of a kind that has no rule."""
    if owner is None:
        # Kueue queues a Pod by its label. Without one, the Workload stands for a job.
        is_job = root[:2] == kinds.WORKLOAD
        bare = [pod for pod in evicted.pods if not is_job or names.QUEUE in pod.meta.labels]
        return Reaction(loss=NoOwner(bare[0].path), abandoned=bare) if bare else Reaction()
    if owner[:2] in _REPLICATING:
        return Reaction()
    if owner[:2] not in (*_RULES, APP_WRAPPER):
        message = f"whether the {owner[1]} {owner[3]} makes an evicted Pod again is not modelled"
        return Reaction(doubt=Doubt(message))
    if (obj := evicted.objects.get(owner)) is None:
        return absent(owner)
    own = [pod for pod in evicted.running if controller_of(pod) == owner]
    reaction = react(replace(evicted, running=own, root=obj), owner)
    message = f"what the {root[1]} {root[3]} does once its {owner[1]} fails is not modelled"
    return replace(reaction, doubt=Doubt(message)) if reaction.loss else reaction


def _of_app_wrapper(obj: Object, evicted: EvictedPods) -> Reaction:
    """It makes all its components again if one fails, but not if one is deleted."""
    by_component: dict[Ref, list[Object]] = {}
    for pod in evicted.pods:
        by_component.setdefault(_component(pod, evicted), []).append(pod)
    reaction = Reaction()
    for ref, pods in by_component.items():
        if ref[:2] == kinds.POD:
            return Reaction(loss=FailsByPolicy(obj.subject, "one of its components is deleted"))
        own = [pod for pod in evicted.running if _component(pod, evicted) == ref]
        reaction |= react(
            replace(evicted, pods=pods, running=own, root=evicted.objects.get(ref)), ref
        )
    if not reaction.ends:
        return reaction
    text = obj.meta.annotations.get(RETRY_LIMIT, "")
    limit = int(text) if text.isdecimal() and len(text) < 10 else _DEFAULT_RETRY_LIMIT
    used = obj.get(Count, "status.resettingCount", 0)
    return restarting(evicted) | retrying(obj, "retryLimit", limit, used)


def _component(pod: Object, evicted: EvictedPods) -> Ref:
    """The owner of a Pod that is just below the AppWrapper, or the first that is absent."""
    ref = pod.ref
    for _ in range(_DEEPEST):
        obj = evicted.objects.get(ref)
        if obj is None or (above := owner_ref(obj)) is None or above[:2] == APP_WRAPPER:
            break
        ref = above
    return ref
