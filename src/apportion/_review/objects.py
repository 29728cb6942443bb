"""The objects of a fleet's configuration that are added, removed or changed."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from apportion._audit.setup import FleetSetup
from apportion._files.schema import without_nulls
from apportion._manifests import karmada, kinds
from apportion._manifests.annotations import PREFIX
from apportion._manifests.karmada.placements import read_placement
from apportion._manifests.karmada.policies import PolicySpec
from apportion._manifests.kueue.configuration import read_configuration
from apportion._manifests.kueue.queues import read_queue_setting
from apportion._manifests.nodes import read_namespace, read_node
from apportion._manifests.objects import GroupKind, Object, Ref
from apportion._manifests.pods.admission import RuntimeClassFields
from apportion._manifests.pods.priorities import PriorityClassFields
from apportion._model.errors import InputError
from apportion._model.frozen import EMPTY
from apportion._review.changes import AccessChange, ObjectChange

_PRIORITY_CLASSES = (kinds.PRIORITY_CLASS, kinds.WORKLOAD_PRIORITY_CLASS)


def _policy(obj: Object) -> object:
    spec = obj.decode(PolicySpec, "spec")
    selectors = [
        replace(each, namespace=obj.namespace or each.namespace) for each in spec.resource_selectors
    ]
    placement = read_placement(obj, spec.placement).value
    return (
        selectors,
        placement,
        spec.priority,
        spec.scheduler_name.removeprefix("default-scheduler"),
        spec.preemption == "Always",
        (spec.activation_preference, spec.conflict_resolution, spec.dependent_overrides),
        (spec.suspension, spec.schedule_priority, spec.propagate_deps, spec.failover),
    )


def _storage_class(obj: Object) -> object:
    mode = obj.at("volumeBindingMode") or "Immediate"
    return obj.at("provisioner"), mode, obj.at("allowedTopologies") or None


def _of_devices(obj: Object) -> object:
    from apportion._manifests.dra import catalog  # few fleets use DRA

    return catalog.meaning_of(obj)


_BY_SPEC = (
    kinds.LIMIT_RANGE,
    kinds.RESOURCE_QUOTA,
    kinds.FEDERATED_QUOTA,
    kinds.TAINT_POLICY,
    kinds.MULTIKUEUE_CONFIG,
)
# Objects are compared as they are read, so that a default which a server fills in is no change.
_READERS: dict[GroupKind, Callable[[Object], object]] = {
    **dict.fromkeys(kinds.QUEUE_SETTINGS, lambda obj: read_queue_setting(obj, [])),
    **dict.fromkeys(kinds.POLICIES, _policy),
    **dict.fromkeys(_PRIORITY_CLASSES, lambda obj: obj.decode(PriorityClassFields)),
    **dict.fromkeys(
        (*_BY_SPEC, *kinds.OVERRIDE_POLICIES),
        lambda obj: without_nulls(obj.at("spec")),
    ),
    kinds.RUNTIME_CLASS: lambda obj: obj.decode(RuntimeClassFields),
    kinds.STORAGE_CLASS: _storage_class,
    **dict.fromkeys((kinds.DEVICE_CLASS, kinds.CLAIM_TEMPLATE), _of_devices),
    kinds.NAMESPACE: read_namespace,
    kinds.NODE: lambda obj: read_node(obj, []),
    kinds.CLUSTER: lambda obj: replace(
        karmada.read_cluster(obj), used=EMPTY, grades=(), binary_units=frozenset()
    ),
}


def changes(old: FleetSetup, new: FleetSetup) -> list[ObjectChange]:
    before, after = _configuration(old), _configuration(new)
    found = [
        ObjectChange(obj.subject, "removed") for key, obj in before.items() if key not in after
    ]
    for key, obj in after.items():
        if (was := before.get(key)) is None:
            found.append(ObjectChange(obj.subject, "added"))
        elif was is not obj and was.raw != obj.raw and not _reads_alike(was, obj):
            found.append(ObjectChange(obj.subject, "changed", _changed_fields(was, obj)))
    return sorted(found, key=lambda each: each.object)


def _configuration(fleet: FleetSetup) -> dict[tuple[str, Ref], Object]:
    objects = [obj for each in fleet.given.clusters.values() for obj in each.of(*_READERS)]
    objects += filter(None, (each.env.configured_by for each in fleet.fleet.join.clusters.values()))
    return {(obj.cluster, obj.ref): obj for obj in objects}


def _reads_alike(old: Object, new: Object) -> bool:
    read = _READERS.get(new.group_kind, lambda obj: read_configuration(obj, []))
    try:
        return read(old) == read(new)
    except InputError:  # a webhook refuses it, which is among the findings
        return False


def _changed_fields(old: Object, new: Object) -> tuple[str, ...]:
    was, now = _fields(old), _fields(new)
    return tuple(sorted(name for name in was | now if was.get(name) != now.get(name)))


def _fields(obj: Object) -> dict[str, object]:
    found: dict[str, object] = {"metadata.labels": obj.meta.labels}
    found["metadata.annotations"] = {
        k: v for k, v in obj.meta.annotations.items() if k.startswith(PREFIX)
    }
    has_capacity = obj.group_kind in (kinds.NODE, kinds.CLUSTER)
    for name, value in without_nulls(obj.raw).items():
        if isinstance(value, dict) and (name == "spec" or (name == "status" and has_capacity)):
            found |= {f"{name}.{field}": item for field, item in value.items()}
        elif name not in ("metadata", "status"):
            found[name] = value
    return found


def lost_priority_classes(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    """Where the input has work, a finding shows whether any names the class."""
    for cluster in old.given.clusters.values() if not new.work else ():
        for obj in cluster.of(*_PRIORITY_CLASSES):
            if new.given.get(obj.cluster, obj.ref) is None:
                yield AccessChange(obj.subject, "priority", "work that names it cannot start", True)
