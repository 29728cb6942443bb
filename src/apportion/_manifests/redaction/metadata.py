"""What is kept of an object's metadata, and of a pod template's."""

from typing import Any

import msgspec

from apportion._manifests import annotations
from apportion._manifests.disruption.batch import INDEX_FAILURES
from apportion._manifests.disruption.owners import RETRY_LIMIT
from apportion._manifests.jobs import ray, third_party
from apportion._manifests.join import exclusive_topology, revisions
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT, applied_placement
from apportion._manifests.karmada.placements import write_placement
from apportion._manifests.objects import Metadata
from apportion._manifests.pods import bound, pod_groups, storage, volumes
from apportion._manifests.redaction import masks
from apportion._manifests.redaction.masks import OTHERS, Fields, placeholder, scalar, scalars
from apportion._manifests.redaction.table import annotations_in


def _placement(text: Any) -> Any:
    spec = applied_placement(text) if isinstance(text, str) else None
    if spec is None:
        return placeholder(text)
    return msgspec.json.encode(write_placement(spec)).decode()


# Any tool may copy anything into an annotation, under a scheduler's prefix too.
_ANNOTATIONS: Fields = {
    **scalars(*(annotations.PREFIX + name for name in annotations.NAMES)),
    **scalars(annotations.GPU_FRACTION, ray.FAULT_TOLERANT),
    **scalars(
        annotations.GPU_MEMORY, *pod_groups.GROUP_ANNOTATIONS, *exclusive_topology.ANNOTATIONS
    ),
    **scalars(revisions.REVISION, revisions.GENERATION),
    **scalars(storage.DEFAULT_CLASS, storage.BETA_CLASS, volumes.SELECTED_NODE),
    **scalars(INDEX_FAILURES, RETRY_LIMIT, *annotations.DO_NOT_EVICT),
    bound.MIRROR: placeholder,
    third_party.STOPPED: placeholder,
    APPLIED_PLACEMENT: _placement,
}


def _annotations(given: Any) -> Any:
    if not isinstance(given, dict):
        return placeholder(given)
    # The names of all our annotations are kept, so that `plan` can warn of a misspelt one.
    ours = {name: masks.REDACTED for name in given if name.startswith(annotations.PREFIX)}
    return ours | masks.masked(given, annotations_in(given) | _ANNOTATIONS)


# A selector, in the cluster or in a what-if, may ask for any label.
TEMPLATE_METADATA: Fields = {"labels": {OTHERS: scalar}, "annotations": _annotations}
METADATA = masks.fields_of(Metadata) | TEMPLATE_METADATA
