"""The labels and annotations of Kueue, Karmada and Kubernetes' scheduler."""

from apportion._manifests.fields.entries import MODELLED, NO_EFFECT, rows, unmodelled
from apportion._manifests.fields.table import features

_KUEUE, _SCHEDULER = "kueue.x-k8s.io/", "scheduler.alpha.kubernetes.io/"
# Kueue has moved these from labels to annotations, and reads both.
_EITHER = rows("pod-group-name prebuilt-workload-name", MODELLED, _KUEUE)

LABELS = {
    **_EITHER,
    **rows("queue-name priority-class max-exec-time-seconds job-uid podset", MODELLED, _KUEUE),
    f"{_KUEUE}multikueue-origin": MODELLED,
    **rows(
        """cluster-queue-name local-queue-name managed managed-namespace
        multikueue-worker-workload-pod pod-group-index pod-group-pod-index tas""",
        NO_EFFECT,
        _KUEUE,
    ),
    f"{_KUEUE}concurrent-admission-parent": unmodelled(features.CONCURRENT_ADMISSION),
    **rows("hostname metadata.name", MODELLED, "kubernetes.io/"),
    "topology.kubernetes.io/zone": MODELLED,
    "karmada.io/managed": MODELLED,
    "resourcetemplate.karmada.io/retain-replicas": MODELLED,
    **rows(
        """binding.karmada.io/managed-by clusterpropagationpolicy.karmada.io/permanent-id
        clusterresourcebinding.karmada.io/permanent-id karmada.io/bootstrapping karmada.io/etcd
        karmada.io/system namespace.karmada.io/skip-auto-propagation
        propagationpolicy.karmada.io/permanent-id resourcebinding.karmada.io/permanent-id
        resourcetemplate.karmada.io/claimed-by resourcetemplate.karmada.io/deletion-protected
        work.karmada.io/permanent-id""",
        NO_EFFECT,
    ),
    # Older releases of Karmada kept these as labels.
    **rows(
        """clusterpropagationpolicy.karmada.io/name clusterpropagationpolicy.karmada.io/uid
        clusterresourcebinding.karmada.io/key clusterresourcebinding.karmada.io/uid
        propagationpolicy.karmada.io/name propagationpolicy.karmada.io/namespace
        propagationpolicy.karmada.io/uid resourcebinding.karmada.io/key
        resourcebinding.karmada.io/uid work.karmada.io/name work.karmada.io/namespace
        work.karmada.io/uid""",
        NO_EFFECT,
    ),
}

ANNOTATIONS = {
    **_EITHER,
    **rows(
        """job-completions-equal-parallelism job-min-parallelism
        pod-group-fast-admission pod-group-total-count
        podset-preferred-topology podset-required-topology podset-unconstrained-topology role-hash
        elastic-job workload-slice-replacement-for workload-slice-name
        podset-group-name podset-slice-required-topology podset-slice-size
        podset-slice-required-topology-constraints is-group-workload priority-boost
        admission-gated-by pod-suspending-parent stopping workload""",
        MODELLED,
        _KUEUE,
    ),
    **rows(
        """component-workload-index
        job-owner-gvk job-owner-name multikueue-origin-uid pod-group-pod-index-label
        pod-group-serving pod-index-offset
        raycluster-generation raycluster-podset-replica-sizes retriable-in-group
        safe-to-forcefully-delete safe-to-forcefully-terminate""",
        NO_EFFECT,
        _KUEUE,
    ),
    f"{_KUEUE}workload-allowed-resource-flavors": unmodelled(features.ALLOWED_FLAVORS),
    f"alpha.{_KUEUE}node-to-replace": unmodelled(features.NODE_REPLACEMENT),
    **rows(
        """clusterpropagationpolicy.karmada.io/name policy.karmada.io/applied-placement
        propagationpolicy.karmada.io/name propagationpolicy.karmada.io/namespace
        resource.karmada.io/cached-from-cluster work.karmada.io/conflict-resolution""",
        MODELLED,
    ),
    **rows(
        """clusterpropagationpolicy.karmada.io/uid clusterresourcebinding.karmada.io/name
        policy.karmada.io/applied-cluster-overrides policy.karmada.io/applied-overrides
        propagationpolicy.karmada.io/uid resource.karmada.io/query-from-cluster
        resourcebinding.karmada.io/dependencies resourcebinding.karmada.io/name
        resourcebinding.karmada.io/namespace resourcetemplate.karmada.io/generation
        resourcetemplate.karmada.io/managed-annotations resourcetemplate.karmada.io/managed-labels
        resourcetemplate.karmada.io/uid work.karmada.io/name
        work.karmada.io/namespace""",
        NO_EFFECT,
    ),
    **rows("critical-pod preferAvoidPods taints tolerations", NO_EFFECT, _SCHEDULER),
    **rows(
        "defaultTolerations node-selector tolerationsWhitelist",
        unmodelled(features.NAMESPACE_DEFAULTS),
        _SCHEDULER,
    ),
    "openshift.io/node-selector": unmodelled(features.NAMESPACE_DEFAULTS),
    "kubernetes.io/config.mirror": MODELLED,
    "controller.kubernetes.io/pod-deletion-cost": NO_EFFECT,
}

# Names that go on with a value of their own, or that belong to services and access.
NO_EFFECT_PREFIXES = (
    f"provreq.{_KUEUE}",
    f"rbac.{_KUEUE}",
    "endpointslice.karmada.io/",
    "federatedresourcequota.karmada.io/",
    "multiclusterservice.karmada.io/",
    "resourcebinding.karmada.io/depended-by-",
)
