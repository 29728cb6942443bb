"""Reading Kueue's Configuration."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from apportion._files.schema import Count, Quantity, Schema
from apportion._manifests.fields.checks import check_configuration
from apportion._manifests.kueue.device_classes import DeviceClassMapping
from apportion._manifests.kueue.installation import OWN_NAMESPACE, configuration_of
from apportion._manifests.objects import GroupKind, Object
from apportion._manifests.releases import KUEUE_RELEASE, Version, release_of
from apportion._manifests.values import LabelSelector, read_duration, read_selector
from apportion._model.errors import InputError, InputWarning
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.multikueue import Dispatcher, MultiKueueSettings
from apportion._model.quantities import CPU, Amounts, parse_quantity
from apportion._model.queues import AdmissionFairSharing, AdmitSettings, PodsReady, ShareStrategy
from apportion._model.selectors import Requirement, Selector

_NO_PODS_READY_GATE = "DisableWaitForPodsReady"
_PODS_READY_SINCE = Version(0, 19)  # when it became the default
# Each gate that is modelled both on and off, and the release that turned it on, if one has.
_GATES = {
    "AdmissionFairSharing": Version(0, 15),
    "AdmissionGatedBy": Version(0, 19),
    "ConcurrentAdmission": None,
    "ElasticJobsViaWorkloadSlices": Version(0, 18),
    "FinishOrphanedWorkloads": Version(0, 18),
    "KueueDRAIntegration": Version(0, 18),
    "KueueDRAIntegrationExtendedResource": Version(0, 19),
    "KueueDRAIntegrationPartitionableDevices": Version(0, 19),
    "KueueDRARejectWorkloadsWhenDRADisabled": Version(0, 18),
    "LWSImmutableGroupSize": Version(0, 20),
    "MultiKueueIncrementalDispatcherConfig": Version(0, 19),
    "MultiKueueIncrementalDispatcherRespectConfigOrder": Version(0, 19),
    "MultiKueueOrchestratedPreemption": None,
    "PriorityBoost": None,
    "QuotaCheckStrategy": Version(0, 19),
    "WorkloadPriorityClassDefaulting": Version(0, 20),
}
_RENAMED = {
    "DRAExtendedResources": "KueueDRAIntegrationExtendedResource",
    "DynamicResourceAllocation": "KueueDRAIntegration",
}
# Kueue handles these through their Pods, so enabling one turns its webhook for Pods on.
_POD_BASED = ("deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset")

_DISPATCHERS: dict[str, Dispatcher] = {
    "": "all-at-once",
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once": "all-at-once",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental": "incremental",
}


class Transformation(Struct, frozen=True):
    outputs: Mapping[str, Fraction]  # for each unit of the input
    multiply_by: str
    retain: bool


class Retention(Struct, frozen=True):
    """In seconds. With None, nothing is deleted."""

    after_finished: float | None  # until the Workload is deleted
    after_deactivated: float | None  # by Kueue, until the job is deleted


def _namespaces_except(*namespaces: str) -> Selector:
    return Selector((Requirement("kubernetes.io/metadata.name", "NotIn", namespaces),))


class Configuration(Struct, frozen=True):
    settings: AdmitSettings = AdmitSettings()
    excluded: tuple[str, ...] = ()  # prefixes of resources
    transformations: Mapping[str, Transformation] = EMPTY
    manages_unlabelled: bool = False
    managed_namespaces: Selector = _namespaces_except("kube-system", OWN_NAMESPACE)
    frameworks: frozenset[str] | None = None  # None, for all, if the input has no Configuration
    external_frameworks: tuple[str, ...] = ()
    copied_labels: tuple[str, ...] = ()  # from a job to its Workload
    retention: Retention | None = None
    multikueue: MultiKueueSettings = MultiKueueSettings()
    gates: frozenset[str] = frozenset(gate for gate, since in _GATES.items() if since)
    # By DeviceClass. None if the input has no Configuration.
    device_classes: Mapping[str, DeviceClassMapping] | None = None
    local_queue_metrics: Selector | None = Selector()  # the LocalQueues that have metrics

    def enables(self, framework: str, kind: GroupKind = ("", "")) -> bool:
        """Whether Kueue queues a kind, or is told that the kind's own controller does."""
        return self.frameworks is None or framework in self.frameworks or self.is_external(kind)

    def is_external(self, kind: GroupKind) -> bool:
        """Whether a kind's own controller makes its Workloads, and starts and stops its jobs."""
        if not self.external_frameworks:
            return False
        listed = (each.lower().split(".", 2) for each in self.external_frameworks)
        spellings = (kind[1].lower(), f"{kind[1].lower()}s")  # OpenShift's operator has plurals
        return any(each[0] in spellings and each[-1] == kind[0] for each in listed)

    @property
    def gates_pods(self) -> bool:
        return any(map(self.enables, ("pod", *_POD_BASED)))

    def charge(self, requests: Amounts) -> Amounts:
        """What quota is charged for a pod with these requests."""
        if not (self.excluded or self.transformations):
            return requests
        given = {
            name: Fraction(amount, _scale(name))
            for name, amount in requests.items()
            if not name.startswith(self.excluded)
        }
        kept, produced = dict(given), dict[str, Fraction]()
        for name, value in given.items():
            if rule := self.transformations.get(name):
                for output, factor in rule.outputs.items():
                    more = value * given.get(rule.multiply_by, 1) * factor
                    produced[output] = produced.get(output, 0) + more
                if not rule.retain:
                    del kept[name]
        return Amounts(
            (name, ceil((kept.get(name, 0) + max(produced.get(name, 0), 0)) * _scale(name)))
            for name in sorted(kept | produced)
        )


