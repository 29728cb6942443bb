"""A Workload's topology requests, and its topology assignments in v1beta1's and v1beta2's forms."""

import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.annotations import MetadataReader
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._model.workloads import SliceLayers, TopologyAssignment, TopologyRequest

_SLICE_SIZE = 100_000  # the most that the CRD allows
_REQUESTS = frozenset(
    (
        names.REQUIRED_TOPOLOGY,
        names.PREFERRED_TOPOLOGY,
        names.UNCONSTRAINED_TOPOLOGY,
        names.SLICE_TOPOLOGY,
        names.SLICE_CONSTRAINTS,
    )
)
_Row = tuple[tuple[str, ...], int]


class _Layer(Schema, frozen=True):
    topology: str = ""
    size: Count = 0


class RequestSpec(Schema, frozen=True):
    required: str = ""
    preferred: str = ""
    unconstrained: bool = False
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: Count = 0
    podset_slice_required_topology_constraints: tuple[_Layer, ...] = ()


class _Individual(Schema, frozen=True):
    roots: tuple[str, ...] = ()
    prefix: str = ""
    suffix: str = ""


class _Values(Schema, frozen=True):
    universal: str = ""
    individual: _Individual | None = None


class _Counts(Schema, frozen=True):
    universal: Count = 0
    individual: tuple[Count, ...] | None = None


class _Slice(Schema, frozen=True):
    domain_count: Count
    values_per_level: tuple[_Values, ...] = ()
    pod_counts: _Counts = _Counts()


class _Domain(Schema, frozen=True):
    values: tuple[str, ...] = ()
    count: Count = 0


class AssignmentSpec(Schema, frozen=True):
    levels: tuple[str, ...] = ()
    slices: tuple[_Slice, ...] = ()
    domains: tuple[_Domain, ...] = ()  # v1beta1


def read_request(spec: RequestSpec) -> TopologyRequest | None:
    layers = spec.podset_slice_required_topology_constraints
    slices: SliceLayers = tuple((each.topology, each.size) for each in layers)
    if spec.pod_set_slice_required_topology and not slices:
        slices = ((spec.pod_set_slice_required_topology, spec.pod_set_slice_size),)
    if spec.required:
        return TopologyRequest("required", spec.required, slices, spec.pod_set_group_name)
    if spec.preferred:
        return TopologyRequest("preferred", spec.preferred, slices, spec.pod_set_group_name)
    return TopologyRequest("unconstrained", "", slices) if spec.unconstrained or slices else None


def annotated_request(metadata: MetadataReader) -> TopologyRequest | None:
    """The request that a pod template's annotations make. The webhook refuses malformed slices."""
    given = metadata.values
    if _REQUESTS.isdisjoint(given):
        return None
    size = given.get(names.SLICE_SIZE, "")
    try:
        layers = msgspec.json.decode(
            given.get(names.SLICE_CONSTRAINTS, "[]"), type=tuple[_Layer, ...]
        )
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        layers = ()
    spec = RequestSpec(
        required=given.get(names.REQUIRED_TOPOLOGY, ""),
        preferred=given.get(names.PREFERRED_TOPOLOGY, ""),
        unconstrained=metadata.flag(names.UNCONSTRAINED_TOPOLOGY),
        pod_set_group_name=given.get(names.POD_SET_GROUP, ""),
        pod_set_slice_required_topology=given.get(names.SLICE_TOPOLOGY, ""),
        pod_set_slice_size=int(size) if re.fullmatch(r"\+?[0-9]{1,10}", size) else 0,
        podset_slice_required_topology_constraints=layers,
    )
    return read_request(spec)


def write_request(request: TopologyRequest) -> Raw:
    written: Raw = {request.mode: request.level or True}
    if request.group:
        written["podSetGroupName"] = request.group
    if len(request.slices) > 1:
        layers = [{"topology": level, "size": size} for level, size in request.slices]
        written["podsetSliceRequiredTopologyConstraints"] = layers
    elif request.slices:
        written["podSetSliceRequiredTopology"], written["podSetSliceSize"] = request.slices[0]
    return written


def read_assignment(obj: Object, field: str, spec: AssignmentSpec) -> TopologyAssignment:
    rows = [(domain.values, domain.count) for domain in spec.domains]
    for index, each in enumerate(spec.slices):
        rows += _rows(obj, f"{field}.slices[{index}]", each)
    counts: Counter[tuple[str, ...]] = Counter()
    for values, count in rows:
        if not values or len(values) != len(spec.levels):
            raise obj.error(field, f"expected a value for each of its {len(spec.levels)} levels")
        counts[values] += count
    return TopologyAssignment(spec.levels, tuple(counts.items()))


def write_assignment(domains: TopologyAssignment, version: str) -> Raw:
    levels, rows = list(domains.levels), domains.counts
    if version == "v1beta1":
        listed = [{"values": list(values), "count": count} for values, count in rows]
        return {"levels": levels, "domains": listed}
    starts = range(0, len(rows), _SLICE_SIZE)
    return {"levels": levels, "slices": [_slice(rows[at : at + _SLICE_SIZE]) for at in starts]}


def _rows(obj: Object, field: str, spec: _Slice) -> Iterator[_Row]:
    counts, levels = spec.pod_counts, spec.values_per_level
    lengths = {len(level.individual.roots) for level in levels if level.individual}
    if counts.individual is not None:
        lengths.add(len(counts.individual))
    # If no level and no count is individual, all domains are equal, so there can be only one.
    if (lengths or {1}) != {spec.domain_count}:
        raise obj.error(f"{field}.domainCount", "expected the number of domains that it lists")
    for index in range(spec.domain_count):
        values = tuple(
            f"{each.prefix}{each.roots[index]}{each.suffix}"
            if (each := level.individual)
            else level.universal
            for level in levels
        )
        yield values, counts.universal if counts.individual is None else counts.individual[index]


def _slice(rows: tuple[_Row, ...]) -> Raw:
    counts = [count for _, count in rows]
    return {
        "domainCount": len(rows),
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
        "valuesPerLevel": [
            {"universal": level[0]}
            if len(set(level)) == 1
            else {"individual": {"roots": list(level)}}
            for level in zip(*(values for values, _ in rows), strict=True)
        ],
    }
