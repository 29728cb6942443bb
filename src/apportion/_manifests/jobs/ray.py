"""RayCluster, and the RayJob and RayService that wrap one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import (
    Integration,
    PodSetSpec,
    always,
    by_state,
    has_condition,
    under,
)
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import TemplateSpec
from apportion._manifests.values import amount_of, read_amounts

# The containers that KubeRay adds, with the resources that it gives them.
_AUTOSCALER = {part: {"cpu": "500m", "memory": "512Mi"} for part in ("requests", "limits")}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}
FAULT_TOLERANT = "ray.io/ft-enabled"
_OPERATOR = "ray.io/kuberay-operator"
_RAY_CLUSTER = ("ray.io", "RayCluster")
_ACTIVE_CLUSTER = "status.activeServiceStatus.rayClusterName"
_CLUSTER_FIELDS = (
    *under("workerGroupSpecs", "groupName", "replicas", "numOfHosts", "template"),
    *under("workerGroupSpecs", "minReplicas", "maxReplicas", "suspend"),
    *("headGroupSpec.template", "gcsFaultToleranceOptions"),
    *("enableInTreeAutoscaling", "autoscalerOptions.resources"),
)


class _Head(Schema, frozen=True):
    template: Any = None


class _Workers(Schema, frozen=True):
    group_name: str
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False
    template: Any = None

    def pod_set(self, field: str) -> PodSetSpec:
        """KubeRay keeps a group within its bounds, but Kueue charges for `replicas` as it is."""
        hosts = max(self.num_of_hosts, 1)
        wanted = max(self.min_replicas, min(self.replicas, self.max_replicas))
        count, name = 0 if self.suspend else wanted * hosts, self.group_name.lower()
        return PodSetSpec(name, count, self.template, field, charged=self.replicas * hosts)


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
    shutdown_after_job_finishes: bool = False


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
        group.pod_set(f"{field}.workerGroupSpecs[{index}].template")
        for index, group in enumerate(spec.worker_group_specs)
    ]


def ray_job(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    spec = obj.decode(_Job, field)
    # With a selector, it runs on a RayCluster that is planned on its own.
    specs = [] if spec.cluster_selector else ray_cluster(obj, f"{field}.rayClusterSpec", env)
    specs = _as_scaled(obj, specs, "status.rayClusterName", env)
    if spec.submission_mode == "SidecarMode" and specs:
        specs[0] = _with_container(obj, specs[0], _SUBMITTER)
    elif spec.submission_mode == "K8sJobMode":
        template = spec.submitter_pod_template or _submitter(obj, field)
        specs.append(PodSetSpec("submitter", 1, template, f"{field}.submitterPodTemplate"))
    return specs


def _submitter(obj: Object, field: str) -> Raw:
    """KubeRay's own template, which runs the head's image."""
    image = obj.at(f"{field}.rayClusterSpec.headGroupSpec.template.spec.containers[0].image")
    container = _SUBMITTER | ({"image": image} if image else {})
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def _is_ready(field: str, obj: Object) -> bool:
    return obj.get(str, field, "") == "ready"


def _is_deployed(obj: Object) -> bool:
    return obj.get(str, "status.jobDeploymentStatus", "") not in ("", "Suspended")


def ray_service(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    specs = ray_cluster(obj, f"{field}.rayClusterConfig", env)
    return _as_scaled(obj, specs, _ACTIVE_CLUSTER, env)


def _as_scaled(
    obj: Object, specs: list[PodSetSpec], name: str, env: Environment
) -> list[PodSetSpec]:
    """With the counts of the RayCluster that a field names, which the autoscaler writes to."""
    made = env.cluster_objects.get((*_RAY_CLUSTER, obj.namespace, obj.get(str, name, "")))
    if made is None or not made.get(bool, "spec.enableInTreeAutoscaling", False):
        return specs
    counts = {each.name: each.count for each in ray_cluster(made, "spec", env)}
    return [replace(each, count=counts.get(each.name, each.count)) for each in specs]


def _cluster_refusals(field: str, obj: Object) -> Iterator[tuple[str, str]]:
    if obj.decode(_Cluster, field).enable_in_tree_autoscaling and not names.is_elastic(obj):
        yield f"{field}.enableInTreeAutoscaling", f"only a job with {names.ELASTIC} may autoscale"


def _job_refusals(obj: Object) -> Iterator[tuple[str, str]]:
    spec = obj.decode(_Job, "spec")
    if spec.cluster_selector:
        yield "spec.clusterSelector", "a queued RayJob cannot have both this and a rayClusterSpec"
    if not spec.shutdown_after_job_finishes:
        yield "spec.shutdownAfterJobFinishes", "it must be true, so that the quota is freed"
    yield from _cluster_refusals("spec.rayClusterSpec", obj)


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
    _RAY_CLUSTER: Integration(
        "ray.io/raycluster",
        ray_cluster,
        under("spec", *_CLUSTER_FIELDS),
        ready=partial(_is_ready, "status.state"),
        active=partial(_is_ready, "status.state"),
        staged=always,
        refusals=partial(_cluster_refusals, "spec"),
        manager=_OPERATOR,
        suspend="spec.suspend",
    ),
    ("ray.io", "RayJob"): Integration(
        "ray.io/rayjob",
        ray_job,
        (
            *under("spec.rayClusterSpec", *_CLUSTER_FIELDS),
            *under("spec", "clusterSelector", "submissionMode", "submitterPodTemplate"),
            *("spec.shutdownAfterJobFinishes", "status.jobDeploymentStatus"),
            "status.rayClusterName",
        ),
        finished=by_state("status.jobDeploymentStatus", "Complete", "Failed"),
        ready=partial(_is_ready, "status.rayClusterStatus.state"),
        active=_is_deployed,
        staged=always,
        skipped=lambda obj: obj.at("spec.clusterSelector") and not obj.at("spec.rayClusterSpec"),
        on_hold=lambda obj: obj.at("status.jobDeploymentStatus") == "ValidationFailed",
        refusals=_job_refusals,
        manager=_OPERATOR,
        suspend="spec.suspend",
        deadline="spec.activeDeadlineSeconds",
    ),
    ("ray.io", "RayService"): Integration(
        "ray.io/rayservice",
        ray_service,
        (*under("spec.rayClusterConfig", *_CLUSTER_FIELDS), _ACTIVE_CLUSTER),
        ready=has_condition("Ready"),
        active=has_condition("Ready"),
        staged=always,
        refusals=partial(_cluster_refusals, "spec.rayClusterConfig"),
        manager=_OPERATOR,
        suspend="spec.rayClusterConfig.suspend",
    ),
}