def _scale(resource: str) -> int:
    return 1000 if resource == CPU else 1


class _FairSharing(Schema, frozen=True):
    enable: bool | None = None
    preemption_strategies: tuple[ShareStrategy, ...] = ()


class _Transformation(Schema, frozen=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] | None = None


class _Resources(Schema, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[_Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"


class _AdmissionFairSharing(Schema, frozen=True):
    usage_half_life_time: str = ""
    usage_sampling_interval: str = ""
    resource_weights: dict[str, Annotated[float, Meta(ge=0, le=1e100)]] | None = None


class _Requeuing(Schema, frozen=True):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = PodsReady().backoff_base
    backoff_max_seconds: Count = PodsReady().backoff_max


class _WaitForPodsReady(Schema, frozen=True):
    enable: bool | None = None
    timeout: str = ""
    recovery_timeout: str = ""
    block_admission: bool | None = None
    requeuing_strategy: _Requeuing = _Requeuing()


class _Integrations(Schema, frozen=True):
    frameworks: tuple[str, ...] = ()
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()


class _Periods(Schema, frozen=True):
    after_finished: str = ""
    after_deactivated_by_kueue: str = ""


class _RetentionPolicies(Schema, frozen=True):
    workloads: _Periods = _Periods()


class _IncrementalDispatcher(Schema, frozen=True):
    step_size: Annotated[int, Meta(ge=1)] = 3


class _MultiKueue(Schema, frozen=True):
    dispatcher_name: str = ""
    worker_lost_timeout: str = "15m"
    incremental_dispatcher_config: _IncrementalDispatcher = _IncrementalDispatcher()


class _LocalQueueMetrics(Schema, frozen=True):
    enable: bool = False
    local_queue_selector: LabelSelector | None = None


class _Metrics(Schema, frozen=True):
    local_queue_metrics: _LocalQueueMetrics = _LocalQueueMetrics(enable=True)


class ConfigurationSpec(Schema, frozen=True):
    api_version: str = ""
    namespace: str = OWN_NAMESPACE
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    fair_sharing: _FairSharing | None = None
    admission_fair_sharing: _AdmissionFairSharing | None = None
    resources: _Resources = _Resources()
    wait_for_pods_ready: _WaitForPodsReady | None = None
    integrations: _Integrations = _Integrations()
    multi_kueue: _MultiKueue = _MultiKueue()
    feature_gates: dict[str, bool] | None = None
    object_retention_policies: _RetentionPolicies = _RetentionPolicies()
    metrics: _Metrics = _Metrics()


def read_configuration(
    obj: Object, warnings: list[InputWarning], managers: Sequence[Object] = ()
) -> Configuration:
    """From a Configuration, or from an object that holds one."""
    release = release_of(managers, "kueue") or KUEUE_RELEASE
    configuration, field = configuration_of(obj, managers)
    try:
        return _read(configuration, warnings, release)
    except InputError as error:
        if not field:
            raise
        raise obj.error(field, ": ".join(filter(None, (error.field, error.problem)))) from None


def gates_of(release: Version, stated: Mapping[str, bool] = EMPTY) -> frozenset[str]:
    """The feature gates that are on, of those that are modelled."""
    stated = {_RENAMED.get(gate, gate): is_on for gate, is_on in stated.items()}
    defaults = ((gate, since is not None and release >= since) for gate, since in _GATES.items())
    return frozenset(gate for gate, is_on in defaults if stated.get(gate, is_on))


def _read(obj: Object, warnings: list[InputWarning], release: Version) -> Configuration:
    spec = obj.decode(ConfigurationSpec)
    # In v1beta1 a section does nothing until it says `enable: true`.
    is_beta1 = spec.api_version.endswith("/v1beta1")
    settings = AdmitSettings(pods_ready=_pods_ready(obj, spec, is_beta1=is_beta1))
    if release < _PODS_READY_SINCE and spec.wait_for_pods_ready is None:
        settings = AdmitSettings(pods_ready=None)
    fair = spec.fair_sharing
    if fair and (not is_beta1 if fair.enable is None else fair.enable):
        strategies = fair.preemption_strategies or settings.share_strategies
        settings = replace(settings, fair_sharing=True, share_strategies=strategies)
    gates = gates_of(release, spec.feature_gates or EMPTY)
    if spec.admission_fair_sharing and "AdmissionFairSharing" in gates:
        rules = _admission_fair_sharing(obj, spec.admission_fair_sharing)
        settings = replace(settings, admission_fair_sharing=rules)
    if spec.resources.quota_check_strategy == "IgnoreUndeclared" and "QuotaCheckStrategy" in gates:
        settings = replace(settings, ignores_undeclared=True)
    selector = spec.managed_jobs_namespace_selector
    configuration = Configuration(
        settings,
        spec.resources.exclude_resource_prefixes,
        dict(_transformations(obj, spec.resources)),
        spec.manage_jobs_without_queue_name,
        read_selector(selector) if selector else _namespaces_except("kube-system", spec.namespace),
        frozenset(spec.integrations.frameworks or ("batch/job",)),
        spec.integrations.external_frameworks,
        spec.integrations.label_keys_to_copy,
        _retention(obj, spec.object_retention_policies.workloads),
        _multikueue(obj, spec.multi_kueue, gates),
        gates,
        device_classes={
            name: each
            for each in reversed(spec.resources.device_class_mappings)
            for name in each.device_class_names
        },
        local_queue_metrics=_local_queue_metrics(spec),
    )
    # The effective value, which depends on `enable` and on the version's default.
    blocks = bool(settings.pods_ready and settings.pods_ready.blocks_admission)
    warnings += check_configuration(obj.with_part("waitForPodsReady", blockAdmission=blocks))
    return configuration


def _admission_fair_sharing(obj: Object, spec: _AdmissionFairSharing) -> AdmissionFairSharing:
    def seconds(name: str, text: str) -> float:
        return read_duration(obj, f"admissionFairSharing.{name}", text or "0s")

    interval = seconds("usageSamplingInterval", spec.usage_sampling_interval)
    return AdmissionFairSharing(
        seconds("usageHalfLifeTime", spec.usage_half_life_time),
        interval or AdmissionFairSharing().sampling_interval,
        FrozenMap(sorted((spec.resource_weights or {}).items())),
    )


def _local_queue_metrics(spec: ConfigurationSpec) -> Selector | None:
    given = spec.metrics.local_queue_metrics
    if not (given.enable and (spec.feature_gates or EMPTY).get("LocalQueueMetrics", True)):
        return None
    return read_selector(given.local_queue_selector or LabelSelector())


def _retention(obj: Object, spec: _Periods) -> Retention | None:
    def seconds(name: str, text: str) -> float | None:
        return (
            read_duration(obj, f"objectRetentionPolicies.workloads.{name}", text) if text else None
        )

    finished = seconds("afterFinished", spec.after_finished)
    deactivated = seconds("afterDeactivatedByKueue", spec.after_deactivated_by_kueue)
    return None if finished is deactivated is None else Retention(finished, deactivated)


def _transformations(obj: Object, resources: _Resources) -> Iterator[tuple[str, Transformation]]:
    for index, rule in enumerate(resources.transformations):
        outputs = {}
        for name, quantity in (rule.outputs or {}).items():
            try:
                outputs[name] = Fraction(parse_quantity(str(quantity)))
            except ValueError as error:
                field = f"resources.transformations[{index}].outputs.{name}"
                raise obj.error(field, str(error)) from None
        yield rule.input, Transformation(outputs, rule.multiply_by, rule.strategy == "Retain")


def _pods_ready(obj: Object, whole: ConfigurationSpec, *, is_beta1: bool) -> PodsReady | None:
    """In v1beta2 it is on even if the section is absent, and only a feature gate turns it off."""
    spec = whole.wait_for_pods_ready or _WaitForPodsReady()
    is_gated_off = (whole.feature_gates or {}).get(_NO_PODS_READY_GATE)
    if is_gated_off or (is_beta1 if spec.enable is None else not spec.enable):
        return None
    timeout = read_duration(obj, "waitForPodsReady.timeout", spec.timeout or "0s")
    timeout = timeout or (300 if is_beta1 else PodsReady().timeout)
    recovery, requeuing = spec.recovery_timeout, spec.requeuing_strategy
    return PodsReady(
        timeout,
        read_duration(obj, "waitForPodsReady.recoveryTimeout", recovery) if recovery else timeout,
        is_beta1 if spec.block_admission is None else spec.block_admission,
        requeuing.timestamp == "Eviction",
        requeuing.backoff_limit_count,
        requeuing.backoff_base_seconds,
        requeuing.backoff_max_seconds,
    )


def _multikueue(obj: Object, spec: _MultiKueue, gates: frozenset[str]) -> MultiKueueSettings:
    has_steps = "MultiKueueIncrementalDispatcherConfig" in gates
    return MultiKueueSettings(
        _DISPATCHERS.get(spec.dispatcher_name, "external"),
        (spec.incremental_dispatcher_config if has_steps else _IncrementalDispatcher()).step_size,
        "MultiKueueIncrementalDispatcherRespectConfigOrder" in gates,
        read_duration(obj, "multiKueue.workerLostTimeout", spec.worker_lost_timeout),
    )
