"""Applying a what-if to the input: first `--with`, and then `--without`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._manifests import karmada, kinds
from apportion._manifests.fleet_objects import FleetObjects, by_cluster, identify
from apportion._manifests.kueue.workloads import priority_class_of
from apportion._manifests.nodes import read_node
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.revisions import REVISED_KINDS, is_same_revision
from apportion._manifests.whatif import deletions, removals, selection, taints
from apportion._manifests.whatif.apply import applied
from apportion._model.events import HUB
from apportion._model.quantities import Amounts, format_amounts


def overlay(
    fleet_objects: FleetObjects,
    documents: Iterable[tuple[str, Document]],
    without: Sequence[str] = (),
) -> FleetObjects:
    """The objects after a what-if. `without` holds names such as `job/train` or `node/a1`."""
    objects = {(obj.cluster, obj.ref): obj for obj in fleet_objects}
    replaced = dict(fleet_objects.replaced)
    given, unnamed = identify(documents, fleet_objects)
    for obj in given:
        obj.cluster = obj.cluster or _cluster_of(fleet_objects, obj)
    deleted = [obj for obj in given if deletions.is_deletion(obj)]
    changed = [obj for obj in given if not deletions.is_deletion(obj)]
    for obj in changed:
        live = objects.get(identity := (obj.cluster, obj.ref))
        objects[identity] = applied(live, obj) if live else obj
        replaced.setdefault(identity, live)
    _reprioritise(objects, changed)
    unnamed.update(fleet_objects.unnamed)
    before = fleet_objects.before or fleet_objects
    edited = FleetObjects(by_cluster(objects.values()), unnamed, replaced, before=before)
    edited = taints.with_evictions(fleet_objects, edited, changed)
    clusters = (obj for obj in changed if obj.group_kind == kinds.CLUSTER)
    stated = {obj.name for obj in clusters if obj.at("status.resourceSummary")}
    edited = _with_summaries(fleet_objects, edited, stated)
    lost = [each for each in without if selection.is_hardware(each)]
    deleted += [selection.find_object(edited, each) for each in without if each not in lost]
    if deleted:
        edited = _with_summaries(edited, deletions.delete(edited, deleted), ())
    return _with_summaries(edited, removals.without(edited, lost), ()) if lost else edited


def edited_from(old: FleetObjects, new: FleetObjects) -> FleetObjects:
    """`new`, in which a template that was edited by hand rolls out as if a what-if had changed it,
    and a taint that was added evicts.

    In a later dump the object has another generation or status, and its Pods show their revisions.
    """
    edited = {
        (name, obj.ref): was
        for name, objects in new.clusters.items()
        for obj in objects.of(*REVISED_KINDS)
        if (was := old.get(name, obj.ref)) and not is_same_revision(was, obj)
        if (was.meta.generation, was.at("status")) == (obj.meta.generation, obj.at("status"))
    }
    nodes = (obj for objects in new.clusters.values() for obj in objects.of(kinds.NODE))
    new = taints.with_evictions(old, new, (obj for obj in nodes if old.get(obj.cluster, obj.ref)))
    return replace(new, replaced=edited | dict(new.replaced)) if edited else new


def _cluster_of(fleet_objects: FleetObjects, obj: Object) -> str:
    """An edit that names no cluster goes to the one that has the object, if only one has."""
    clusters = [name for name in fleet_objects.clusters if fleet_objects.get(name, obj.ref)]
    if len(clusters) > 1 and HUB not in clusters:
        problem = f"is in the clusters {', '.join(clusters)}; say which with --with NAME=PATH"
        raise obj.error("", problem)
    return clusters[0] if clusters else HUB


def _reprioritise(objects: dict[tuple[str, Ref], Object], changed: Iterable[Object]) -> None:
    """Kueue copies a WorkloadPriorityClass's new value to the Workloads that name it."""
    values = {
        (obj.cluster, obj.kind, obj.name): obj.get(int, "value", 0)
        for obj in changed
        if obj.group_kind == kinds.WORKLOAD_PRIORITY_CLASS
    }
    for identity, obj in objects.items() if values else ():
        if obj.group_kind == kinds.WORKLOAD:
            value = values.get((obj.cluster, *priority_class_of(obj)))
            if value is not None:
                objects[identity] = obj.with_part("spec", priority=value)


def _with_summaries(
    before: FleetObjects, after: FleetObjects, stated: Collection[str]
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
