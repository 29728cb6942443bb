"""The Configuration that OpenShift's operator makes of its object `Kueue`."""

from msgspec import to_builtins

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.kueue.device_classes import DeviceClassMapping
from apportion._manifests.objects import Object

KIND = ("kueue.openshift.io", "Kueue")
NAMESPACE = "openshift-kueue-operator"
_A_YEAR = "8760h"
# Its names for frameworks, in lower case, that Kueue knows under a prefix.
_PREFIXES = {
    **dict.fromkeys(("rayjob", "raycluster", "rayservice"), "ray.io/"),
    **dict.fromkeys(("pod", "deployment", "statefulset"), ""),
    "appwrapper": "workload.codeflare.dev/",
    "jobset": "jobset.x-k8s.io/",
    "leaderworkerset": "leaderworkerset.x-k8s.io/",
    "sparkapplication": "sparkoperator.k8s.io/",
    "trainjob": "trainer.kubeflow.org/",
}


class _External(Schema, frozen=True):
    group: str = ""
    resource: str = ""
    version: str = ""


class _Integrations(Schema, frozen=True):
    frameworks: tuple[str, ...] = ()
    external_frameworks: tuple[_External, ...] = ()


class _Requeuing(Schema, frozen=True):
    time_reference: str = ""
    retry_limit: Count = 0
    backoff_base_seconds: Count = 0
    backoff_max_seconds: Count = 0


class _ByWorkload(Schema, frozen=True):
    admission: str = ""
    timeout_seconds: Count = 0
    recovery_timeout_seconds: Count | None = None
    requeuing_strategy: _Requeuing = _Requeuing()


class _GangScheduling(Schema, frozen=True):
    policy: str = ""
    by_workload: _ByWorkload = _ByWorkload()


class _Management(Schema, frozen=True):
    label_policy: str = ""


class _Preemption(Schema, frozen=True):
    preemption_policy: str = ""


class _Resources(Schema, frozen=True):
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class _AdmissionFairSharing(Schema, frozen=True):
    configuration: str = ""


class OperatorConfig(Schema, frozen=True):
    integrations: _Integrations = _Integrations()
    workload_management: _Management = _Management()
    gang_scheduling: _GangScheduling = _GangScheduling()
    preemption: _Preemption = _Preemption()
    resources: _Resources = _Resources()
    admission_fair_sharing: _AdmissionFairSharing = _AdmissionFairSharing()


def as_configuration(obj: Object) -> Raw:
    spec = obj.decode(OperatorConfig, "spec.config")
    external = spec.integrations.external_frameworks
    is_usage_based = spec.admission_fair_sharing.configuration
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "integrations": {
            "frameworks": [_framework(name.lower()) for name in spec.integrations.frameworks],
            "externalFrameworks": [f"{e.resource}.{e.version}.{e.group}" for e in external],
        },
        "managedJobsNamespaceSelector": {"matchLabels": {"kueue.openshift.io/managed": "true"}},
        "manageJobsWithoutQueueName": spec.workload_management.label_policy == "None",
        "waitForPodsReady": _wait_for_pods_ready(spec.gang_scheduling),
        "fairSharing": {} if spec.preemption.preemption_policy == "FairSharing" else None,
        "resources": {"deviceClassMappings": to_builtins(spec.resources.device_class_mappings)},
        "admissionFairSharing": {"usageHalfLifeTime": "30m"} if is_usage_based else None,
    }


def _framework(name: str) -> str:
    return "batch/job" if name == "batchjob" else _PREFIXES.get(name, "kubeflow.org/") + name


def _wait_for_pods_ready(gangs: _GangScheduling) -> Raw | None:
    if gangs.policy != "ByWorkload":
        return {"timeout": _A_YEAR} if gangs.policy == "None" else None
    given, requeuing = gangs.by_workload, gangs.by_workload.requeuing_strategy
    recovery = given.recovery_timeout_seconds
    return {
        "timeout": f"{given.timeout_seconds}s",
        "recoveryTimeout": "" if recovery is None else f"{recovery}s",
        "blockAdmission": given.admission == "Sequential",
        "requeuingStrategy": {
            "timestamp": requeuing.time_reference or None,
            "backoffLimitCount": requeuing.retry_limit or None,
            "backoffBaseSeconds": requeuing.backoff_base_seconds or None,
            "backoffMaxSeconds": requeuing.backoff_max_seconds or None,
        },
    }
