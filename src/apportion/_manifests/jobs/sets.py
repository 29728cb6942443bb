"""Kinds that are made of other jobs or of groups: JobSet, TrainJob and LeaderWorkerSet."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.roles import MAIN, BatchSpec, Role
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import Resources, TemplateSpec
from apportion._manifests.values import read_amounts

_TRAINER = "node"  # the replicated job, and its container, that a TrainJob's trainer sizes


class _JobTemplate(Schema, frozen=True):
    spec: BatchSpec = BatchSpec()


class _ReplicatedJob(Schema, frozen=True):
    name: str
    replicas: Count = 1
    template: _JobTemplate = _JobTemplate()


class _JobSet(Schema, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()


class _ReplicatedStatus(Schema, frozen=True):
    name: str = ""
    succeeded: Count = 0


class _JobSetStatus(Schema, frozen=True):
    replicated_jobs_status: tuple[_ReplicatedStatus, ...] = ()


def job_set(obj: Object, field: str, _: Environment) -> Sequence[Role]:
    statuses = obj.decode(_JobSetStatus, "status").replicated_jobs_status
    succeeded = {each.name: each.succeeded for each in statuses}
    return [
        Role(
            job.name.lower(),
            job.replicas * job.template.spec.pods,
            job.template.spec.template,
            f"{field}.replicatedJobs[{index}].template.spec.template",
            done=min(succeeded.get(job.name, 0), job.replicas) * job.template.spec.pods,
        )
        for index, job in enumerate(obj.decode(_JobSet, field).replicated_jobs)
    ]


class _Group(Schema, frozen=True):
    size: Count = 1
    leader_template: Any = None
    worker_template: Any = None


def leader_worker_set(obj: Object, field: str, _: Environment) -> Sequence[Role]:
    groups = obj.get(Count, f"{field}.replicas", 1)
    field = f"{field}.leaderWorkerTemplate"
    group = obj.decode(_Group, field)
    workers = Role(MAIN, groups * group.size, group.worker_template, f"{field}.workerTemplate")
    if group.leader_template is None:
        return (workers,)
    return (
        Role("leader", groups, group.leader_template, f"{field}.leaderTemplate"),
        replace(workers, name="worker", count=groups * max(group.size - 1, 0)),
    )


class _RuntimeReference(Schema, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Schema, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Any = None


class _TrainJob(Schema, frozen=True):
    runtime_ref: _RuntimeReference = _RuntimeReference()
    trainer: _Trainer = _Trainer()


def train_job(obj: Object, field: str, env: Environment) -> Sequence[Role]:
    """The JobSet of its runtime, with the trainer's size and resources laid over it."""
    spec = obj.decode(_TrainJob, field)
    name, nodes = spec.runtime_ref.name, spec.trainer.num_nodes
    if spec.runtime_ref.kind == kinds.TRAINING_RUNTIME[1]:
        runtime = env.catalog.get((*kinds.TRAINING_RUNTIME, obj.namespace, name))
    else:
        runtime = env.catalog.get((*kinds.CLUSTER_TRAINING_RUNTIME, "", name))
    if runtime is None:
        message = f"{name} is not in the input, so only the trainer's own nodes are planned"
        env.notices.append(obj.notice(f"{field}.runtimeRef", message))
    for patches in ("podTemplateOverrides", "podSpecOverrides", "runtimePatches"):
        if obj.at(f"{field}.{patches}"):
            env.notices.append(obj.notice(f"{field}.{patches}", "not modelled, and ignored"))
    if nodes is None:
        nodes = runtime.get(Count, "spec.mlPolicy.numNodes", 1) if runtime else 1
    resources = _checked(obj, f"{field}.trainer.resourcesPerNode", spec.trainer.resources_per_node)
    roles = _runtime_roles(runtime, env) if runtime else [Role(_TRAINER, 1, {}, field)]
    return [
        Role(role.name, nodes, _with_resources(role.template, resources), f"{field}.trainer")
        if role.name == _TRAINER
        else replace(role, field=f"{field}.runtimeRef")
        for role in roles
    ]


def _runtime_roles(runtime: Object, env: Environment) -> Sequence[Role]:
    roles = job_set(runtime, "spec.template.spec", env)
    for role in roles:
        # Read here, so that a fault is blamed on the runtime.
        runtime.convert(role.template, TemplateSpec, role.field)
        env.templates.read(runtime, role.field, role.template)
    return roles


def _checked(obj: Object, field: str, resources: Any) -> Raw | None:
    if resources is None:
        return None
    spec = obj.convert(resources, Resources, field)
    read_amounts(obj, f"{field}.requests", spec.requests)
    read_amounts(obj, f"{field}.limits", spec.limits)
    return dict(resources)


def _with_resources(template: Raw, resources: Raw | None) -> Raw:
    copy: Raw = without_nulls(template)
    spec = copy.setdefault("spec", {})
    containers = spec["containers"] = spec.get("containers") or [{"name": _TRAINER}]
    if resources is not None:
        trainer = next((c for c in containers if c.get("name") == _TRAINER), containers[0])
        trainer["resources"] = resources
    return copy
