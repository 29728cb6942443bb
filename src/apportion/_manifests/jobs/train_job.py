"""Kubeflow Trainer's TrainJob, which runs as the JobSet of its runtime."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import (
    Integration,
    PodSetSpec,
    always,
    by_condition,
    under,
)
from apportion._manifests.jobs.job_set import JOB_SET, JobSetSpec, ReplicatedStatus
from apportion._manifests.jobs.pod_set_info import PodSetInfo
from apportion._manifests.kueue.names import RUNTIME_PATCH_MANAGER
from apportion._manifests.objects import Object
from apportion._manifests.patches import Patch, overlaid, with_value
from apportion._manifests.pods.spec import Resources, TemplateSpec
from apportion._manifests.values import read_amounts
from apportion._model.errors import InputWarning

_NODE = "node"  # the container that gets `resourcesPerNode`, and MPI's job of workers
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_JOB_SET = "spec.template.spec"
_PATCHED_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"
_INITIALIZERS = {"dataset-initializer": "dataset", "model-initializer": "model"}
_OVERRIDDEN = ("nodeSelector", "affinity", "tolerations")


class _RuntimeReference(Schema, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Schema, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Any = None


class _Named(Schema, frozen=True):
    name: str = ""


class _Override(Schema, frozen=True):
    target_jobs: tuple[_Named, ...] = ()


class _TrainJob(Schema, frozen=True):
    runtime_ref: _RuntimeReference = _RuntimeReference()
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[Raw, ...] = ()
    # What `runtimePatches` were in Trainer 2.1 and 2.0.
    pod_template_overrides: tuple[_Override, ...] = ()
    pod_spec_overrides: tuple[_Override, ...] = ()


class _Mpi(Schema, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Schema, frozen=True):
    num_nodes: Count = 1
    mpi: _Mpi | None = None


def _pod_sets(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    """The JobSet of its runtime, with its patches and the trainer's size and resources."""
    spec = obj.decode(_TrainJob, field)
    resources = _checked(obj, f"{field}.trainer.resourcesPerNode", spec.trainer.resources_per_node)
    if runtime := _runtime(obj, spec, env):
        specs = list(_of_runtime(obj, field, runtime, resources, env))
    else:
        template = {"spec": {"containers": [{"name": _NODE, "resources": resources}]}}
        specs = [PodSetSpec(_NODE, spec.trainer.num_nodes or 1, template, "")]
    for name, patch in _patches(obj, field, spec):
        specs = [
            replace(each, template=overlaid(each.template, patch)) if each.name == name else each
            for each in specs
        ]
    return [replace(each, field=f"{field}.runtimeRef") for each in specs]


def _runtime(obj: Object, spec: _TrainJob, env: Environment) -> Object | None:
    name = spec.runtime_ref.name
    if spec.runtime_ref.kind == kinds.TRAINING_RUNTIME[1]:
        return env.cluster_objects.get((*kinds.TRAINING_RUNTIME, obj.namespace, name))
    return env.cluster_objects.get((*kinds.CLUSTER_TRAINING_RUNTIME, "", name))


def _of_runtime(
    obj: Object, field: str, runtime: Object, resources: Raw, env: Environment
) -> Iterator[PodSetSpec]:
    nodes = obj.decode(_Trainer, f"{field}.trainer").num_nodes
    succeeded = {each.name: each.succeeded for each in _statuses(obj)}
    policy = runtime.decode(MlPolicy, "spec.mlPolicy")
    has_launcher_node = bool(policy.mpi and policy.mpi.run_launcher_as_node)
    jobs = runtime.decode(JobSetSpec, _JOB_SET).replicated_jobs
    steps = {job.name: job.template.metadata.labels.get(_STEP) for job in jobs}
    has_policy = runtime.at("spec.mlPolicy") is not None
    for job, pod_set in zip(jobs, JOB_SET.pod_sets(runtime, _JOB_SET, env), strict=True):
        # Read here, so that a fault is blamed on the runtime.
        env.templates.read(runtime, pod_set.field, pod_set.template)
        is_trainer, template = steps[job.name] == "trainer", without_nulls(pod_set.template or {})
        pods = policy.num_nodes if is_trainer and has_policy else job.template.spec.parallelism
        if nodes is not None and (job.name == _NODE if policy.mpi else is_trainer):
            pods = nodes - has_launcher_node
        if (is_trainer and has_policy) or (has_launcher_node and job.name == _NODE):
            template = _with_container(template, _NODE, {"resources": resources})
        if is_trainer or (has_launcher_node and job.name == _NODE):
            fields = ("image", "command", "args", "env") if is_trainer else ("env",)
            given = {name: obj.at(f"{field}.trainer.{name}") for name in fields}
            template = _with_container(template, _NODE, without_nulls(given))
        elif (step := steps[job.name]) in _INITIALIZERS:
            template = _with_initializer(template, step, obj, f"{field}.initializer")
        pods, replicas = max(pods, 1), 1 if steps[job.name] else job.replicas
        done = pods * min(succeeded.get(job.name, 0), replicas)
        yield replace(pod_set, count=pods * replicas, template=template, done=done)


def _with_initializer(template: Raw, step: str, obj: Object, field: str) -> Raw:
    field = f"{field}.{_INITIALIZERS[step]}"
    if uri := obj.get(str, f"{field}.storageUri", ""):
        template = _with_container(template, step, {"env": [{"name": "STORAGE_URI", "value": uri}]})
    if secret := obj.get(str, f"{field}.secretRef.name", ""):
        template = _with_container(template, step, {"envFrom": [{"secretRef": {"name": secret}}]})
    return _with_container(template, step, without_nulls({"env": obj.at(f"{field}.env")}))


