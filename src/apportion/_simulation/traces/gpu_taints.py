"""The taints that keep other work off GPU nodes, which a trace's GPU jobs must have tolerated."""

from collections.abc import Iterable

from apportion._files.schema import Raw
from apportion._manifests import FleetObjects, kinds
from apportion._manifests.annotations import GPU_FRACTION
from apportion._manifests.objects import Object
from apportion._model.nodes import STATE_TAINTS
from apportion._model.quantities import GPU


def gpu_tolerations(fleet_objects: FleetObjects, offered: Iterable[Object]) -> list[Raw]:
    """For a taint that is named after the GPU resource, and for those of every GPU node."""
    clusters = fleet_objects.clusters.values()
    nodes = [*(obj for each in clusters for obj in each.of(kinds.NODE)), *offered]
    flavors = [obj for each in clusters for obj in each.of(kinds.FLAVOR)]
    keys = [_keys(obj, "spec.taints") for obj in nodes if _has_gpus(obj)]
    shared = {key for key in keys[0] if all(key in each for each in keys)} if keys else set()
    keys += [_keys(obj, "spec.nodeTaints") for obj in flavors]
    named = {GPU} if any(GPU in each for each in keys) else set()
    return [{"key": key, "operator": "Exists"} for key in sorted(shared | named)]


def tolerate(manifest: Raw, tolerations: list[Raw]) -> None:
    """Add them to each pod template of a Job or Workload that asks for GPUs."""
    spec = manifest["spec"]
    for template in (each["template"] for each in spec.get("podSets", [spec]) if tolerations):
        if _asks_for_gpus(template):
            own = template["spec"].get("tolerations") or []
            template["spec"]["tolerations"] = [*own, *tolerations] if type(own) is list else own


def _keys(obj: Object, field: str) -> set[str]:
    keys = (str(each.get("key")) for each in obj.get(list[Raw], field, list[Raw]()))
    return {key for key in keys if not key.startswith(STATE_TAINTS)}


def _has_gpus(node: Object) -> bool:
    amounts = node.decode(Raw, "status.allocatable") or node.decode(Raw, "status.capacity")
    return amounts.get(GPU, 0) not in (0, "0")


def _asks_for_gpus(template: Raw) -> bool:
    """A recorded template has yet to be checked, so it may have any shape."""
    containers = template["spec"].get("containers")
    for container in containers if isinstance(containers, list) else ():
        match container:
            case {"resources": dict(parts)}:
                amounts = (each.get(GPU, 0) for each in parts.values() if isinstance(each, dict))
                if any(each not in (0, "0") for each in amounts):
                    return True
    return GPU_FRACTION in template.get("metadata", {}).get("annotations", ())
