"""Flavors, topologies, admission checks, queues and cohorts, in v1beta1 and v1beta2."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, Literal

from apportion._files.schema import Int32, Quantity, Schema
from apportion._manifests import kinds
from apportion._manifests.annotations import BACKFILL, annotations_of
from apportion._manifests.objects import KUEUE, GroupKind, Object
from apportion._manifests.values import (
    Condition,
    LabelSelector,
    TaintSpec,
    TolerationSpec,
    read_amount,
    read_ratio,
    read_selector,
    read_taints,
    read_tolerations,
)
from apportion._model.errors import InputWarning
from apportion._model.frozen import FrozenMap, Labels
from apportion._model.queues import (
    AdmissionCheck,
    CheckRule,
    ClusterQueue,
    Cohort,
    Flavor,
    FlavorQuotas,
    Fungibility,
    LocalQueue,
    Preemption,
    QueueSetting,
    Quota,
    ResourceGroup,
    StopPolicy,
    Topology,
)


class _Quota(Schema, frozen=True):
    name: str
    nominal_quota: Quantity | None = None
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuotas(Schema, frozen=True):
    name: str
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(Schema, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_FlavorQuotas, ...] = ()


class _FairSharing(Schema, frozen=True):
    weight: Quantity = 1


class _Fungibility(Schema, frozen=True):
    # Borrow and Preempt are v1beta1's words for MayStopSearch.
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor", "Borrow"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor", "Preempt"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class _BorrowWithinCohort(Schema, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class _Preemption(Schema, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: _BorrowWithinCohort = _BorrowWithinCohort()


class _CheckRule(Schema, frozen=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class _ChecksStrategy(Schema, frozen=True):
    admission_checks: tuple[_CheckRule, ...] = ()


class _AdmissionScope(Schema, frozen=True):
    admission_mode: str = ""


class _ClusterQueue(Schema, frozen=True):
    resource_groups: tuple[_ResourceGroup, ...] = ()
    cohort_name: str = ""
    cohort: str = ""
    namespace_selector: LabelSelector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    flavor_fungibility: _Fungibility = _Fungibility()
    preemption: _Preemption = _Preemption()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: _ChecksStrategy = _ChecksStrategy()
    stop_policy: StopPolicy = "None"
    fair_sharing: _FairSharing = _FairSharing()
    admission_scope: _AdmissionScope = _AdmissionScope()
    concurrent_admission_policy: Any = None


class _Cohort(Schema, frozen=True):
    parent_name: str = ""
    parent: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    fair_sharing: _FairSharing = _FairSharing()


class _LocalQueue(Schema, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: _FairSharing | None = None


class _Flavor(Schema, frozen=True):
    node_labels: dict[str, str] | None = None
    node_taints: tuple[TaintSpec, ...] = ()
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_name: str = ""


class _Level(Schema, frozen=True):
    node_label: str


class _Topology(Schema, frozen=True):
    levels: tuple[_Level, ...] = ()


class _Check(Schema, frozen=True):
    controller_name: str = ""
    parameters: Any = None
    retry_delay_minutes: Any = None


def read_queue_setting(obj: Object, warnings: list[InputWarning]) -> QueueSetting:
    """Any of `kinds.QUEUE_SETTINGS`."""
    schema, read = READERS[obj.group_kind]
    warnings += obj.misspelt(schema)
    return read(obj, obj.decode(schema, "spec"), warnings)


def _cluster_queue(obj: Object, spec: _ClusterQueue, warnings: list[InputWarning]) -> ClusterQueue:
    if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
        message = "admission fair sharing is not modelled; work is ordered by priority and age"
        warnings.append(obj.warning("spec.admissionScope", message))
    if spec.concurrent_admission_policy is not None:
        message = "concurrent admission is not modelled; work stays on the flavor it is given"
        warnings.append(obj.warning("spec.concurrentAdmissionPolicy", message))
    if spec.cohort and obj.version == "v1beta2":
        message = "read as cohortName, which is the only spelling that v1beta2 accepts"
        warnings.append(obj.warning("spec.cohort", message))
    metadata = annotations_of(obj)
    warnings += metadata.misspelt()
    preemption, scan = spec.preemption, spec.flavor_fungibility
    rules = spec.admission_checks_strategy.admission_checks
    return ClusterQueue(
        obj.name,
        _resource_groups(obj, spec.resource_groups, warnings),
        spec.cohort_name or spec.cohort,
        read_selector(spec.namespace_selector) if spec.namespace_selector else None,
        spec.queueing_strategy == "StrictFIFO",
        metadata.flag(BACKFILL),
        Preemption(
            preemption.within_cluster_queue,
            preemption.reclaim_within_cohort,
            preemption.borrow_within_cohort.policy,
            preemption.borrow_within_cohort.max_priority_threshold,
        ),
        Fungibility(
            "TryNextFlavor" if scan.when_can_borrow == "TryNextFlavor" else "MayStopSearch",
            "TryNextFlavor" if scan.when_can_preempt == "TryNextFlavor" else "MayStopSearch",
            scan.preference,
        ),
        _weight(obj, spec.fair_sharing),
        spec.stop_policy,
        (*map(CheckRule, spec.admission_checks), *(CheckRule(r.name, r.on_flavors) for r in rules)),
    )


def _cohort(obj: Object, spec: _Cohort, warnings: list[InputWarning]) -> Cohort:
    groups = _resource_groups(obj, spec.resource_groups, warnings)
    parent = spec.parent_name or spec.parent
    return Cohort(obj.name, parent, groups, _weight(obj, spec.fair_sharing))


def _local_queue(obj: Object, spec: _LocalQueue, warnings: list[InputWarning]) -> LocalQueue:
    if spec.fair_sharing and read_ratio(obj, _WEIGHT, spec.fair_sharing.weight) != 1:
        warnings.append(obj.warning("spec.fairSharing", "admission fair sharing is not modelled"))
    return LocalQueue(obj.namespace, obj.name, spec.cluster_queue, spec.stop_policy)


def _flavor(obj: Object, spec: _Flavor, _: list[InputWarning]) -> Flavor:
    return Flavor(
        obj.name,
        Labels(sorted((spec.node_labels or {}).items())),
        read_taints(spec.node_taints),
        read_tolerations(spec.tolerations),
        spec.topology_name,
    )


def _topology(obj: Object, spec: _Topology, _: list[InputWarning]) -> Topology:
    levels = tuple(level.node_label for level in spec.levels)
    if not levels:
        raise obj.error("spec.levels", "missing; expected at least one level with a nodeLabel")
    _check_distinct(obj, "spec.levels", levels)
    return Topology(obj.name, levels)


def _check(obj: Object, spec: _Check, warnings: list[InputWarning]) -> AdmissionCheck:
    if spec.controller_name == f"{KUEUE}/multikueue":
        message = "MultiKueue is not modelled; work waits for this check as for any other"
        warnings.append(obj.warning("spec.controllerName", message))
    conditions = obj.get(tuple[Condition, ...], "status.conditions", tuple[Condition, ...]())
    inactive = any(each.type == "Active" and each.status == "False" for each in conditions)
    return AdmissionCheck(obj.name, not inactive)


def _weight(obj: Object, spec: _FairSharing) -> Fraction:
    return read_ratio(obj, _WEIGHT, spec.weight)


def _resource_groups(
    obj: Object, specs: tuple[_ResourceGroup, ...], warnings: list[InputWarning]
) -> tuple[ResourceGroup, ...]:
    groups = []
    for index, spec in enumerate(specs):
        field = f"spec.resourceGroups[{index}]"
        listed = (quota.name for flavor in spec.flavors for quota in flavor.resources)
        covered = spec.covered_resources or tuple(dict.fromkeys(listed))
        flavors = tuple(
            _flavor_quotas(obj, f"{field}.flavors[{place}].resources", flavor, covered, warnings)
            for place, flavor in enumerate(spec.flavors)
        )
        groups.append(ResourceGroup(covered, flavors))
    _check_distinct(obj, "spec.resourceGroups", (name for g in groups for name in g.resources))
    _check_distinct(obj, "spec.resourceGroups", (f.name for g in groups for f in g.flavors))
    return tuple(groups)


def _flavor_quotas(
    obj: Object,
    field: str,
    spec: _FlavorQuotas,
    covered: tuple[str, ...],
    warnings: list[InputWarning],
) -> FlavorQuotas:
    _check_distinct(obj, field, (quota.name for quota in spec.resources))
    given = {
        quota.name: _quota(obj, f"{field}[{index}]", quota, warnings)
        for index, quota in enumerate(spec.resources)
    }
    for name in given.keys() - set(covered):
        warnings.append(obj.warning(field, f"{name} is not in coveredResources, and is ignored"))
    for name in set(covered) - given.keys():
        warnings.append(obj.warning(field, f"{name} is covered but not listed, so it has no quota"))
    return FlavorQuotas(spec.name, FrozenMap({name: given.get(name, Quota(0)) for name in covered}))


def _quota(obj: Object, field: str, spec: _Quota, warnings: list[InputWarning]) -> Quota:
    nominal, borrowing, lending = (
        None if quantity is None else read_amount(obj, f"{field}.{name}", spec.name, quantity)
        for name, quantity in (
            ("nominalQuota", spec.nominal_quota),
            ("borrowingLimit", spec.borrowing_limit),
            ("lendingLimit", spec.lending_limit),
        )
    )
    if nominal is None:
        warnings.append(obj.warning(f"{field}.nominalQuota", "missing, and taken as 0"))
    return Quota(nominal or 0, borrowing, lending)


def _check_distinct(obj: Object, field: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise obj.error(field, f"{name} is listed twice; expected each name once")
        seen.add(name)


_WEIGHT = "spec.fairSharing.weight"
_Reader = Callable[[Object, Any, list[InputWarning]], QueueSetting]
READERS: dict[GroupKind, tuple[type[Schema], _Reader]] = {
    kinds.ADMISSION_CHECK: (_Check, _check),
    kinds.CLUSTER_QUEUE: (_ClusterQueue, _cluster_queue),
    kinds.COHORT: (_Cohort, _cohort),
    kinds.FLAVOR: (_Flavor, _flavor),
    kinds.LOCAL_QUEUE: (_LocalQueue, _local_queue),
    kinds.TOPOLOGY: (_Topology, _topology),
}