def _patches(obj: Object, field: str, spec: _TrainJob) -> Iterator[tuple[str, Raw]]:
    """Each patch to a pod template, with the name of its replicated job."""
    for index in range(len(spec.runtime_patches)):
        jobs = f"{field}.runtimePatches[{index}].{_PATCHED_JOBS}"
        for at, job in enumerate(obj.get(list[_Named], jobs, list[_Named]())):
            yield job.name, _template(obj, f"{jobs}[{at}].template.spec.template")
    for index, each in enumerate(spec.pod_template_overrides):
        patch = _template(obj, f"{field}.podTemplateOverrides[{index}]")
        yield from ((job.name, patch) for job in each.target_jobs)
    for index, each in enumerate(spec.pod_spec_overrides):
        given = obj.decode(Raw, f"{field}.podSpecOverrides[{index}]")
        patch = {"spec": {name: given.get(name) for name in _OVERRIDDEN}}
        yield from ((job.name, patch) for job in each.target_jobs)


def _template(obj: Object, field: str) -> Raw:
    obj.decode(TemplateSpec, field)
    return {part: obj.at(f"{field}.{part}") for part in ("metadata", "spec")}


def _checked(obj: Object, field: str, resources: Any) -> Raw:
    spec = obj.convert(resources or {}, Resources, field)
    read_amounts(obj, f"{field}.requests", spec.requests)
    read_amounts(obj, f"{field}.limits", spec.limits)
    return dict(resources or {})


def _with_container(template: Raw, name: str, fields: Raw) -> Raw:
    named = [each.get("name") for each in template.get("spec", {}).get("containers", ())]
    patch = {"spec": {"containers": [{"name": name, **fields}]}}
    return dict(overlaid(template, patch)) if name in named else template


def _unknowns(obj: Object, env: Environment) -> Iterator[InputWarning]:
    spec = obj.decode(_TrainJob, "spec")
    if _runtime(obj, spec, env) is None:
        message = f"{spec.runtime_ref.name} is not in the input, so the size of its pods is unknown"
        get = "clustertrainingruntimes,trainingruntimes -A"
        yield obj.undecided("spec.runtimeRef", message, cause="not-dumped", get=get)


def _statuses(obj: Object) -> list[ReplicatedStatus]:
    return obj.get(list[ReplicatedStatus], "status.jobsStatus", list[ReplicatedStatus]())


def _is_ready(obj: Object) -> bool:
    statuses = _statuses(obj)
    return bool(statuses) and all(s.ready + s.succeeded >= max(s.active, 1) for s in statuses)


class _Train(Integration, frozen=True):
    """What admission adds is a runtime patch, which can change only while no Job is active."""

    def start(self, obj: Object, specs: Sequence[PodSetSpec], infos: Sequence[PodSetInfo]) -> Patch:
        jobs = []
        for spec, info in zip(specs, infos, strict=True):
            added = info.merge_into({})
            # A patch's list replaces the runtime's.
            tolerations = info.merge_into(spec.template)["spec"].get("tolerations")
            if "tolerations" in added["spec"]:
                added["spec"]["tolerations"] = tolerations
            jobs.append({"name": spec.name, "template": {"spec": {"template": added}}})
        if jobs == _patched_jobs(obj):
            return Patch({"spec": {"suspend": False}})
        return _with_patched_jobs(obj, {"replicatedJobs": jobs})

    def stop(
        self, obj: Object, specs: Sequence[PodSetSpec], workload: Object | None
    ) -> Patch | None:
        if not self.is_suspended(obj):
            return Patch({"spec": {"suspend": True}})
        return _with_patched_jobs(obj, {}) if _patched_jobs(obj) and not self.active(obj) else None

    def has_pod_set_info(self, obj: Object, specs: Sequence[PodSetSpec]) -> bool:
        return bool(_patched_jobs(obj))


def _own_patch(obj: Object) -> int:
    """The index that Kueue's runtime patch has, or would get."""
    managers = [each.get("manager") for each in obj.at("spec.runtimePatches") or ()]
    return [*managers, RUNTIME_PATCH_MANAGER].index(RUNTIME_PATCH_MANAGER)


def _patched_jobs(obj: Object) -> object:
    return obj.at(f"spec.runtimePatches[{_own_patch(obj)}].{_PATCHED_JOBS}")


def _with_patched_jobs(obj: Object, spec: Raw) -> Patch:
    patches, index = list(obj.at("spec.runtimePatches") or ()), _own_patch(obj)
    own = patches[index] if index < len(patches) else {"manager": RUNTIME_PATCH_MANAGER}
    patches[index : index + 1] = [with_value(own, "trainingRuntimeSpec.template.spec", spec)]
    return Patch({"spec": {"runtimePatches": patches}})


INTEGRATIONS = {
    ("trainer.kubeflow.org", "TrainJob"): _Train(
        "trainer.kubeflow.org/trainjob",
        _pod_sets,
        (
            *under("spec", "runtimeRef.name", "runtimeRef.kind"),
            *under("spec.trainer", "numNodes", "resourcesPerNode"),
            *under(f"spec.runtimePatches.{_PATCHED_JOBS}", "name", "template.spec.template"),
            *under("spec.podTemplateOverrides", "targetJobs.name", "metadata", "spec"),
            *under("spec.podSpecOverrides", "targetJobs.name", *_OVERRIDDEN),
            *under("status.jobsStatus", "name", "succeeded"),
        ),
        finished=by_condition("Complete", "Failed"),
        ready=_is_ready,
        active=lambda obj: any(each.active for each in _statuses(obj)),
        staged=always,
        unknowns=_unknowns,
        manager="trainer.kubeflow.org/trainjob-controller",
        suspend=JOB_SET.suspend,
        name_label=JOB_SET.name_label,
        role_label=JOB_SET.role_label,
    )
}
