"""How the operators of Kubeflow, Ray, LeaderWorkerSet and Volcano react to evicted Pods."""

from apportion._files.schema import Count, Schema
from apportion._manifests.disruption.batch import of_job_set
from apportion._manifests.disruption.reaction import (
    EvictedPods,
    Reaction,
    absent,
    restarting,
    retrying,
)
from apportion._manifests.jobs import job_set, ray
from apportion._manifests.jobs.leader_worker_set import GROUP_INDEX
from apportion._manifests.objects import Object
from apportion._model.disruptions import FailsByPolicy

_REPLICA_TYPE = "training.kubeflow.org/replica-type"
_RESTARTS_BY_DEFAULT = ("PyTorchJob", "PaddleJob")
_LAUNCHER_BACKOFF_LIMIT = 6  # it is a Job
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_TASK = "volcano.sh/task-spec"
_EVICTION_EVENTS = {"PodEvicted", "PodFailed", "*"}


class _Replicas(Schema, frozen=True):
    restart_policy: str = ""


class _Policy(Schema, frozen=True):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()


class _Task(Schema, frozen=True):
    name: str = ""
    policies: tuple[_Policy, ...] = ()


class VolcanoRetries(Schema, frozen=True):
    max_retry: Count = 3
    policies: tuple[_Policy, ...] = ()
    tasks: tuple[_Task, ...] = ()


def replica_specs(kind: str) -> str:
    """The field of a Kubeflow job's spec that has its types of replica."""
    return f"{'xgb' if kind == 'XGBoostJob' else kind.removesuffix('Job').lower()}ReplicaSpecs"


def of_kubeflow_job(obj: Object, evicted: EvictedPods) -> Reaction:
    """The ranks that are left lose their peer, so they fail too."""
    specs = obj.decode(dict[str, _Replicas], f"spec.{replica_specs(obj.kind)}")
    default = "OnFailure" if obj.kind in _RESTARTS_BY_DEFAULT else "Never"
    failing = {pod.meta.labels.get(_REPLICA_TYPE, "").lower() for pod in evicted.running}
    for name, spec in sorted(specs.items()):
        if (spec.restart_policy or default) == "Never" and failing & {name.lower(), ""}:
            policy = f"the restartPolicy of its {name} is Never"
            return Reaction(loss=FailsByPolicy(obj.subject, policy))
    reaction = Reaction(restarted=evicted.running)
    if (limit := obj.get(Count, "spec.runPolicy.backoffLimit", None)) is None:
        return reaction
    return reaction | retrying(obj, "backoffLimit", limit, 0)


def of_mpi_job(obj: Object, evicted: EvictedPods) -> Reaction:
    """Whichever Pod goes, mpirun fails, and the launcher's Job tries again."""
    if obj.version == "v1":  # the training operator's, whose launcher is a Pod
        return of_kubeflow_job(obj, evicted)
    limit = obj.get(Count, "spec.runPolicy.backoffLimit", _LAUNCHER_BACKOFF_LIMIT)
    used = obj.get(Count, "status.replicaStatuses.Launcher.failed", 0)
    return Reaction(restarted=evicted.running) | retrying(obj, "backoffLimit", limit, used)


def of_train_job(obj: Object, evicted: EvictedPods) -> Reaction:
    made = evicted.objects.get(ref := (*job_set.KIND, obj.namespace, obj.name))
    own = of_job_set(made, evicted) if made else absent(ref)
    return own | Reaction(restarted=evicted.running)


def _loses_head(evicted: EvictedPods) -> bool:
    return any(pod.meta.labels.get("ray.io/node-type") == "head" for pod in evicted.pods)


def of_ray_cluster(obj: Object, evicted: EvictedPods) -> Reaction:
    """Unless Redis holds the head's state, the workers cannot join a new head."""
    spec = "spec.rayClusterConfig" if obj.kind == "RayService" else "spec"
    is_marked = obj.meta.annotations.get(ray.FAULT_TOLERANT, "").lower() == "true"
    if is_marked or obj.at(f"{spec}.gcsFaultToleranceOptions") is not None:
        return Reaction()
    return Reaction(restarted=evicted.running if _loses_head(evicted) else ())


def of_ray_job(obj: Object, evicted: EvictedPods) -> Reaction:
    """The job dies with its head, and a retry has a new cluster."""
    if not _loses_head(evicted):
        return Reaction()
    limit, used = obj.get(Count, "spec.backoffLimit", 0), obj.get(Count, "status.failed", 0)
    return restarting(evicted) | retrying(obj, "backoffLimit", limit, used)


def of_leader_worker_set(obj: Object, evicted: EvictedPods) -> Reaction:
    """A leader owns its workers, so they go with it under any policy."""
    pods = evicted.pods
    if obj.get(str, "spec.leaderWorkerTemplate.restartPolicy", "") in ("None", "Default"):
        pods = [pod for pod in pods if pod.meta.labels.get(_WORKER_INDEX) == "0"]
    groups = EvictedPods(pods, evicted.running, obj, evicted.objects)
    return Reaction(deleted=groups.labelled(GROUP_INDEX))


def of_volcano_job(obj: Object, evicted: EvictedPods) -> Reaction:
    """A task's policies come before the job's."""
    spec = obj.decode(VolcanoRetries, "spec")
    by_task, actions = {each.name: each.policies for each in spec.tasks}, set()
    for task in {pod.meta.labels.get(_TASK, "") for pod in evicted.pods}:
        policies = (*by_task.get(task, ()), *spec.policies)
        matching = (p.action for p in policies if _EVICTION_EVENTS & {p.event, *p.events})
        actions.add(next(matching, ""))
    if ending := sorted(actions & {"AbortJob", "CompleteJob", "TerminateJob"}):
        return Reaction(loss=FailsByPolicy(obj.subject, f"its policies say {ending[0]}"))
    if not any(each.startswith("Restart") for each in actions):
        return Reaction()
    deleted = evicted.labelled(_TASK) if "RestartTask" in actions else ()
    reaction = restarting(evicted) if "RestartJob" in actions else Reaction(deleted=deleted)
    # The retry that reaches maxRetry is the one that fails it.
    used = obj.get(Count, "status.retryCount", 0)
    if used + 1 < spec.max_retry:
        return reaction
    policy = f"this is retry {used + 1:,}, and its maxRetry is {spec.max_retry:,}"
    return Reaction(loss=FailsByPolicy(obj.subject, policy))
