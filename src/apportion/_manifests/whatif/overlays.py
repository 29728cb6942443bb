"""Applying a what-if to the input: first `--with`, and then `--without`."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from apportion._files import Document
from apportion._manifests import kinds
from apportion._manifests.fleet_objects import FleetObjects, by_cluster, identify
from apportion._manifests.kueue.workloads import priority_class_of
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.revisions import REVISED_KINDS, is_same_revision
from apportion._manifests.whatif import deletions, removals, selection, taints
from apportion._manifests.whatif.apply import applied
from apportion._manifests.whatif.summaries import with_summaries
from apportion._model.events import HUB


def overlay(
    fleet_objects: FleetObjects,
    documents: Iterable[tuple[str, Document]],
    without: Sequence[str] = (),
    take_down: Callable[[FleetObjects, Sequence[str]], FleetObjects] = removals.without,
) -> FleetObjects:
    """The objects after a what-if. `without` holds names such as `job/train` or `node/a1`.

    `take_down` is given those of nodes and clusters.
    """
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
    edited = replace(edited, disrupted=fleet_objects.disrupted)
    edited = taints.with_evictions(fleet_objects, edited, changed)
    clusters = (obj for obj in changed if obj.group_kind == kinds.CLUSTER)
    stated = {obj.name for obj in clusters if obj.at("status.resourceSummary")}
    edited = with_summaries(fleet_objects, edited, stated)
    lost = [each for each in without if selection.is_hardware(each)]
    deleted += [selection.find_object(edited, each) for each in without if each not in lost]
    if deleted:
        edited = deletions.delete(edited, deleted)
    return take_down(edited, lost) if lost else edited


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
