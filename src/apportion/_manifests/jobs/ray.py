"""RayCluster, and the RayJob and RayService that wrap one."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import Integration, PodSetSpec, by_state, under
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import TemplateSpec
from apportion._manifests.values import amount_of, read_amounts

# The containers that KubeRay adds, with the requests that it gives them.
_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}},
}
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}
FAULT_TOLERANT = "ray.io/ft-enabled"
_CLUSTER_FIELDS = (
    *under("workerGroupSpecs", "groupName", "replicas", "numOfHosts", "template"),
    *("headGroupSpec.template", "gcsFaultToleranceOptions"),
    *("enableInTreeAutoscaling", "autoscalerOptions.resources"),
)


class _Head(Schema, frozen=True):
    template: Any = None


class _Workers(Schema, frozen=True):
    group_name: str
    replicas: Count = 1
    num_of_hosts: Count = 1
    template: Any = None


class _Autoscaler(Schema, frozen=True):
    resources: Raw | None = None


class _Cluster(Schema, frozen=True):
    head_group_spec: _Head = _Head()
    worker_group_specs: tuple[_Workers, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Autoscaler = _Autoscaler()
    gcs_fault_tolerance_options: Raw | None = None


class _Job(Schema, frozen=True):
    cluster_selector: Raw | None = None
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Any = None


def ray_cluster(obj: Object, field: str, _: Environment) -> list[PodSetSpec]:
    spec = obj.decode(_Cluster, field)
    head = PodSetSpec("head", 1, spec.head_group_spec.template, f"{field}.headGroupSpec.template")
    is_marked = obj.meta.annotations.get(FAULT_TOLERANT, "").lower() == "true"
    if is_marked or spec.gcs_fault_tolerance_options is not None:
        head = _sized_for_cleanup(obj, head)
    if spec.enable_in_tree_autoscaling:
        resources = spec.autoscaler_options.resources or _AUTOSCALER
        head = _with_container(obj, head, {"name": "autoscaler", "resources": resources})
    return [head] + [
        PodSetSpec(
            group.group_name.lower(),
            group.replicas * max(group.num_of_hosts, 1),
            group.template,
            f"{field}.workerGroupSpecs[{index}].template",
        )
        for index, group in enumerate(spec.worker_group_specs)
    ]


def ray_job(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    spec = obj.decode(_Job, field)
    if spec.cluster_selector:
        return ()  # it runs on a RayCluster that is planned on its own
    specs = ray_cluster(obj, f"{field}.rayClusterSpec", env)
    if spec.submission_mode == "SidecarMode":
        specs[0] = _with_container(obj, specs[0], _SUBMITTER)
    elif spec.submission_mode == "K8sJobMode":
        template = spec.submitter_pod_template or {"spec": {"containers": [_SUBMITTER]}}
        specs.append(PodSetSpec("submitter", 1, template, f"{field}.submitterPodTemplate"))
    return specs


def ray_service(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    return ray_cluster(obj, f"{field}.rayClusterConfig", env)


def _sized_for_cleanup(obj: Object, head: PodSetSpec) -> PodSetSpec:
    """The job that clears Redis runs on the head's quota, so the head asks for at least as much."""
    containers = obj.decode(TemplateSpec, head.field).spec.containers
    if not containers:
        return head
    field, given = f"{head.field}.spec.containers[0].resources", containers[0].resources
    asked = read_amounts(obj, f"{field}.limits", given.limits) | read_amounts(
        obj, f"{field}.requests", given.requests
    )
    template = without_nulls(head.template)
    resources = template["spec"]["containers"][0].setdefault("resources", {})
    for name, least in _REDIS_CLEANUP.items():
        if asked.get(name, 0) < amount_of(name, least):
            resources.setdefault("requests", {})[name] = least
    return replace(head, template=template)


def _with_container(obj: Object, pod_set: PodSetSpec, container: Raw) -> PodSetSpec:
    obj.decode(TemplateSpec, pod_set.field)
    template = without_nulls(pod_set.template or {})
    template.setdefault("spec", {}).setdefault("containers", []).append(container)
    return replace(pod_set, template=template)


INTEGRATIONS = {
    ("ray.io", "RayCluster"): Integration(
        "ray.io/raycluster", ray_cluster, under("spec", *_CLUSTER_FIELDS), suspend="spec.suspend"
    ),
    ("ray.io", "RayJob"): Integration(
        "ray.io/rayjob",
        ray_job,
        (
            *under("spec.rayClusterSpec", *_CLUSTER_FIELDS),
            *under("spec", "clusterSelector", "submissionMode", "submitterPodTemplate"),
            "status.jobDeploymentStatus",
        ),
        finished=by_state("status.jobDeploymentStatus", "Complete", "Failed"),
        suspend="spec.suspend",
        deadline="spec.activeDeadlineSeconds",
    ),
    ("ray.io", "RayService"): Integration(
        "ray.io/rayservice",
        ray_service,
        under("spec.rayClusterConfig", *_CLUSTER_FIELDS),
        suspend="spec.rayClusterConfig.suspend",
    ),
}
