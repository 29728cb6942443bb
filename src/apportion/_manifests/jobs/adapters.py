"""The job kinds. A new one is an entry here, with a function for its roles if none fits."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from apportion._files.schema import Count, Schema
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs import ray, roles, sets
from apportion._manifests.jobs.roles import Adapter, Role, has_condition, has_state
from apportion._manifests.jobs.third_party import THIRD_PARTY
from apportion._manifests.objects import GroupKind, Object, group_of

APP_WRAPPER = ("workload.codeflare.dev", "AppWrapper")
CRON_JOB = ("batch", "CronJob")
DEPLOYMENT = ("apps", "Deployment")
JOB = ("batch", "Job")
REPLICA_SET = ("apps", "ReplicaSet")
STATEFUL_SET = ("apps", "StatefulSet")
_SUSPEND = "spec.suspend"


class _DeclaredPods(Schema, frozen=True):
    path: str
    replicas: Count = 1


class _Wrapped(Schema, frozen=True):
    api_version: str = ""
    kind: str = ""


class _Component(Schema, frozen=True):
    template: _Wrapped = _Wrapped()
    pod_sets: tuple[_DeclaredPods, ...] = ()


class _AppWrapper(Schema, frozen=True):
    components: tuple[_Component, ...] = ()


def _app_wrapper(obj: Object, field: str, env: Environment) -> Sequence[Role]:
    wrapped = [
        role
        for index, component in enumerate(obj.decode(_AppWrapper, field).components)
        for role in _component_roles(obj, f"{field}.components[{index}]", component, env)
    ]
    return [
        replace(role, name=f"{obj.name}-{index}", min_count=None)
        for index, role in enumerate(wrapped)
    ]


def _component_roles(obj: Object, field: str, spec: _Component, env: Environment) -> Iterator[Role]:
    """The pods that a component declares, or else those that its kind is known to have."""
    for index, declared in enumerate(spec.pod_sets):
        path = f"{field}.{declared.path}"
        if not re.fullmatch(r"template[\w.\[\]-]*", declared.path) or obj.at(path) is None:
            problem = "expected the path of a pod template, such as template.spec.template"
            raise obj.error(f"{field}.podSets[{index}].path", problem)
        yield Role("", declared.replicas, obj.at(path), path)
    kind = (group_of(spec.template.api_version), spec.template.kind)
    if not spec.pod_sets and kind in ADAPTERS and kind != APP_WRAPPER:
        yield from ADAPTERS[kind].roles(obj, f"{field}.template.spec", env)


def _kubeflow(kind: str, specs: str, *order: str) -> tuple[GroupKind, Adapter]:
    return ("kubeflow.org", kind), Adapter(
        f"kubeflow.org/{kind.lower()}",
        roles.replica_specs(specs, *order),
        ended=has_condition("Succeeded", "Failed"),
        suspend="spec.runPolicy.suspend",
        deadline="spec.runPolicy.activeDeadlineSeconds",
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        name_label="training.kubeflow.org/job-name",
        role_label="training.kubeflow.org/replica-type",
    )


ADAPTERS: dict[GroupKind, Adapter] = {
    kinds.POD: Adapter(
        "pod",
        roles.single_pod,
        ended=has_state("status.phase", "Succeeded", "Failed"),
        deadline="spec.activeDeadlineSeconds",
    ),
    JOB: Adapter(
        "batch/job",
        roles.batch_job,
        ended=has_condition("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"),
        suspend=_SUSPEND,
        deadline="spec.activeDeadlineSeconds",
    ),
    # It stands for its first run. After that, its Jobs speak for themselves.
    CRON_JOB: Adapter(
        "batch/job",
        roles.cron_job,
        ended=lambda obj: bool(obj.at("status.lastScheduleTime")),
        suspend=_SUSPEND,
        deadline="spec.jobTemplate.spec.activeDeadlineSeconds",
    ),
    DEPLOYMENT: Adapter("deployment", roles.replicas, unit="pod", elastic=True),
    REPLICA_SET: Adapter("pod", roles.replicas, unit="pod", elastic=True),
    STATEFUL_SET: Adapter("statefulset", roles.replicas, elastic=True),
    ("jobset.x-k8s.io", "JobSet"): Adapter(
        "jobset.x-k8s.io/jobset",
        sets.job_set,
        ended=has_condition("Completed", "Failed"),
        suspend=_SUSPEND,
        name_label="jobset.sigs.k8s.io/jobset-name",
        role_label="jobset.sigs.k8s.io/replicatedjob-name",
    ),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): Adapter(
        "leaderworkerset.x-k8s.io/leaderworkerset",
        sets.leader_worker_set,
        unit="group",
        groups="spec.replicas",
        name_label="leaderworkerset.sigs.k8s.io/name",
    ),
    ("ray.io", "RayCluster"): Adapter("ray.io/raycluster", ray.ray_cluster, suspend=_SUSPEND),
    ("ray.io", "RayJob"): Adapter(
        "ray.io/rayjob",
        ray.ray_job,
        ended=has_state("status.jobDeploymentStatus", "Complete", "Failed"),
        suspend=_SUSPEND,
        deadline="spec.activeDeadlineSeconds",
    ),
    ("ray.io", "RayService"): Adapter(
        "ray.io/rayservice", ray.ray_service, suspend="spec.rayClusterConfig.suspend"
    ),
    ("trainer.kubeflow.org", "TrainJob"): Adapter(
        "trainer.kubeflow.org/trainjob",
        sets.train_job,
        ended=has_condition("Complete", "Failed"),
        suspend=_SUSPEND,
        name_label="jobset.sigs.k8s.io/jobset-name",
        role_label="jobset.sigs.k8s.io/replicatedjob-name",
    ),
    APP_WRAPPER: Adapter(
        "workload.codeflare.dev/appwrapper",
        _app_wrapper,
        ended=has_state("status.phase", "Succeeded", "Failed"),
        suspend=_SUSPEND,
        name_label="workload.codeflare.dev/appwrapper",
    ),
    **dict(
        (
            _kubeflow("JAXJob", "jaxReplicaSpecs", "Worker"),
            _kubeflow("MPIJob", "mpiReplicaSpecs", "Launcher", "Worker"),
            _kubeflow("PaddleJob", "paddleReplicaSpecs", "Master", "Worker"),
            _kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master", "Worker"),
            _kubeflow("TFJob", "tfReplicaSpecs", "Chief", "Master", "PS", "Worker", "Evaluator"),
            _kubeflow("XGBoostJob", "xgbReplicaSpecs", "Master", "Worker"),
        )
    ),
}
ALL_ADAPTERS = ADAPTERS | THIRD_PARTY
