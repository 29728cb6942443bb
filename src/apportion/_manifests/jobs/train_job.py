"""Kubeflow Trainer's TrainJob, which runs as the JobSet of its runtime."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import PodSetSpec, by_condition, under
from apportion._manifests.jobs.job_set import JOB_SET
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import Resources, TemplateSpec
from apportion._manifests.values import read_amounts

_TRAINER = "node"  # the replicated job, and its container, that a TrainJob's trainer sizes
_PATCHES = ("podTemplateOverrides", "podSpecOverrides", "runtimePatches")


class _RuntimeReference(Schema, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Schema, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Any = None


class _TrainJob(Schema, frozen=True):
    runtime_ref: _RuntimeReference = _RuntimeReference()
    trainer: _Trainer = _Trainer()


def _pod_sets(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    """The JobSet of its runtime, with the trainer's size and resources laid over it."""
    spec = obj.decode(_TrainJob, field)
    name, nodes = spec.runtime_ref.name, spec.trainer.num_nodes
    if spec.runtime_ref.kind == kinds.TRAINING_RUNTIME[1]:
        runtime = env.cluster_objects.get((*kinds.TRAINING_RUNTIME, obj.namespace, name))
    else:
        runtime = env.cluster_objects.get((*kinds.CLUSTER_TRAINING_RUNTIME, "", name))
    if runtime is None:
        message = f"{name} is not in the input, so only the trainer's own nodes are planned"
        env.warnings.append(obj.warning(f"{field}.runtimeRef", message))
    for patches in _PATCHES:
        if obj.at(f"{field}.{patches}"):
            env.warnings.append(obj.warning(f"{field}.{patches}", "not modelled, and ignored"))
    if nodes is None:
        nodes = runtime.get(Count, "spec.mlPolicy.numNodes", 1) if runtime else 1
    resources = _checked(obj, f"{field}.trainer.resourcesPerNode", spec.trainer.resources_per_node)
    specs = _runtime_pod_sets(runtime, env) if runtime else [PodSetSpec(_TRAINER, 1, {}, field)]
    return [
        PodSetSpec(
            pod_set.name, nodes, _with_resources(pod_set.template, resources), f"{field}.trainer"
        )
        if pod_set.name == _TRAINER
        else replace(pod_set, field=f"{field}.runtimeRef")
        for pod_set in specs
    ]


def _runtime_pod_sets(runtime: Object, env: Environment) -> Sequence[PodSetSpec]:
    specs = JOB_SET.pod_sets(runtime, "spec.template.spec", env)
    for pod_set in specs:
        # Read here, so that a fault is blamed on the runtime.
        runtime.convert(pod_set.template, TemplateSpec, pod_set.field)
        env.templates.read(runtime, pod_set.field, pod_set.template)
    return specs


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


INTEGRATIONS = {
    ("trainer.kubeflow.org", "TrainJob"): replace(
        JOB_SET,
        framework="trainer.kubeflow.org/trainjob",
        pod_sets=_pod_sets,
        fields=under("spec", "runtimeRef.name", "runtimeRef.kind", *_PATCHES)
        + under("spec.trainer", "numNodes", "resourcesPerNode"),
        finished=by_condition("Complete", "Failed"),
    )
}
