"""What Kueue refuses in queues, cohorts, flavors and topologies."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from apportion._files.schema import Quantity
from apportion._manifests import kinds
from apportion._manifests.kueue.queues import READERS
from apportion._manifests.objects import GroupKind, Object
from apportion._manifests.syntax import (
    Refusals,
    distinct,
    label,
    label_key,
    object_name,
    selector,
    sized,
)
from apportion._model.quantities import parse_quantity
from apportion._model.selectors import HOSTNAME

_SMALLEST_WEIGHT = Fraction(1, 10**9)


def _spec(obj: Object) -> Any:
    """The spec as it was written, before the reader fills in or drops anything."""
    return obj.decode(READERS[obj.group_kind][0], "spec")


def cluster_queue(obj: Object) -> Refusals:
    spec = _spec(obj)
    if spec.cohort and obj.version == "v1beta2":
        yield "spec.cohort", "v1beta2 has no such field", "rename it to cohortName"
    if spec.admission_checks and obj.version == "v1beta2":
        yield "spec.admissionChecks", "v1beta2 has no such field", "use admissionChecksStrategy"
    elif spec.admission_checks and spec.admission_checks_strategy.admission_checks:
        yield "spec.admissionChecks", "is set beside admissionChecksStrategy", "keep one of them"
    yield from _shared(obj, spec, spec.cohort_name or spec.cohort, "spec.cohortName")
    if spec.namespace_selector:
        yield from selector("spec.namespaceSelector", spec.namespace_selector)
    preemption, fungibility = spec.preemption, spec.flavor_fungibility
    if preemption.reclaim_within_cohort == "Never" != preemption.borrow_within_cohort.policy:
        problem, fix = "needs reclaimWithinCohort", "set that to LowerPriority or Any"
        yield "spec.preemption.borrowWithinCohort", problem, fix
    policies = {fungibility.when_can_borrow, fungibility.when_can_preempt}
    if fungibility.preference and policies != {"TryNextFlavor"}:
        problem = "needs TryNextFlavor for both whenCanBorrow and whenCanPreempt"
        yield "spec.flavorFungibility.preference", problem, "set both, or remove it"
    listed = {flavor.name for group in spec.resource_groups for flavor in group.flavors}
    for index, rule in enumerate(spec.admission_checks_strategy.admission_checks):
        field = f"spec.admissionChecksStrategy.admissionChecks[{index}].onFlavors"
        for name in set(rule.on_flavors) - listed:
            yield field, f"{name} is none of the queue's flavors", "name one of its flavors"


def cohort(obj: Object) -> Refusals:
    spec = _spec(obj)
    return _shared(obj, spec, spec.parent_name or spec.parent, "spec.parentName")


def _shared(obj: Object, spec: Any, parent: str, parent_field: str) -> Refusals:
    if parent:
        yield from object_name(parent_field, parent)
    weight = _number(obj, "spec.fairSharing.weight", spec.fair_sharing.weight)
    if weight and weight <= _SMALLEST_WEIGHT:
        yield "spec.fairSharing.weight", "is negative or too small", "use 0, or more than 1n"
    groups, field = spec.resource_groups, "spec.resourceGroups"
    yield from sized(field, groups, 16)
    yield from distinct(field, (name for group in groups for name in group.covered_resources))
    yield from distinct(field, (flavor.name for group in groups for flavor in group.flavors))
    for index, group in enumerate(groups):
        where, covered = f"{field}[{index}]", group.covered_resources
        yield from sized(f"{where}.coveredResources", covered, 64, 1)
        yield from sized(f"{where}.flavors", group.flavors, 64, 1)
        for name in covered:
            yield from label_key(f"{where}.coveredResources", name)
        for place, each in enumerate(group.flavors):
            yield from object_name(f"{where}.flavors[{place}].name", each.name)
            resources = f"{where}.flavors[{place}].resources"
            if (given := tuple(quota.name for quota in each.resources)) != covered:
                problem = f"lists {', '.join(given) or 'nothing'}, unlike coveredResources"
                yield resources, problem, f"list {', '.join(covered) or 'the same'}, in that order"
            for row, quota in enumerate(each.resources):
                yield from _quota(obj, f"{resources}[{row}]", quota, "" if parent else parent_field)


def _quota(obj: Object, field: str, quota: Any, unset_parent: str) -> Refusals:
    given = {
        "nominalQuota": quota.nominal_quota,
        "borrowingLimit": quota.borrowing_limit,
        "lendingLimit": quota.lending_limit,
    }
    amounts = {k: _number(obj, f"{field}.{k}", v) for k, v in given.items() if v is not None}
    for name, amount in amounts.items():
        if amount < 0:
            yield f"{field}.{name}", "is negative", "use 0 or more"
        elif name != "nominalQuota" and unset_parent:
            problem = "there is no cohort to borrow from or lend to"
            yield f"{field}.{name}", problem, f"set {unset_parent}, or remove the limit"
    # A cohort may lend its children's quota as well as its own.
    is_bounded = obj.group_kind == kinds.CLUSTER_QUEUE and "lendingLimit" in amounts
    if is_bounded and amounts["lendingLimit"] > amounts.get("nominalQuota", 0):
        problem = f"is above the nominalQuota of {quota.nominal_quota or 0}"
        yield f"{field}.lendingLimit", problem, "lower it to the nominalQuota or less"


def _number(obj: Object, field: str, quantity: Quantity) -> int | Fraction:
    try:
        return parse_quantity(str(quantity))
    except ValueError as error:
        raise obj.error(field, str(error)) from None


def flavor(obj: Object) -> Refusals:
    spec = _spec(obj)
    for field, most in ("nodeLabels", 8), ("nodeTaints", 8), ("tolerations", 8):
        yield from sized(f"spec.{field}", obj.at(f"spec.{field}") or (), most)
    for key, value in (spec.node_labels or {}).items():
        yield from label("spec.nodeLabels", key, value)
    if spec.topology_name and not spec.node_labels:
        yield "spec.topologyName", "needs at least one of nodeLabels", "add a label of its nodes"
    yield from distinct("spec.nodeTaints", (f"{t.key}:{t.effect}" for t in spec.node_taints))
    for index, taint in enumerate(spec.node_taints):
        yield from label(f"spec.nodeTaints[{index}]", taint.key, taint.value)
    for index, each in enumerate(spec.tolerations):
        field = f"spec.tolerations[{index}]"
        yield from label(field, each.key, each.value) if each.key else ()
        if each.operator in ("Gt", "Lt") or (not each.key and each.operator != "Exists"):
            yield field, "has an operator that it cannot use", "use Exists, or Equal with a key"
        elif each.operator == "Exists" and each.value:
            yield field, "Exists takes no value", "remove the value"
        if each.toleration_seconds is not None and each.effect != "NoExecute":
            yield field, "tolerationSeconds needs the effect NoExecute", "remove the seconds"


def topology(obj: Object) -> Refusals:
    levels = [level.node_label for level in _spec(obj).levels]
    yield from sized("spec.levels", levels, 16, 1)
    yield from distinct("spec.levels", levels)
    for level in levels:
        yield from label_key("spec.levels", level)
    if HOSTNAME in levels[:-1]:
        yield "spec.levels", f"{HOSTNAME} is not the lowest level", "move it to the end"


CHECKS: dict[GroupKind, Callable[[Object], Refusals]] = {
    kinds.CLUSTER_QUEUE: cluster_queue,
    kinds.COHORT: cohort,
    kinds.FLAVOR: flavor,
    kinds.TOPOLOGY: topology,
}
