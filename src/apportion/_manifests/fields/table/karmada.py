"""The fields of Karmada's kinds."""

from apportion._manifests.fields.entries import group, inert, resource, unmodelled
from apportion._manifests.fields.table import features
from apportion._manifests.fields.table.kubernetes import (
    CONDITION,
    EXPRESSION,
    NODE_SELECTOR,
    SELECTOR,
    TOLERATION,
)

_SELECTORS = {"labelSelector": SELECTOR, "fieldSelector": group(matchExpressions=EXPRESSION)}
_AFFINITY = group("clusterNames exclude", "", **_SELECTORS)
_NAMED = "affinityName clusterNames exclude"
_GROUP_BY = inert("groupByLabelKey")
_PLACEMENT = group(
    clusterAffinity=_AFFINITY,
    clusterAffinities=group(
        _NAMED, "", overflowAffinities=group(_NAMED, "", **_SELECTORS), **_SELECTORS
    ),
    clusterTolerations=group("key operator value effect tolerationSeconds"),
    spreadConstraints=group("spreadByField spreadByLabel minGroups maxGroups"),
    replicaScheduling=group(
        "replicaSchedulingType replicaDivisionPreference",
        weightPreference=group(
            "dynamicWeight", staticWeightList=group("weight", targetCluster=_AFFINITY)
        ),
    ),
    workloadAffinity=unmodelled(
        features.WORKLOAD_AFFINITY, inert(affinity=_GROUP_BY, antiAffinity=_GROUP_BY)
    ),
)
_STATE = inert(rules=inert("aliasLabelName jsonPath"))
_FAILOVER = group(
    application=group(
        "gracePeriodSeconds purgeMode",
        decisionConditions=group("tolerationSeconds"),
        statePreservation=_STATE,
    ),
    cluster=group("purgeMode", statePreservation=_STATE),
)
_SUSPENSION = group("scheduling dispatching", dispatchingOnClusters=group("clusterNames"))
_RESOURCES = group("apiVersion kind namespace name", labelSelector=SELECTOR)

POLICY = resource(
    spec=group(
        "priority schedulerName activationPreference conflictResolution dependentOverrides"
        " propagateDeps",
        "association preserveResourcesOnDeletion",
        resourceSelectors=_RESOURCES,
        placement=_PLACEMENT,
        schedulePriority=group("priorityClassName priorityClassSource"),
        suspension=group("dispatching", dispatchingOnClusters=group("clusterNames")),
        failover=_FAILOVER,
        preemption=unmodelled(features.POLICY_PREEMPTION, harmless=("Never",)),
    )
)

_OVERRIDERS = group(
    no_effect="imageOverrider commandOverrider argsOverrider fieldOverrider",
    plaintext=group("path operator value"),
    labelsOverrider=group("operator value"),
    annotationsOverrider=group("operator value"),
)
_RULE = {"targetCluster": _AFFINITY, "overriders": _OVERRIDERS}
OVERRIDE_POLICY = resource(
    spec=group("", "", resourceSelectors=_RESOURCES, overrideRules=group("", "", **_RULE), **_RULE)
)
_NAMED_WORKLOAD = group("apiVersion kind namespace name")
REBALANCER = resource(
    spec=group(no_effect="ttlSecondsAfterFinished", workloads=_NAMED_WORKLOAD),
    status=group(
        no_effect="finishTime observedGeneration",
        observedWorkloads=group("result", "reason", workload=_NAMED_WORKLOAD),
    ),
)

_CLAIM = group("nodeSelector", hardNodeAffinity=NODE_SELECTOR, tolerations=TOLERATION)
_REQUIREMENTS = group("resourceRequest", "namespace priorityClassName", nodeClaim=_CLAIM)
_SHARES = inert("name replicas")
BINDING = resource(
    spec=group(
        "replicas schedulerName rescheduleTriggeredAt conflictResolution propagateDeps",
        "preserveResourcesOnDeletion",
        # Only v1alpha1, which Karmada no longer writes, has the size under `resource`.
        resource=group(
            "apiVersion kind namespace name uid", "resourceVersion replicas resourcePerReplicas"
        ),
        replicaRequirements=_REQUIREMENTS,
        placement=_PLACEMENT,
        clusters=group("name replicas", components=_SHARES),
        gracefulEvictionTasks=group(
            "fromCluster creationTimestamp gracePeriodSeconds producer suppressDeletion",
            "clustersBeforeFailover message preservedLabelState purgeMode reason replicas",
        ),
        requiredBy=inert("name namespace", clusters=inert("name replicas", components=_SHARES)),
        schedulePriority=group("priority"),
        suspension=_SUSPENSION,
        components=group("name replicas", replicaRequirements=_REQUIREMENTS),
        failover=_FAILOVER,
        workloadAffinityGroups=inert("affinityGroup antiAffinityGroup"),  # from workloadAffinity
    ),
    status=group(
        "lastScheduledTime schedulerObservedGeneration schedulerObservingAffinityName",
        conditions=CONDITION,
        aggregatedStatus=group("clusterName health", "applied appliedMessage status"),
    ),
)

CLUSTER = resource(
    spec=group(
        "provider region zone zones syncMode",
        """id apiEndpoint secretRef impersonatorSecretRef insecureSkipTLSVerification
        proxyURL proxyHeader""",
        taints=group("key value effect timeAdded"),
        resourceModels=group("grade", ranges=group("name min", "max")),
    ),
    status=group(
        no_effect="kubernetesVersion remedyActions",
        conditions=group("type status", "reason message lastTransitionTime observedGeneration"),
        nodeSummary=inert("totalNum readyNum"),
        apiEnablements=group("groupVersion", resources=group("kind", "name")),
        resourceSummary=group(
            "allocatable allocating allocated", allocatableModelings=group("grade count")
        ),
    ),
)
_MATCH = group("conditionType operator statusValues")
TAINT_POLICY = resource(
    spec=group(
        targetClusters=_AFFINITY,
        addOnConditions=_MATCH,
        removeOnConditions=_MATCH,
        taints=group("key value effect"),
    )
)
FEDERATED_QUOTA = resource(
    spec=group("overall", staticAssignments=group("clusterName hard")),
    status=group("overallUsed", "overall", aggregatedStatus=group("clusterName used", "hard")),
)
