"""Where a pod's volumes let it run."""

from collections.abc import Iterable

from msgspec import to_builtins

from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.pods.spec import Volume
from apportion._manifests.values import NodeSelector, read_node_terms
from apportion._model.selectors import NodeTerm

_UNCONSTRAINING = Volume()


def read_volumes(
    volumes: Iterable[Volume], namespace: str, cluster_objects: ClusterObjects
) -> tuple[tuple[tuple[NodeTerm, ...], ...], list[tuple[str, str]]]:
    """The node affinity of each bound volume, and the field and trouble of each other one."""
    affinities, unmodelled = [], []
    for index, volume in enumerate(volumes):
        if volume == _UNCONSTRAINING:
            continue
        field = f"spec.volumes[{index}].{next(iter(to_builtins(volume)))}"
        if volume.persistent_volume_claim is None:
            unmodelled.append((field, "where this volume can be attached is not modelled"))
            continue
        terms = _affinity(volume.persistent_volume_claim.claim_name, namespace, cluster_objects)
        if isinstance(terms, str):
            unmodelled.append((field, f"{terms}, so it keeps the pod to no node"))
        elif terms:
            affinities.append(terms)
    return tuple(affinities), unmodelled


def _affinity(
    name: str, namespace: str, cluster_objects: ClusterObjects
) -> tuple[NodeTerm, ...] | str:
    """The terms of a claim's volume, or why they are not known."""
    claim = cluster_objects.get((*kinds.VOLUME_CLAIM, namespace, name))
    if claim is None:
        return f"claim {name} is not in the input"
    bound_to = claim.get(str, "spec.volumeName", "")
    if not bound_to:
        return f"claim {name} is unbound"
    volume = cluster_objects.get((*kinds.VOLUME, "", bound_to))
    if volume is None:
        return f"the volume of claim {name} is not in the input"
    return read_node_terms(volume.decode(NodeSelector, "spec.nodeAffinity.required"))
