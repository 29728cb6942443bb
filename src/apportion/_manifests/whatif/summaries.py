"""Keeping a Cluster's summary in step with the nodes that a what-if adds, resizes or takes away."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import karmada, kinds
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.nodes import read_node
from apportion._manifests.objects import Object
from apportion._model.quantities import Amounts, format_amounts


def following_nodes(
    before: FleetObjects, after: FleetObjects, stated: Collection[str]
) -> FleetObjects:
    """`after`, with each summary moved by the change in its nodes, unless it was `stated` anew."""
    moved = {
        obj.name: _moved(obj, growth)
        for cluster_objects in after.clusters.values()
        for obj in cluster_objects.of(kinds.CLUSTER)
        if obj.name not in stated and (growth := _growth(before, after, obj.name))
    }
    if not moved:
        return after
    objects = (
        moved[obj.name] if obj.group_kind == kinds.CLUSTER and obj.name in moved else obj
        for obj in after
    )
    return replace(after, clusters=by_cluster(objects))


def _growth(before: FleetObjects, after: FleetObjects, cluster: str) -> dict[str, int]:
    growth: Counter[str] = Counter()
    for one, other, count in ((after, before, growth.update), (before, after, growth.subtract)):
        for obj in one.clusters[cluster].of(kinds.NODE) if cluster in one.clusters else ():
            if other.get(cluster, obj.ref) is not obj:
                count(read_node(obj, []).allocatable)
    return {name: amount for name, amount in growth.items() if amount}


def _moved(cluster: Object, growth: dict[str, int]) -> Object:
    held = karmada.read_cluster(cluster).allocatable
    if held is None:
        return cluster
    totals = {name: max(held.get(name, 0) + growth.get(name, 0), 0) for name in held | growth}
    summary = cluster.decode(Raw, "status.resourceSummary")
    # The models count the old nodes. Without them, the summary and the nodes themselves decide.
    kept = {name: value for name, value in summary.items() if name != "allocatableModelings"}
    allocatable = format_amounts(Amounts(totals))
    return cluster.with_part("status", resourceSummary=kept | {"allocatable": allocatable})
