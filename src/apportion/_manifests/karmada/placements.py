"""`spec.placement`, which policies and bindings share."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests import kinds, values
from apportion._manifests.fields.findings import FieldFinding, findings
from apportion._manifests.fields.table import TABLE
from apportion._manifests.memo import by_content
from apportion._manifests.objects import Object
from apportion._model.clusters import ClusterAffinity, Placement, SpreadConstraint
from apportion._model.selectors import Requirement, Selector

FIELD = "spec.placement"
_ENTRY = TABLE[kinds.POLICIES[0]].at("spec", "placement")


class _FieldExpression(Schema, frozen=True):
    key: Literal["provider", "region", "zone"]
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class _FieldSelector(Schema, frozen=True):
    match_expressions: tuple[_FieldExpression, ...] = ()


class AffinitySpec(Schema, frozen=True):
    label_selector: values.LabelSelector | None = None
    field_selector: _FieldSelector | None = None
    cluster_names: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _NamedAffinity(AffinitySpec, frozen=True, kw_only=True):
    affinity_name: Annotated[str, Meta(min_length=1)]


class _Group(_NamedAffinity, frozen=True, kw_only=True):
    overflow_affinities: tuple[_NamedAffinity, ...] = ()


class _Spread(Schema, frozen=True):
    spread_by_field: Literal["", "cluster", "region", "zone", "provider"] = ""
    spread_by_label: str = ""
    max_groups: Count = 0
    min_groups: Count = 0


class _Weight(Schema, frozen=True):
    target_cluster: AffinitySpec
    weight: Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Weights(Schema, frozen=True):
    static_weight_list: tuple[_Weight, ...] = ()
    dynamic_weight: Literal["", "AvailableReplicas"] = ""


class _Scheduling(Schema, frozen=True):
    replica_scheduling_type: Literal["Duplicated", "Divided"] = "Divided"
    replica_division_preference: Literal["", "Aggregated", "Weighted"] = ""
    weight_preference: _Weights | None = None


class PlacementSpec(Schema, frozen=True):
    cluster_affinity: AffinitySpec | None = None
    cluster_affinities: tuple[_Group, ...] = ()
    cluster_tolerations: tuple[values.TolerationSpec, ...] = ()
    spread_constraints: tuple[_Spread, ...] = ()
    replica_scheduling: _Scheduling | None = None
    workload_affinity: Any = None


class ParsedPlacement(Struct, frozen=True):
    spec: PlacementSpec  # with Karmada's defaults
    value: Placement
    findings: tuple[FieldFinding, ...]


@by_content
def read_placement(obj: Object, raw: object) -> ParsedPlacement:
    spec = with_defaults(obj.convert({} if raw is None else raw, PlacementSpec, FIELD))
    _check(obj, spec)
    single = (read_affinity(spec.cluster_affinity),) if spec.cluster_affinity else ()
    affinities = single or tuple(map(_group, spec.cluster_affinities))
    tolerations = values.read_tolerations(spec.cluster_tolerations)
    spread = tuple(
        SpreadConstraint(each.spread_by_field, each.min_groups, each.max_groups)
        for each in spec.spread_constraints
    )
    placement = _with_division(Placement(affinities, tolerations, spread), spec.replica_scheduling)
    seconds = tuple(each.toleration_seconds for each in spec.cluster_tolerations)
    if any(each is not None for each in seconds):
        placement = replace(placement, toleration_seconds=seconds)
    found = (
        *findings(raw, _ENTRY, FIELD),
        *(FieldFinding(*w, "none") for w in _warnings(spec, placement)),
    )
    return ParsedPlacement(spec, placement, found)


def with_defaults(spec: PlacementSpec) -> PlacementSpec:
    spread = tuple(
        replace(
            each,
            spread_by_field=each.spread_by_field or ("" if each.spread_by_label else "cluster"),
            min_groups=each.min_groups or 1,
        )
        for each in spec.spread_constraints
    )
    scheduling = spec.replica_scheduling
    if scheduling and scheduling.replica_scheduling_type == "Divided":
        preference = scheduling.replica_division_preference or "Weighted"
        scheduling = replace(scheduling, replica_division_preference=preference)
    return replace(spec, spread_constraints=spread, replica_scheduling=scheduling)


def write_placement(spec: PlacementSpec) -> Raw:
    written: Raw = _without_unset(to_builtins(spec))
    return written


def _without_unset(value: Any, field: str = "") -> Any:
    if isinstance(value, list | tuple):
        return [_without_unset(item) for item in value]
    if not isinstance(value, dict) or field == "matchLabels":
        return value
    return {
        name: _without_unset(item, name)
        for name, item in value.items()
        if item not in (None, "", (), []) and (name, item) != ("maxGroups", 0)
    }


def read_affinity(spec: AffinitySpec, name: str = "") -> ClusterAffinity:
    labels = values.read_selector(spec.label_selector or values.LabelSelector())
    expressions = spec.field_selector.match_expressions if spec.field_selector else ()
    fields = Selector(tuple(Requirement(e.key, e.operator, e.values) for e in expressions))
    return ClusterAffinity(name, labels, fields, spec.cluster_names, spec.exclude)


def _group(spec: _Group) -> ClusterAffinity:
    overflow = tuple(read_affinity(tier, tier.affinity_name) for tier in spec.overflow_affinities)
    return replace(read_affinity(spec, spec.affinity_name), overflow=overflow)


def _with_division(placement: Placement, scheduling: _Scheduling | None) -> Placement:
    if scheduling is None or scheduling.replica_scheduling_type == "Duplicated":
        return placement
    if scheduling.replica_division_preference == "Aggregated":
        return replace(placement, division="aggregated")
    preference = scheduling.weight_preference
    if preference and preference.dynamic_weight:
        return replace(placement, division="dynamic")
    # Without a weightPreference, one rule gives every cluster 1. An empty one has no rules, and
    # only then does Karmada apply spread constraints to static weights.
    rules = preference.static_weight_list if preference else (_Weight(AffinitySpec(), 1),)
    weights = tuple((read_affinity(rule.target_cluster), rule.weight) for rule in rules)
    return replace(placement, division="static", weights=weights)


def _check(obj: Object, spec: PlacementSpec) -> None:
    """Raise an error for contradictory fields, which Karmada's webhook refuses too."""
    if spec.cluster_affinity and spec.cluster_affinities:
        problem = "expected either clusterAffinity or clusterAffinities, got both"
        raise obj.error(f"{FIELD}.clusterAffinities", problem)
    names = [group.affinity_name for group in spec.cluster_affinities]
    for index, name in enumerate(names):
        if name in names[:index]:
            where = f"{FIELD}.clusterAffinities[{index}].affinityName"
            raise obj.error(where, f"expected a name of its own, got {name[:40]!r} again")
    for index, each in enumerate(spec.spread_constraints):
        where = f"{FIELD}.spreadConstraints[{index}]"
        if each.spread_by_field and each.spread_by_label:
            raise obj.error(where, "expected either spreadByField or spreadByLabel, got both")
        if 0 < each.max_groups < each.min_groups:
            problem = f"expected at least minGroups ({each.min_groups}), got {each.max_groups}"
            raise obj.error(f"{where}.maxGroups", problem)


def _warnings(spec: PlacementSpec, placement: Placement) -> Iterator[tuple[str, str]]:
    fields = [each.field for each in placement.spread if each.field]
    if fields and "cluster" not in fields:
        problem = "Karmada refuses this without a constraint whose spreadByField is cluster"
        yield f"{FIELD}.spreadConstraints", problem
    if len(set(fields)) < len(fields):
        problem = "Karmada refuses two constraints on one field; the last is used"
        yield f"{FIELD}.spreadConstraints", problem
    for index, group in enumerate(placement.affinities):
        if group.overflow and placement.division in ("duplicated", "static"):
            problem = "Karmada refuses this unless replicas are Aggregated or dynamically weighted"
            yield f"{FIELD}.clusterAffinities[{index}].overflowAffinities", problem
    for index, toleration in enumerate(placement.tolerations):
        if toleration.operator in ("Gt", "Lt"):
            problem = "Karmada refuses Gt and Lt; read as Equal"
            yield f"{FIELD}.clusterTolerations[{index}].operator", problem
