"""Pods as objects: their state, and the room that they use once bound."""

from msgspec import Struct

from apportion._files.schema import Schema
from apportion._manifests import annotations
from apportion._manifests.annotations import annotations_of
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import PodSpec
from apportion._manifests.pods.templates import Templates
from apportion._model.pods import Pod

_MIRROR = "kubernetes.io/config.mirror"


class _Status(Schema, frozen=True):
    phase: str = ""


class _Pod(Schema, frozen=True):
    spec: PodSpec = PodSpec()
    status: _Status = _Status()


class PodObject(Struct, frozen=True, eq=False, gc=False):
    obj: Object
    spec: PodSpec
    phase: str

    @classmethod
    def of(cls, obj: Object) -> "PodObject":
        pod = obj.convert(obj.raw, _Pod, "")
        return cls(obj, pod.spec, pod.status.phase)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def leaving(self) -> bool:
        return self.finished or bool(self.obj.meta.deletion_timestamp)

    @property
    def uses_room(self) -> bool:
        return bool(self.spec.node_name) and not self.finished

    @property
    def belongs_to_node(self) -> bool:
        """DaemonSet and static Pods come and go with their node, and are never planned."""
        meta = self.obj.meta
        owners = meta.owner_references
        return _MIRROR in meta.annotations or any(o.kind in ("DaemonSet", "Node") for o in owners)


def read_pod(
    pod: PodObject,
    templates: Templates,
    owner: str = "",
    pod_set: str = "main",
    *,
    in_topology: bool = False,
) -> Pod:
    """A Pod that uses room."""
    obj = pod.obj
    device, cores = None, {}
    given = obj.meta.annotations
    if annotations.GPU_DEVICE in given or annotations.PINNED_CORES in given:
        texts = annotations_of(obj)
        device = texts.number(annotations.GPU_DEVICE)
        cores = texts.shares_by_core(annotations.PINNED_CORES, annotations.DEFAULT_SHARES)
    return Pod(
        f"{obj.namespace}/{obj.name}",
        pod.spec.node_name,
        templates.read_bound(obj, pod.spec),
        owner,
        pod_set,
        bool(obj.meta.deletion_timestamp),
        in_topology,
        device,
        tuple(cores.items()),
    )
