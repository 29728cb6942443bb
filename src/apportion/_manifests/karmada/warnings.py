"""Warnings about policies and bindings that Karmada would refuse or pass over."""

from collections.abc import Iterator

from apportion._manifests import kinds
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT, applied_placement
from apportion._manifests.karmada.placements import FIELD, read_placement
from apportion._manifests.karmada.policies import PolicySpec
from apportion._manifests.objects import Object
from apportion._model.errors import InputWarning


def warnings_for(obj: Object) -> list[InputWarning]:
    """The warnings for a policy or a binding."""
    about = _about_binding if obj.group_kind in kinds.BINDINGS else _about_policy
    return sorted([obj.warning(*each) for each in about(obj)])


def _about_binding(obj: Object) -> Iterator[tuple[str, str]]:
    spec = obj.raw.get("spec")
    if not isinstance(spec, dict):
        return  # reading it raises the error
    yield from read_placement(obj, spec.get("placement")).warnings
    if spec.get("placement") is None and not spec.get("requiredBy"):
        yield FIELD, "missing, so Karmada does not schedule this binding"
    applied = obj.meta.annotations.get(APPLIED_PLACEMENT)
    if applied and applied_placement(applied) is None:
        problem = "not a placement in JSON; as in Karmada, the placement counts as unchanged"
        yield f"metadata.annotations.{APPLIED_PLACEMENT}", problem


def _about_policy(obj: Object) -> Iterator[tuple[str, str]]:
    spec = obj.decode(PolicySpec, "spec")
    yield from read_placement(obj, spec.placement).warnings
    for index, selector in enumerate(spec.resource_selectors):
        if obj.namespace and selector.namespace not in ("", obj.namespace):
            problem = f"selects nothing, as this policy reaches only the namespace {obj.namespace}"
            yield f"spec.resourceSelectors[{index}].namespace", problem
