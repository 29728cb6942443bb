"""The pods of kinds that Karmada counts and Kueue does not queue. Only propagated ones are read."""

from collections.abc import Sequence

from apportion._files.schema import Count, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs import flink
from apportion._manifests.jobs.integration import (
    MAIN,
    Integration,
    PodSetSpec,
    Replicas,
    by_state,
    replicas,
)
from apportion._manifests.objects import GroupKind, Object

_KRUISE = "apps.kruise.io"
WORKFLOW = ("argoproj.io", "Workflow")
_STOPPED = "kubeflow-resource-stopped"
_SUBSET_TEMPLATES = tuple(
    f"template.{kind}Template.spec.template"
    for kind in ("advancedStatefulSet", "cloneSet", "deployment", "statefulSet")
)


class _Broadcast(Schema, frozen=True):
    parallelism: Count = 1


def _broadcast_job(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    path = f"{field}.template"
    return (PodSetSpec(MAIN, obj.decode(_Broadcast, field).parallelism, obj.at(path), path),)


def _united_deployment(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    paths = (f"{field}.{each}" for each in _SUBSET_TEMPLATES)
    path = next(filter(obj.at, paths), f"{field}.template")
    return (PodSetSpec(MAIN, obj.decode(Replicas, field).replicas, obj.at(path), path),)


def _notebook(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    path = f"{field}.template"
    return (PodSetSpec(MAIN, 0 if _STOPPED in obj.meta.annotations else 1, obj.at(path), path),)


_REPLICATED = Integration("pod", replicas, unit="pod", elastic=True)

THIRD_PARTY: dict[GroupKind, Integration] = {
    (_KRUISE, "BroadcastJob"): Integration(
        "pod", _broadcast_job, finished=by_state("status.phase", "completed", "failed"), unit="pod"
    ),
    (_KRUISE, "CloneSet"): _REPLICATED,
    (_KRUISE, "StatefulSet"): _REPLICATED,
    (_KRUISE, "UnitedDeployment"): Integration("pod", _united_deployment, unit="pod", elastic=True),
    # Each of its steps has pods of another size, which are planned once they exist.
    WORKFLOW: Integration(
        "pod", lambda *_: (), finished=by_state("status.phase", "Succeeded", "Failed", "Error")
    ),
    ("flink.apache.org", "FlinkDeployment"): Integration(
        "pod", flink.flink_deployment, name_label="app"
    ),
    ("kubeflow.org", "Notebook"): Integration(
        "pod", _notebook, unit="pod", name_label="notebook-name"
    ),
}

# All that is read of each kind but its metadata, here and in `karmada.interpreters`. A path that
# ends in `template` or `podTemplate` is a pod template, and `~` stands for a dot within a key.
FIELDS: dict[GroupKind, tuple[str, ...]] = {
    (_KRUISE, "BroadcastJob"): ("spec.parallelism", "spec.template", "status.phase"),
    (_KRUISE, "CloneSet"): ("spec.replicas", "spec.template"),
    (_KRUISE, "StatefulSet"): ("spec.replicas", "spec.template"),
    (_KRUISE, "UnitedDeployment"): (
        *("spec.replicas", "spec.template"),
        *(f"spec.{each}" for each in _SUBSET_TEMPLATES),
    ),
    WORKFLOW: (
        *("spec.parallelism", "spec.affinity", "spec.nodeSelector", "spec.tolerations"),
        "status.phase",
    ),
    ("flink.apache.org", "FlinkDeployment"): (
        *("spec.job.parallelism", "spec.job.state", "spec.podTemplate"),
        "spec.flinkConfiguration.taskmanager~numberOfTaskSlots",
        "spec.flinkConfiguration.taskmanager.numberOfTaskSlots",
        *(
            f"spec.{manager}.{each}"
            for manager in ("jobManager", "taskManager")
            for each in ("replicas", "resource.cpu", "resource.memory", "podTemplate")
        ),
    ),
    ("kubeflow.org", "Notebook"): ("spec.template",),
}
