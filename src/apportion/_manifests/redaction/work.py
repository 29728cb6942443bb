"""What is kept of pod templates, and of the job kinds that hold them."""

import re
from typing import Any

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.jobs import adapters, ray, roles, sets, third_party
from apportion._manifests.jobs.adapters import ADAPTERS, APP_WRAPPER
from apportion._manifests.objects import GroupKind, group_of
from apportion._manifests.pods import bound
from apportion._manifests.pods.spec import PodSpec, Resources
from apportion._manifests.redaction.conditions import pod_conditions, states
from apportion._manifests.redaction.masks import (
    OTHERS,
    REDACTED,
    Fields,
    at,
    fields_of,
    masked,
    merged,
    placeholder,
    scalar,
    scalars,
)
from apportion._manifests.redaction.metadata import TEMPLATE_METADATA
from apportion._manifests.values import LabelSelector

SELECTOR = fields_of(LabelSelector)
POD_SPEC = merged(
    fields_of(PodSpec),
    dict.fromkeys(("containers", "initContainers", "volumes"), scalars("name")),
    {"resourceClaims": scalars("name", "resourceClaimName", "resourceClaimTemplateName")},
    scalars("schedulerName"),
)
TEMPLATE: Fields = {"metadata": TEMPLATE_METADATA, "spec": POD_SPEC}

_REPLICAS = fields_of(roles.Replicas) | {"template": TEMPLATE}
SELECTED_REPLICAS = _REPLICAS | {"selector": SELECTOR}
_BATCH = fields_of(roles.BatchSpec) | {"template": TEMPLATE}
JOB_SET = merged(fields_of(sets._JobSet), at("replicatedJobs.template.spec", _BATCH))
_GROUP = fields_of(sets._Group) | {"leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE}
_TRAIN_JOB = merged(
    fields_of(sets._TrainJob),
    at("trainer.resourcesPerNode", fields_of(Resources)),
    dict.fromkeys(("podTemplateOverrides", "podSpecOverrides", "runtimePatches"), placeholder),
)
_RAY_CLUSTER = merged(
    fields_of(ray._Cluster),
    at("headGroupSpec.template", TEMPLATE),
    at("workerGroupSpecs.template", TEMPLATE),
    at("autoscalerOptions.resources", fields_of(Resources)),
)
_RAY_JOB = fields_of(ray._Job) | {"rayClusterSpec": _RAY_CLUSTER, "submitterPodTemplate": TEMPLATE}
_KUBEFLOW: Fields = {
    f"{framework}ReplicaSpecs": {OTHERS: _REPLICAS}
    for framework in ("jax", "mpi", "paddle", "pytorch", "tf", "xgb")
}
_STATUS = merged(
    fields_of(roles._BatchStatus),
    fields_of(sets._JobSetStatus),
    scalars("phase", "jobDeploymentStatus", "lastScheduleTime"),
    {"conditions": states},
)


def _components(components: Any) -> Any:
    if not isinstance(components, list):
        return placeholder(components)
    return [masked(each, _component_fields(each)) for each in components]


def _component_fields(component: Any) -> Fields:
    """An AppWrapper's component may be of any kind, and names the paths of its pod templates."""
    fields = fields_of(adapters._Component)
    match component:
        case {"podSets": [_, *_] as pod_sets}:
            for each in pod_sets:
                if isinstance(each, dict) and isinstance(path := each.get("path"), str):
                    fields = merged(fields, at(re.sub(r"\[[0-9]*\]", "", path), TEMPLATE))
        case {"template": {"apiVersion": str(version), "kind": str(kind)}}:
            if spec := _SPECS.get((group_of(version), kind)):
                wrapped: Fields = {"metadata": TEMPLATE_METADATA, "spec": spec}
                fields = merged(fields, {"template": wrapped})
    return fields


_SPECS: dict[GroupKind, Fields] = {
    kinds.POD: POD_SPEC,
    adapters.JOB: _BATCH,
    adapters.CRON_JOB: {"jobTemplate": {"metadata": TEMPLATE_METADATA, "spec": _BATCH}},
    adapters.DEPLOYMENT: SELECTED_REPLICAS,
    adapters.REPLICA_SET: SELECTED_REPLICAS,
    adapters.STATEFUL_SET: SELECTED_REPLICAS | {"volumeClaimTemplates": placeholder},
    ("jobset.x-k8s.io", "JobSet"): JOB_SET,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): {
        "replicas": scalar,
        "leaderWorkerTemplate": _GROUP,
    },
    ("ray.io", "RayCluster"): _RAY_CLUSTER,
    ("ray.io", "RayJob"): _RAY_JOB,
    ("ray.io", "RayService"): {"rayClusterConfig": _RAY_CLUSTER},
    ("trainer.kubeflow.org", "TrainJob"): _TRAIN_JOB,
    APP_WRAPPER: {"components": _components},
    **{kind: _KUBEFLOW for kind in ADAPTERS if kind[0] == "kubeflow.org"},
}


def _job_status(status: Any) -> Any:
    """Any status at all shows that Kueue's webhook has seen the job, so that is kept too."""
    kept: Raw = masked(status, _STATUS)
    if isinstance(status, dict) and any(status.values()) and not any(kept.values()):
        kept[REDACTED] = True
    return kept


def job_fields(kind: GroupKind) -> Fields:
    adapter = ADAPTERS[kind]
    paths = (adapter.suspend, adapter.deadline, adapter.priority_class, "spec.managedBy")
    pod_status = fields_of(bound._Status) | {"conditions": pod_conditions}
    return merged(
        {"spec": _SPECS[kind], "status": pod_status if kind == kinds.POD else _job_status},
        *(at(path, scalar) for path in paths if path),
    )


def third_party_fields(kind: GroupKind) -> Fields:
    masks = []
    for path in third_party.FIELDS[kind]:
        name = path.rpartition(".")[2]
        is_template = name in ("template", "podTemplate")
        masks.append(at(path, TEMPLATE if is_template else POD_SPEC.get(name, scalar)))
    return merged(*masks, {"status": _job_status})
