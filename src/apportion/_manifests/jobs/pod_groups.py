"""Plain Pods that Kueue admits together."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec.structs import replace

from apportion._files.schema import fingerprint
from apportion._manifests import kinds
from apportion._manifests.annotations import GPU_FRACTION, annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.apps import POD_RANKS
from apportion._manifests.jobs.integration import PodSetSpec
from apportion._manifests.jobs.job import Job, read_pod_set
from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from apportion._model.workloads import PodSet


def read_pod_group(pods: Sequence[PodObject], env: Environment) -> Job | None:
    """The job that the Pods of one group make. None if they have all ended."""
    members = [pod for pod in pods if pod.phase == "Succeeded" or not pod.leaving]
    if all(pod.leaving for pod in members):
        return None
    first = members[0].obj
    size = annotations_of(first).number(names.POD_GROUP_SIZE, least=1) or len(members)
    by_role: dict[str, list[PodObject]] = {}
    for pod in members[:size]:
        by_role.setdefault(role_of(pod), []).append(pod)
    roles = [
        (alike[0].obj, PodSetSpec(name, len(alike), alike[0].obj.raw, "", None, _succeeded(alike)))
        for name, alike in sorted(by_role.items())
    ]
    if annotations_of(first).flag(names.FAST_ADMISSION):
        roles = [(first, PodSetSpec(role_of(members[0]), size, first.raw, ""))]
    templates, pod_sets = zip(*(read_pod_set(obj, role, env) for obj, role in roles), strict=True)
    return Job(
        first,
        INTEGRATIONS[kinds.POD],
        first.meta.labels,
        [replace(role, ranks=POD_RANKS) for _, role in roles],
        templates,
        pod_sets,
        pod_group=tuple(pod.obj for pod in members[:size]),
    )


def pod_sets_of(pods: Iterable[PodObject], env: Environment) -> tuple[PodSet, ...]:
    """A pod set for each shape of Pod, for work whose owner does not say what it wants."""
    by_role: dict[str, list[Object]] = {}
    for pod in pods:
        if not pod.leaving:
            by_role.setdefault(role_of(pod), []).append(pod.obj)
    unbound = (
        (name, len(alike), alike[0].with_part("spec", nodeName=None, volumes=None))
        for name, alike in sorted(by_role.items())
    )
    return tuple(
        env.pod_set(name, n, env.templates.read(obj, "", obj.raw)) for name, n, obj in unbound
    )


def absent_pods(job: Job) -> int:
    """How many Pods a group waits for before Kueue queues it."""
    return max((annotations_of(job.obj).number(names.POD_GROUP_SIZE, least=1) or 0) - job.pods, 0)


def role_of(pod: PodObject) -> str:
    """The name of a Pod's pod set: Pods that schedule alike share one."""
    annotations = pod.obj.meta.annotations
    if role := annotations.get(names.ROLE_HASH):
        return role
    spec = replace(pod.spec, node_name="", scheduling_gates=(), volumes=(), scheduler_name="")
    spec = replace(
        spec,
        containers=tuple(replace(each, image="") for each in spec.containers),
        init_containers=tuple(replace(each, image="") for each in spec.init_containers),
        preemption_policy="",
    )
    return sha256(fingerprint((spec, annotations.get(GPU_FRACTION)))).hexdigest()[:8]


def _succeeded(pods: Sequence[PodObject]) -> int:
    return sum(pod.phase == "Succeeded" for pod in pods)
