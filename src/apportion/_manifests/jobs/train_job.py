"""Kubeflow Trainer's TrainJob, which runs as the JobSet of its runtime."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, without_nulls
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import Integration, PodSetSpec, by_condition, under
from apportion._manifests.jobs.job_set import JOB_SET, JobSetSpec
from apportion._manifests.objects import Object
from apportion._manifests.patches import overlaid
from apportion._manifests.pods.spec import Resources, TemplateSpec
from apportion._manifests.values import read_amounts
from apportion._model.errors import InputWarning

_NODE = "node"  # the container that gets `resourcesPerNode`, and MPI's job of workers
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_JOB_SET = "spec.template.spec"
_PATCHED_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"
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
        specs = list(_of_runtime(runtime, spec.trainer.num_nodes, resources, env))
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
    runtime: Object, nodes: int | None, resources: Raw, env: Environment
) -> Iterator[PodSetSpec]:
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
            template = _with_resources(template, resources)
        count = max(pods, 1) * (1 if steps[job.name] else job.replicas)
        yield replace(pod_set, count=count, template=template)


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


def _with_resources(template: Raw, resources: Raw) -> Raw:
    named = [each.get("name") for each in template.get("spec", {}).get("containers", ())]
    patch = {"spec": {"containers": [{"name": _NODE, "resources": resources}]}}
    return dict(overlaid(template, patch)) if _NODE in named else template


def _unknowns(obj: Object, env: Environment) -> Iterator[InputWarning]:
    spec = obj.decode(_TrainJob, "spec")
    if _runtime(obj, spec, env) is None:
        message = f"{spec.runtime_ref.name} is not in the input, so the size of its pods is unknown"
        get = "clustertrainingruntimes,trainingruntimes -A"
        yield obj.undecided("spec.runtimeRef", message, cause="not-dumped", get=get)


INTEGRATIONS = {
    ("trainer.kubeflow.org", "TrainJob"): Integration(
        "trainer.kubeflow.org/trainjob",
        _pod_sets,
        (
            *under("spec", "runtimeRef.name", "runtimeRef.kind"),
            *under("spec.trainer", "numNodes", "resourcesPerNode"),
            *under(f"spec.runtimePatches.{_PATCHED_JOBS}", "name", "template.spec.template"),
            *under("spec.podTemplateOverrides", "targetJobs.name", "metadata", "spec"),
            *under("spec.podSpecOverrides", "targetJobs.name", *_OVERRIDDEN),
        ),
        finished=by_condition("Complete", "Failed"),
        unknowns=_unknowns,
        suspend=JOB_SET.suspend,
        name_label=JOB_SET.name_label,
        role_label=JOB_SET.role_label,
    )
}
