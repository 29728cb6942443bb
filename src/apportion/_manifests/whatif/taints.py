"""The running Pods that a node's new `NoExecute` taint evicts."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from apportion._manifests import kinds
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.nodes import read_node
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import MIRROR, PodObject
from apportion._manifests.values import read_tolerations
from apportion._model.selectors import Taint, untolerated

_NewTaints = dict[tuple[str, str], set[Taint]]  # by cluster and node


def with_evictions(
    before: FleetObjects, after: FleetObjects, changed: Iterable[Object]
) -> FleetObjects:
    """`after`, in which those Pods are planned again, as the Pods of a lost node are."""
    added = {
        (obj.cluster, obj.name): taints
        for obj in changed
        if obj.group_kind == kinds.NODE and obj.at("spec.taints")
        if (taints := _evicting(obj) - _evicting(before.get(obj.cluster, obj.ref)))
    }
    return replace(after, clusters=by_cluster(_evict(after, added))) if added else after


def _evicting(node: Object | None) -> set[Taint]:
    taints = read_node(node, []).taints if node else ()
    return {each for each in taints if each.effect == "NoExecute"}


def _evict(objects: Iterable[Object], added: _NewTaints) -> Iterator[Object]:
    for obj in objects:
        pod = PodObject.of(obj) if obj.group_kind == kinds.POD else None
        if pod is None or not _is_evicted(pod, added):
            yield obj
        elif not pod.belongs_to_node:
            yield obj.with_part("spec", nodeName=None)


def _is_evicted(pod: PodObject, added: _NewTaints) -> bool:
    """A toleration with `tolerationSeconds` only delays it. A static Pod stays in any case."""
    taints = added.get((pod.obj.cluster, pod.spec.node_name))
    if not (taints and pod.is_running) or MIRROR in pod.obj.meta.annotations:
        return False
    lasting = tuple(each for each in pod.spec.tolerations if each.toleration_seconds is None)
    return untolerated(taints, read_tolerations(lasting)) is not None
