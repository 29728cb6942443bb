"""The field table: for each kind, what becomes of each of its fields."""

from apportion._manifests import kinds
from apportion._manifests.fields.entries import Entry
from apportion._manifests.fields.table import configuration, karmada, kubernetes, kueue
from apportion._manifests.objects import KUEUE, GroupKind

TABLE: dict[GroupKind, Entry] = {
    kinds.ADMISSION_CHECK: kueue.ADMISSION_CHECK,
    kinds.CLUSTER_QUEUE: kueue.CLUSTER_QUEUE,
    kinds.COHORT: kueue.COHORT,
    kinds.CONFIGURATION: configuration.CONFIGURATION,
    kinds.FLAVOR: kueue.FLAVOR,
    kinds.LOCAL_QUEUE: kueue.LOCAL_QUEUE,
    kinds.TOPOLOGY: kueue.TOPOLOGY,
    kinds.WORKLOAD: kueue.WORKLOAD,
    kinds.WORKLOAD_PRIORITY_CLASS: kueue.WORKLOAD_PRIORITY_CLASS,
    kinds.MULTIKUEUE_CLUSTER: kueue.MULTIKUEUE_CLUSTER,
    kinds.MULTIKUEUE_CONFIG: kueue.MULTIKUEUE_CONFIG,
    (KUEUE, "ProvisioningRequestConfig"): kueue.PROVISIONING_REQUEST_CONFIG,
    kinds.CLUSTER: karmada.CLUSTER,
    **dict.fromkeys(kinds.POLICIES, karmada.POLICY),
    **dict.fromkeys(kinds.BINDINGS, karmada.BINDING),
    **dict.fromkeys(kinds.OVERRIDE_POLICIES, karmada.OVERRIDE_POLICY),
    kinds.TAINT_POLICY: karmada.TAINT_POLICY,
    kinds.REBALANCER: karmada.REBALANCER,
    kinds.FEDERATED_QUOTA: karmada.FEDERATED_QUOTA,
    kinds.NODE: kubernetes.NODE,
    kinds.POD: kubernetes.POD,
}
