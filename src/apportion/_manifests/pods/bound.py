"""Pods as objects: their state, and what they use once bound."""

from msgspec import Struct

from apportion._files.schema import Schema
from apportion._manifests import annotations
from apportion._manifests.annotations import annotations_of
from apportion._manifests.objects import Object
from apportion._manifests.pods.constraints import node_claim
from apportion._manifests.pods.resizes import ResizeStatus, as_held
from apportion._manifests.pods.spec import PodSpec
from apportion._manifests.pods.templates import Templates
from apportion._manifests.values import Condition, read_time
from apportion._model.pods import Pod

MIRROR = "kubernetes.io/config.mirror"


class PodStatus(ResizeStatus, frozen=True):
    phase: str = ""
    start_time: str = ""
    nominated_node_name: str = ""


class _Pod(Schema, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class PodObject(Struct, eq=False, gc=False):
    obj: Object
    spec: PodSpec
    phase: str
    leaving: bool  # it has finished, or is being deleted
    occupies_node: bool
    start_time: str
    bound: Pod | None = None  # as the engine has it

    @classmethod
    def of(cls, obj: Object) -> "PodObject":
        pod = obj.convert(obj.raw, _Pod, "")
        finished = pod.status.phase in ("Succeeded", "Failed")
        leaving = finished or bool(obj.meta.deletion_timestamp)
        occupies_node = bool(pod.spec.node_name) and not finished
        spec, status = pod.spec, pod.status
        if occupies_node and (status.container_statuses or status.resources):
            spec = as_held(obj, spec, status)
        return cls(obj, spec, status.phase, leaving, occupies_node, status.start_time)

    @property
    def is_running(self) -> bool:
        return self.occupies_node and not self.leaving

    @property
    def is_pending(self) -> bool:
        return not (self.occupies_node or self.leaving)

    @property
    def is_ready(self) -> bool:
        """A running Pod is taken to be, unless its conditions say otherwise."""
        found = self.obj.get(tuple[Condition, ...], "status.conditions", tuple[Condition, ...]())
        return self.is_running and all(c.status == "True" for c in found if c.type == "Ready")

    @property
    def target_node(self) -> str:
        """Its node, or the one that a DaemonSet has made it for."""
        return self.spec.node_name or node_claim(self.spec).only_node

    @property
    def belongs_to_node(self) -> bool:
        return belongs_to_node(self.obj)


def belongs_to_node(pod: Object) -> bool:
    """DaemonSet and static Pods come and go with their node."""
    for owner in pod.meta.owner_references:
        if owner.kind in ("DaemonSet", "Node"):
            return True
    return MIRROR in pod.meta.annotations


def read_pod(
    obj: Object, pod: PodObject, templates: Templates, owner: str, pod_set: str, in_topology: bool
) -> Pod:
    """A Pod that is bound and has not finished. `obj` is its object, perhaps with fewer fields."""
    spec, device, cores = pod.spec, None, {}
    given = obj.meta.annotations
    if annotations.GPU_DEVICE in given or annotations.PINNED_CORES in given:
        metadata = annotations_of(obj)
        device = metadata.number(annotations.GPU_DEVICE)
        cores = metadata.shares_by_core(annotations.PINNED_CORES, annotations.DEFAULT_SHARES)
    return Pod(
        f"{obj.namespace}/{obj.name}",
        spec.node_name,
        templates.read_bound(obj, spec),
        owner,
        pod_set,
        bool(obj.meta.deletion_timestamp),
        in_topology,
        device,
        tuple(cores.items()),
        read_time(obj, "status.startTime", pod.start_time) if pod.start_time else 0,
    )
