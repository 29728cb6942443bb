"""Keeping each Cluster's summary in step with the Nodes that a what-if changes."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import karmada, kinds
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.nodes import read_node
from apportion._manifests.objects import Object
from apportion._model.quantities import Amounts, format_amounts


def with_summaries(
    before: FleetObjects, after: FleetObjects, stated: Collection[str] = ()
) -> FleetObjects:
    """`after`, with the change in each cluster's nodes applied to its summary, unless `stated`."""
    updated = {
        obj.name: _with_allocatable(obj, changes)
        for cluster_objects in after.clusters.values()
        for obj in cluster_objects.of(kinds.CLUSTER)
        if obj.name not in stated and (changes := _node_changes(before, after, obj.name))
    }
    objects = (updated.get(o.name, o) if o.group_kind == kinds.CLUSTER else o for o in after)
    return replace(after, clusters=by_cluster(objects)) if updated else after


def _node_changes(before: FleetObjects, after: FleetObjects, cluster: str) -> dict[str, int]:
    changes: Counter[str] = Counter()
    for one, other, count in ((after, before, changes.update), (before, after, changes.subtract)):
        for obj in one.clusters[cluster].of(kinds.NODE) if cluster in one.clusters else ():
            if other.get(cluster, obj.ref) is not obj:
                count(read_node(obj, []).allocatable)
    return {name: amount for name, amount in changes.items() if amount}


def _with_allocatable(cluster: Object, changes: dict[str, int]) -> Object:
    old = karmada.read_cluster(cluster).allocatable
    if old is None:
        return cluster
    totals = {name: max(old.get(name, 0) + changes.get(name, 0), 0) for name in old | changes}
    summary = cluster.decode(Raw, "status.resourceSummary")
    # The models count the old nodes. Without them, the summary and the nodes themselves decide.
    kept = {name: value for name, value in summary.items() if name != "allocatableModelings"}
    allocatable = format_amounts(Amounts(totals))
    return cluster.with_part("status", resourceSummary=kept | {"allocatable": allocatable})
