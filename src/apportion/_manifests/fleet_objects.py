"""Telling the input's objects apart: by cluster, kind, namespace and name."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count

from msgspec import Struct

from apportion._files import Document
from apportion._files.schema import Raw, without_nulls
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.objects import Object, Ref
from apportion._model.events import HUB
from apportion._model.frozen import EMPTY

KNOWN_KINDS = kinds.READ | INTEGRATIONS.keys()
_KNOWN_NAMES = {kind for _, kind in KNOWN_KINDS}
_Found = defaultdict[str, dict[Ref, Object]]


class FleetObjects(Struct, frozen=True):
    clusters: Mapping[str, ClusterObjects]  # sorted by name, and the hub is always there
    unnamed: Mapping[str, int] = EMPTY  # documents that are no object of a cluster, by kind
    # For each object that an overlay gave, by cluster and ref, the one that it replaced if any.
    replaced: Mapping[tuple[str, Ref], Object | None] = {}

    def __iter__(self) -> Iterator[Object]:
        return chain.from_iterable(self.clusters.values())

    def get(self, cluster: str, ref: Ref) -> Object | None:
        return self.clusters[cluster].get(ref) if cluster in self.clusters else None


def collect(documents: Iterable[tuple[str, Document]]) -> FleetObjects:
    """Identify documents, each given with the member cluster that it was read under, or ""."""
    objects, unnamed = identify(documents)
    return FleetObjects(by_cluster(objects), unnamed)


def identify(
    documents: Iterable[tuple[str, Document]], beside: FleetObjects | None = None
) -> tuple[list[Object], Counter[str]]:
    """Each object once, and a count of the rest. Generated names avoid those of `beside`."""
    found: _Found = defaultdict(dict)
    generated: list[Object] = []
    unnamed: Counter[str] = Counter()
    for cluster, document in documents:
        value = document.value
        # A Helm chart's own file has an apiVersion too, beside its version.
        if not value.get("kind") and ("apiVersion" not in value or "version" in value):
            unnamed["(no kind)"] += 1
            continue
        obj = Object.of(document, cluster)
        if not (obj.kind and obj.version and obj.name):
            _check_identity(obj)
            if obj.meta.generate_name and not obj.name:
                generated.append(obj)
                continue
            if not obj.name and obj.group_kind not in kinds.NAMELESS:
                unnamed[obj.kind] += 1
                continue
        first = found[obj.cluster].setdefault(obj.ref, obj)
        if first is not obj:
            _check_equal(first, obj)
    _number(generated, found, beside)
    return [obj for objects in found.values() for obj in objects.values()], unnamed


def by_cluster(objects: Iterable[Object]) -> dict[str, ClusterObjects]:
    clusters: dict[str, list[Object]] = defaultdict(list, {HUB: []})
    for obj in objects:
        clusters[obj.cluster].append(obj)
    return {name: ClusterObjects(clusters[name]) for name in sorted(clusters)}


def _check_identity(obj: Object) -> None:
    if not obj.kind:
        raise obj.error("kind", "missing; expected a kind such as Job")
    if not obj.version and obj.kind in _KNOWN_NAMES:
        raise obj.error("apiVersion", "missing; expected a version such as v1 or batch/v1")
    needs_name = obj.group_kind in KNOWN_KINDS and obj.group_kind not in kinds.NAMELESS
    if needs_name and not (obj.name or obj.meta.generate_name):
        raise obj.error("metadata.name", "missing; expected a name or a generateName")


def _check_equal(first: Object, second: Object) -> None:
    if first.raw != second.raw and _content(first) != _content(second):
        where = [part for part in (first.document.file, first.document.line_of("")) if part]
        other = f"at {':'.join(map(str, where))}" if where else "earlier in the input"
        raise second.error("", f"given twice with different content; the other is {other}")


def _content(obj: Object) -> Raw:
    raw: Raw = without_nulls(obj.raw)
    return raw | {"metadata": raw.get("metadata", {}) | {"namespace": obj.namespace}}


def _number(generated: list[Object], found: _Found, beside: FleetObjects | None) -> None:
    """Name each object by its prefix and a number, in an order that only content decides."""
    numbers: dict[tuple[str, Ref], Iterator[int]] = {}
    for obj in sorted(generated, key=lambda each: json.dumps(each.raw, sort_keys=True)):
        prefix, taken = obj.meta.generate_name, found[obj.cluster]
        series = (obj.cluster, (obj.group, obj.kind, obj.namespace, prefix))
        for number in numbers.setdefault(series, count(1)):
            obj.name = f"{prefix}{number}"
            obj.ref = (*obj.ref[:3], obj.name)
            if obj.ref not in taken and not (beside and beside.get(obj.cluster, obj.ref)):
                break
        taken[obj.ref] = obj
