"""The pods of kinds that Karmada counts and Kueue does not queue. Only propagated ones are read."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs import flink
from apportion._manifests.jobs.integration import (
    MAIN,
    Integration,
    PodSetSpec,
    Replicas,
    by_state,
    replicas,
    under,
)
from apportion._manifests.objects import GroupKind, Object
from apportion._model.errors import InputWarning

_KRUISE = "apps.kruise.io"
WORKFLOW = ("argoproj.io", "Workflow")
STOPPED = "kubeflow-resource-stopped"
_SUBSET_TEMPLATES = tuple(
    f"template.{kind}Template.spec.template"
    for kind in ("advancedStatefulSet", "cloneSet", "deployment", "statefulSet")
)


_SUBSET_RULES = ("nodeSelectorTerm", "tolerations", "patch")


class _Broadcast(Schema, frozen=True):
    parallelism: Count = 1


def _broadcast_job(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    path = f"{field}.template"
    return (PodSetSpec(MAIN, obj.decode(_Broadcast, field).parallelism, obj.at(path), path),)


def _united_deployment(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    paths = (f"{field}.{each}" for each in _SUBSET_TEMPLATES)
    path = next(filter(obj.at, paths), f"{field}.template")
    return (PodSetSpec(MAIN, obj.decode(Replicas, field).replicas, obj.at(path), path),)


def _every_node(obj: Object, _: Environment) -> Iterator[InputWarning]:
    message = "it runs a pod on every node in turn, of which only the first are planned"
    yield obj.undecided("kind", message, stage="pack")


def _subsets(obj: Object, _: Environment) -> Iterator[InputWarning]:
    field = "spec.topology.subsets"
    if any(
        each.get(rule) for each in obj.get(list[Raw], field, list[Raw]()) for rule in _SUBSET_RULES
    ):
        message = "the subsets' own nodes and patches are not modelled"
        yield obj.undecided(field, message, stage="pack")


def _notebook(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    path = f"{field}.template"
    return (PodSetSpec(MAIN, 0 if STOPPED in obj.meta.annotations else 1, obj.at(path), path),)


_REPLICAS = ("spec.replicas", "spec.template")
_REPLICATED = Integration("pod", replicas, _REPLICAS, unit="pod", allows_partial=True)

# Their fields include those that `karmada.interpreters` reads.
THIRD_PARTY: dict[GroupKind, Integration] = {
    (_KRUISE, "BroadcastJob"): Integration(
        "pod",
        _broadcast_job,
        ("spec.parallelism", "spec.template"),
        finished=by_state("status.phase", "completed", "failed"),
        unknowns=_every_node,
        unit="pod",
    ),
    (_KRUISE, "CloneSet"): _REPLICATED,
    (_KRUISE, "StatefulSet"): _REPLICATED,
    (_KRUISE, "UnitedDeployment"): replace(
        _REPLICATED,
        pod_sets=_united_deployment,
        fields=under("spec", "replicas", *_SUBSET_TEMPLATES)
        + under("spec.topology.subsets", *_SUBSET_RULES),
        unknowns=_subsets,
    ),
    # Each of its steps has pods of another size, which are planned once they exist.
    WORKFLOW: Integration(
        "pod",
        lambda *_: (),
        under("spec", "parallelism", "affinity", "nodeSelector", "tolerations"),
        finished=by_state("status.phase", "Succeeded", "Failed", "Error"),
    ),
    ("flink.apache.org", "FlinkDeployment"): Integration(
        "pod", flink.flink_deployment, flink.FIELDS, name_label="app"
    ),
    ("kubeflow.org", "Notebook"): Integration(
        "pod", _notebook, ("spec.template",), unit="pod", name_label="notebook-name"
    ),
}
