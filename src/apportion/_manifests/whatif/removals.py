"""Removing nodes and clusters from the input, so that what ran there is planned again."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.environment import Environment
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.join import ObjectReader
from apportion._manifests.join.index import OwnerIndex
from apportion._manifests.karmada import Policies
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.bound import PodObject
from apportion._model.errors import InputError
from apportion._model.events import HUB
from apportion._model.outcome import node_name
from apportion._model.selectors import HOSTNAME

_OPTION = "--without"
_Nodes = dict[str, Object]  # by name


def without(fleet_objects: FleetObjects, arguments: Sequence[str]) -> FleetObjects:
    clusters: set[str] = set()
    nodes: dict[str, _Nodes] = {}
    for argument in arguments:
        kind, _, name = argument.partition("/")
        if kind.lower() in ("cluster", "clusters") and name:
            clusters.add(find_cluster(fleet_objects, name))
        elif kind.lower() in ("node", "nodes") and name:
            node = find_node(fleet_objects, name)
            nodes.setdefault(node.cluster, {})[node.name] = node
        else:
            raise InputError(f"expected node/NAME or cluster/NAME, got {argument!r}", field=_OPTION)
    objects = (
        _without_clusters(obj, clusters) if clusters and obj.group_kind in kinds.BINDINGS else obj
        for name, given in fleet_objects.clusters.items()
        if name not in clusters
        for obj in (_without_nodes(given, nodes[name]) if name in nodes else given)
        if not (obj.group_kind == kinds.CLUSTER and obj.name in clusters)
    )
    return replace(fleet_objects, clusters=by_cluster(objects))


def find_cluster(fleet_objects: FleetObjects, name: str) -> str:
    known = {obj.name for each in fleet_objects.clusters.values() for obj in each.of(kinds.CLUSTER)}
    known.update(filter(None, fleet_objects.clusters))
    if name not in known:
        raise _unknown("cluster", name, sorted(known))
    return name


def find_node(fleet_objects: FleetObjects, name: str) -> Object:
    """By `NAME`, or by `CLUSTER/NAME` as the plan has it."""
    nodes = (obj for each in fleet_objects.clusters.values() for obj in each.of(kinds.NODE))
    known = {node_name(obj.cluster, obj.name): obj for obj in nodes}
    found = [name] if name in known else [each for each, obj in known.items() if obj.name == name]
    if not found:
        raise _unknown("node", name, list(known))
    if len(found) > 1:
        choices = " or ".join(f"node/{each}" for each in found)
        raise InputError(f"several clusters have a node {name}; say {choices}", field=_OPTION)
    return known[found[0]]


def _unknown(kind: str, name: str, known: list[str]) -> InputError:
    near = get_close_matches(name[:253], known, n=3, cutoff=0.4)
    hint = f"; did you mean {' or '.join(f'{kind}/{each}' for each in near)}?" if near else ""
    return InputError(f"the input has no {kind} {name}{hint}", field=_OPTION)


def _without_clusters(binding: Object, lost: set[str]) -> Object:
    targets = binding.get(list[Raw], "spec.clusters", list[Raw]())
    kept = [each for each in targets if str(each.get("name")) not in lost]
    if len(kept) == len(targets):
        return binding
    others = {name: t for name, t in binding.meta.annotations.items() if name != APPLIED_PLACEMENT}
    updated = binding.with_part("spec", clusters=kept).with_part("metadata", annotations=others)
    return replace(updated, meta=replace(binding.meta, annotations=others))


def _without_nodes(cluster_objects: ClusterObjects, lost: _Nodes) -> Iterator[Object]:
    """The nodes' Pods become pending, but for their DaemonSets' and static ones, which go.

    Workloads that were assigned to the nodes lose their quota.
    """
    requeued, unbound = _assigned_to(cluster_objects, lost)
    for obj in cluster_objects:
        if obj.group_kind == kinds.NODE and obj.name in lost:
            if len(lost) == len(cluster_objects.of(kinds.NODE)) and obj.name == min(lost):
                yield _emptied(obj)
        elif obj.ref in requeued:
            yield obj.with_part("status", admission=None, conditions=None)
        elif obj.group_kind != kinds.POD:
            yield obj
        elif (pod := PodObject.of(obj)).belongs_to_node and pod.target_node in lost:
            continue
        elif obj.ref in unbound or pod.spec.node_name in lost:
            yield obj.with_part("spec", nodeName=None)
        else:
            yield obj


def _emptied(node: Object) -> Object:
    """A node without capacity. One must stay, since showing no Nodes means they are unknown."""
    empty = node.with_part("status", allocatable={"pods": 0}, conditions=None)
    return empty.with_part("spec", taints=None, unschedulable=None)


def _assigned_to(cluster_objects: ClusterObjects, lost: _Nodes) -> tuple[set[Ref], set[Ref]]:
    """The Workloads whose topology assignment names a lost node, and their Pods."""
    hosts = {obj.meta.labels.get(HOSTNAME, obj.name) for obj in lost.values()}
    env = Environment(cluster_objects, [])
    workloads: set[Ref] = set()
    for obj in cluster_objects.of(kinds.WORKLOAD):
        workload = read_workload(obj, env)
        for each in workload.admission.assignments if workload and workload.admission else ():
            domains = each.domains
            rows = domains.counts if domains and domains.levels[-1:] == (HOSTNAME,) else ()
            if any(values[-1] in hosts for values, _ in rows):
                workloads.add(obj.ref)
    index = OwnerIndex(HUB, Policies(()), ObjectReader(), None, env.configuration)
    for _ in index.update({obj.ref: obj for obj in cluster_objects} if workloads else {}):
        pass
    return workloads, {
        pod.obj.ref
        for objects in index.work.values()
        if [each.ref in workloads for each in objects.workloads.values()] == [True]
        for pod in objects.pods.values()
    }
