"""Warnings about fields of Karmada's objects that are misspelt or not modelled."""

from collections.abc import Iterator

from msgspec.structs import fields

from apportion._files.schema import unknown_fields
from apportion._manifests import kinds
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT, BindingSpec, applied_placement
from apportion._manifests.karmada.clusters import ClusterSpec, ResourceSummary
from apportion._manifests.karmada.placements import FIELD, read_placement
from apportion._manifests.karmada.policies import PolicySpec
from apportion._manifests.karmada.requirements import misspelt_requirements
from apportion._manifests.objects import Object
from apportion._model.errors import InputWarning

_BINDING_FIELDS = frozenset(each.encode_name for each in fields(BindingSpec))


def warnings_for(obj: Object) -> list[InputWarning]:
    """The warnings for a Cluster, a policy or a binding. Other kinds have none."""
    if obj.group_kind in kinds.BINDINGS:
        return sorted([obj.warning(*each) for each in _about_binding(obj)])
    if obj.group_kind in kinds.POLICIES:
        warnings = [obj.warning(*each) for each in _about_policy(obj)]
        return sorted(warnings + obj.misspelt(PolicySpec))
    if obj.group_kind == kinds.CLUSTER:
        return obj.misspelt(ClusterSpec) + obj.misspelt(ResourceSummary, "status.resourceSummary")
    return []


def _about_binding(obj: Object) -> Iterator[tuple[str, str]]:
    spec = obj.raw.get("spec")
    if not isinstance(spec, dict):
        return  # reading it raises the error
    if unknown := spec.keys() - _BINDING_FIELDS:
        found = unknown_fields(dict.fromkeys(unknown), BindingSpec, "spec")
        yield from ((each.field, each.problem) for each in found)
    yield from read_placement(obj, spec.get("placement")).warnings
    yield from misspelt_requirements(obj, spec.get("replicaRequirements"))
    yield from _about_dispatching(spec.get("suspension"))
    if spec.get("placement") is None and not spec.get("requiredBy"):
        yield FIELD, "missing, so Karmada does not schedule this binding"
    if spec.get("components"):
        yield "spec.components", "not modelled; it is off by default in Karmada"
    applied = obj.meta.annotations.get(APPLIED_PLACEMENT)
    if applied and applied_placement(applied) is None:
        problem = "not a placement in JSON; as in Karmada, the placement counts as unchanged"
        yield f"metadata.annotations.{APPLIED_PLACEMENT}", problem


def _about_policy(obj: Object) -> Iterator[tuple[str, str]]:
    spec = obj.decode(PolicySpec, "spec")
    yield from read_placement(obj, spec.placement).warnings
    yield from _about_dispatching(spec.suspension)
    if spec.preemption == "Always":
        problem = "not modelled; it is off by default in Karmada, so claimed work keeps its policy"
        yield "spec.preemption", problem
    if spec.failover:
        yield "spec.failover", "not modelled; work stays on its clusters whatever its health"
    if spec.dependent_overrides:
        yield "spec.dependentOverrides", "not modelled; the plan does not wait for them"
    if spec.schedule_priority:
        yield "spec.schedulePriority", "not modelled; work is placed in order of its own priority"
    for index, selector in enumerate(spec.resource_selectors):
        if obj.namespace and selector.namespace not in ("", obj.namespace):
            problem = f"selects nothing, as this policy reaches only the namespace {obj.namespace}"
            yield f"spec.resourceSelectors[{index}].namespace", problem


def _about_dispatching(suspension: object) -> Iterator[tuple[str, str]]:
    for name in ("dispatching", "dispatchingOnClusters"):
        if isinstance(suspension, dict) and suspension.get(name):
            yield f"spec.suspension.{name}", "not modelled; the work is planned as if dispatched"
