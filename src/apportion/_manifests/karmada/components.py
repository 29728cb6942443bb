"""A binding's `spec.components`, and those that Karmada's built-in interpreters give each kind."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from math import ceil

from apportion._files.schema import Count, Quantity, Raw, Schema
from apportion._manifests.jobs.flink import FlinkSpec, count_managers
from apportion._manifests.karmada.requirements import (
    of_template,
    write_requirements,
)
from apportion._manifests.objects import Object
from apportion._manifests.pods.constraints import node_claim
from apportion._manifests.pods.spec import Affinity, PodSpec, TemplateSpec
from apportion._manifests.values import TolerationSpec, read_amount
from apportion._model.pods import PodRequirements
from apportion._model.quantities import CPU, MEMORY, format_amount, parse_quantity

SPARK = ("sparkoperator.k8s.io", "SparkApplication")
_JAVA_MEMORY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,9})?)(?:([kmgtp])b?|b)")
_LEAST_OVERHEAD = 384 << 20
_TF_ROLES = ("PS", "Worker", "Chief", "Master", "Evaluator")


class _Gpu(Schema, frozen=True):
    name: str = ""
    quantity: Count = 0


class _SparkPod(Schema, frozen=True):
    cores: Quantity = 1
    memory: str = "1g"
    memory_overhead: str = ""
    gpu: _Gpu = _Gpu()
    instances: Count = 1
    affinity: Affinity | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[TolerationSpec, ...] = ()


class _DynamicAllocation(Schema, frozen=True):
    enabled: bool = False
    initial_executors: Count = 1
    min_executors: Count = 1


class SparkSpec(Schema, frozen=True):
    type: str
    memory_overhead_factor: str = ""
    driver: _SparkPod = _SparkPod()
    executor: _SparkPod = _SparkPod()
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()


def _component(name: str, replicas: int, pod: PodRequirements, **written: Quantity) -> Raw:
    """`written` has requests whose form matters, since Karmada's estimate depends on it."""
    requirements = write_requirements(pod)
    if written:
        requirements["resourceRequest"] = requirements.get("resourceRequest", {}) | written
    return {"name": name, "replicas": replicas, "replicaRequirements": requirements}


def _templated(obj: Object, name: str, field: str, count: str, default: int) -> Raw:
    replicas = obj.get(Count, f"{field}.{count}", default)
    return _component(name, replicas, of_template(obj, f"{field}.template"))


def _kubeflow(field: str, *roles: str) -> Callable[[Object], Iterator[Raw]]:
    def components(obj: Object) -> Iterator[Raw]:
        for role in roles:
            if obj.at(path := f"spec.{field}.{role}") is not None:
                yield _templated(obj, role.lower(), path, "replicas", 1)

    return components


def _mpi(obj: Object) -> Iterator[Raw]:
    for role in ("Launcher", "Worker"):
        if obj.at(f"spec.mpiReplicaSpecs.{role}.template") is not None:
            path = f"spec.mpiReplicaSpecs.{role}"
            yield _templated(obj, role, path, "replicas", int(role == "Launcher"))


def _volcano(obj: Object) -> Iterator[Raw]:
    """A task counts with its `minAvailable`, whatever its replicas."""
    for index in range(len(obj.get(list[Raw], "spec.tasks", list[Raw]()))):
        path = f"spec.tasks[{index}]"
        name = obj.get(str, f"{path}.name", "") or f"task-{index}"
        yield _templated(obj, name, path, "minAvailable", 1)


def _ray(field: str) -> Callable[[Object], Iterator[Raw]]:
    def components(obj: Object) -> Iterator[Raw]:
        if obj.at(head := f"{field}.headGroupSpec.template") is not None:
            yield _component("ray-head", 1, of_template(obj, head))
        for index in range(len(obj.get(list[Raw], f"{field}.workerGroupSpecs", list[Raw]()))):
            path = f"{field}.workerGroupSpecs[{index}]"
            name = obj.get(str, f"{path}.groupName", "") or f"worker-{index + 1}"
            yield _templated(obj, name, path, "replicas", 0)

    return components


