"""Reading Karmada's Cluster objects."""

from collections import Counter

from apportion._files.schema import Count, Quantity, Schema
from apportion._manifests.karmada.requirements import is_binary
from apportion._manifests.objects import Object
from apportion._manifests.values import TaintSpec, read_amount, read_amounts, read_taints
from apportion._model.clusters import Cluster, Grade
from apportion._model.frozen import Labels
from apportion._model.quantities import CPU, MEMORY, Amounts, total

_SUMMARY = "status.resourceSummary"
# Karmada's default resource models: the lower bound of each grade, as (cores, GiB).
_DEFAULT_BOUNDS = {
    grade: Amounts({CPU: cores * 1000, MEMORY: gibibytes << 30})
    for grade, (cores, gibibytes) in enumerate(
        [(0, 0), (1, 4), (2, 16), (4, 32), (8, 64), (16, 128), (32, 256), (64, 512), (128, 1024)]
    )
}


class _Range(Schema, frozen=True):
    name: str
    min: Quantity = 0


class _Model(Schema, frozen=True):
    grade: Count = 0
    ranges: tuple[_Range, ...] = ()


class ClusterSpec(Schema, frozen=True):
    provider: str = ""
    region: str = ""
    zone: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[TaintSpec, ...] = ()
    resource_models: tuple[_Model, ...] = ()


class _Resource(Schema, frozen=True):
    kind: str = ""


class _Api(Schema, frozen=True):
    group_version: str = ""
    resources: tuple[_Resource, ...] = ()


class _Modeling(Schema, frozen=True):
    grade: Count = 0
    count: Count = 0


class ResourceSummary(Schema, frozen=True):
    allocatable: dict[str, Quantity] | None = None
    allocated: dict[str, Quantity] | None = None
    allocating: dict[str, Quantity] | None = None
    allocatable_modelings: tuple[_Modeling, ...] = ()


class ClusterStatusSpec(Schema, frozen=True):
    api_enablements: tuple[_Api, ...] = ()
    resource_summary: ResourceSummary | None = None


def read_cluster(obj: Object) -> Cluster:
    spec, status = obj.decode(ClusterSpec, "spec"), obj.decode(ClusterStatusSpec, "status")
    apis, summary = status.api_enablements, status.resource_summary or ResourceSummary()
    allocatable = read_amounts(obj, f"{_SUMMARY}.allocatable", summary.allocatable)
    allocated = read_amounts(obj, f"{_SUMMARY}.allocated", summary.allocated)
    allocating = read_amounts(obj, f"{_SUMMARY}.allocating", summary.allocating)
    return Cluster(
        obj.name,
        labels=Labels(obj.meta.labels),
        provider=spec.provider,
        region=spec.region,
        zones=spec.zones or ((spec.zone,) if spec.zone else ()),
        taints=read_taints(spec.taints),
        deleting=bool(obj.meta.deletion_timestamp),
        apis=frozenset((api.group_version, each.kind) for api in apis for each in api.resources),
        allocatable=allocatable if status.resource_summary else None,
        used=total((allocated, allocating)),
        grades=_grades(obj, spec, summary),
        binary_units=frozenset(n for n, q in (summary.allocatable or {}).items() if is_binary(q)),
    )


def _grades(obj: Object, spec: ClusterSpec, summary: ResourceSummary) -> tuple[Grade, ...]:
    """Grades without nodes are kept, since a cluster that has any grades is estimated by them."""
    if not summary.allocatable_modelings:
        return ()
    nodes = Counter[int]()
    for modeling in summary.allocatable_modelings:
        nodes[modeling.grade] += modeling.count
    bounds = _lower_bounds(obj, spec.resource_models) if spec.resource_models else _DEFAULT_BOUNDS
    return tuple(Grade(bounds[grade], nodes[grade]) for grade in sorted(bounds))


def _lower_bounds(obj: Object, models: tuple[_Model, ...]) -> dict[int, Amounts]:
    bounds: dict[int, Amounts] = {}
    for index, model in enumerate(models):
        bounds[model.grade] = Amounts()
        for at, each in enumerate(model.ranges):
            where = f"spec.resourceModels[{index}].ranges[{at}].min"
            bounds[model.grade][each.name] = read_amount(obj, where, each.name, each.min)
    # Karmada starts the lowest grade at zero, whatever it says.
    bounds[min(bounds)] = Amounts(dict.fromkeys(bounds[min(bounds)], 0))
    return bounds
