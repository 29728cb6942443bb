"""A Workload's topology requests, and its topology assignments in v1beta1's and v1beta2's forms."""

from collections import Counter
from collections.abc import Iterator

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.objects import Object
from apportion._model.workloads import TopologyAssignment, TopologyRequest

_SLICE_SIZE = 100_000  # the most that the CRD allows
_Row = tuple[tuple[str, ...], int]


class RequestSpec(Schema, frozen=True):
    required: str = ""
    preferred: str = ""
    unconstrained: bool = False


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
    if spec.required:
        return TopologyRequest("required", spec.required)
    if spec.preferred:
        return TopologyRequest("preferred", spec.preferred)
    return TopologyRequest("unconstrained") if spec.unconstrained else None


def read_assignment(obj: Object, field: str, spec: AssignmentSpec) -> TopologyAssignment:
    rows = [(domain.values, domain.count) for domain in spec.domains]
    for index, each in enumerate(spec.slices):
        rows += _rows(obj, f"{field}.slices[{index}]", each)
    counts: Counter[tuple[str, ...]] = Counter()
    for values, count in rows:
        if not values or len(values) != len(spec.levels):
            raise obj.error(field, f"expected a value for each of its {len(spec.levels)} levels")
        counts[values] += count
    return TopologyAssignment(spec.levels, tuple(sorted(counts.items())))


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