def _flink(obj: Object) -> Iterator[Raw]:
    spec, pod = obj.decode(FlinkSpec, "spec"), obj.decode(TemplateSpec, "spec.podTemplate").spec
    claim = node_claim(PodSpec(node_selector=pod.node_selector, tolerations=pod.tolerations))
    counts = count_managers(obj, spec, None)
    for (name, manager), count in zip(spec.managers.items(), counts, strict=True):
        given = {CPU: manager.resource.cpu, MEMORY: manager.resource.memory}
        written = {resource: str(amount) for resource, amount in given.items() if amount}
        for resource, text in written.items():
            read_amount(obj, f"spec.{name}.resource.{resource}", resource, text)
        if MEMORY in written:
            written[MEMORY] = _decimal(parse_quantity(written[MEMORY]))
        yield _component(name.lower(), count, PodRequirements(claim=claim), **written)


def _spark(obj: Object) -> Iterator[Raw]:
    spec = obj.decode(SparkSpec, "spec")
    factor = Fraction(1 if spec.type.lower() in ("java", "scala") else 4, 10)
    if re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", spec.memory_overhead_factor):
        factor = Fraction(spec.memory_overhead_factor)
    dynamic, executors = spec.dynamic_allocation, spec.executor.instances
    if dynamic.enabled:
        executors = max(executors, dynamic.initial_executors, dynamic.min_executors)
    for name, pod, count in (("driver", spec.driver, 1), ("executor", spec.executor, executors)):
        heap = _java_bytes(obj, f"spec.{name}.memory", pod.memory)
        if pod.memory_overhead:
            memory = heap + _java_bytes(obj, f"spec.{name}.memoryOverhead", pod.memory_overhead)
        else:
            memory = heap + max(heap * factor, Fraction(_LEAST_OVERHEAD))
        whole = memory.denominator == 1
        written = {
            CPU: format_amount(CPU, read_amount(obj, f"spec.{name}.cores", CPU, pod.cores)),
            MEMORY: format_amount(MEMORY, int(memory)) if whole else _decimal(memory),
            **({pod.gpu.name: str(pod.gpu.quantity)} if pod.gpu.name and pod.gpu.quantity else {}),
        }
        rules = PodSpec(
            affinity=pod.affinity, node_selector=pod.node_selector, tolerations=pod.tolerations
        )
        yield _component(name, count, PodRequirements(claim=node_claim(rules)), **written)


def _java_bytes(obj: Object, field: str, text: str) -> Fraction:
    if not (found := _JAVA_MEMORY.fullmatch(text.lower())):
        raise obj.error(field, f"expected a size such as 512m or 4g, got {text[:40]!r}")
    return Fraction(found[1]) * (1 << 10 * " kmgtp".index(found[2] or " "))


def _decimal(amount: int | Fraction) -> str:
    return str(amount) if amount.denominator == 1 else f"{ceil(amount * 1000)}m"


BUILT_IN: dict[tuple[str, str], Callable[[Object], Iterator[Raw]]] = {
    ("batch.volcano.sh/v1alpha1", "Job"): _volcano,
    ("flink.apache.org/v1beta1", "FlinkDeployment"): _flink,
    ("kubeflow.org/v1", "PyTorchJob"): _kubeflow("pytorchReplicaSpecs", "Master", "Worker"),
    ("kubeflow.org/v1", "TFJob"): _kubeflow("tfReplicaSpecs", *_TF_ROLES),
    ("kubeflow.org/v2beta1", "MPIJob"): _mpi,
    ("ray.io/v1", "RayCluster"): _ray("spec"),
    ("ray.io/v1", "RayJob"): _ray("spec.rayClusterSpec"),
    (f"{SPARK[0]}/v1beta2", SPARK[1]): _spark,
}
