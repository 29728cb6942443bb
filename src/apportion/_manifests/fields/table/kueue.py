"""The fields of Kueue's kinds. Each has those of v1beta1 and v1beta2 together."""

from apportion._manifests.fields.entries import MODELLED, group, inert, resource, unmodelled
from apportion._manifests.fields.table import features
from apportion._manifests.fields.table.kubernetes import (
    CONDITION,
    POD_TEMPLATE,
    SELECTOR,
    TAINT,
    TOLERATION,
)

_WEIGHT = group("weight")
_RESOURCE_GROUP = group(
    "coveredResources",
    flavors=group("name", resources=group("name nominalQuota borrowingLimit lendingLimit")),
)
_SHARE = inert("weightedShare", admissionFairSharingStatus=inert("consumedResources lastUpdate"))
_USAGE = inert("name", resources=inert("name total borrowed"))
_RESERVATION = group("name", resources=group("name total", "borrowed"))

CLUSTER_QUEUE = resource(
    spec=group(
        "cohortName cohort queueingStrategy stopPolicy admissionChecks",
        resourceGroups=_RESOURCE_GROUP,
        namespaceSelector=SELECTOR,
        fairSharing=_WEIGHT,
        flavorFungibility=group("whenCanBorrow whenCanPreempt preference"),
        preemption=group(
            "withinClusterQueue reclaimWithinCohort",
            borrowWithinCohort=group("policy maxPriorityThreshold"),
        ),
        admissionChecksStrategy=group(admissionChecks=group("name onFlavors")),
        admissionScope=group("admissionMode"),
        concurrentAdmissionPolicy=unmodelled(
            features.CONCURRENT_ADMISSION,
            inert(migration=inert("mode", constraints=inert("lastAcceptableFlavorName"))),
        ),
    ),
    # Kueue decides nothing by a queue's status. The modelled part is compared with the plan.
    status=inert(
        "admittedWorkloads pendingWorkloads",
        reservingWorkloads=MODELLED,
        flavorsReservation=_RESERVATION,
        conditions=CONDITION,
        fairSharing=_SHARE,
        flavorsUsage=_USAGE,
        pendingWorkloadsStatus=inert(
            "lastChangeTime", clusterQueuePendingWorkload=inert("name namespace")
        ),
    ),
)
COHORT = resource(
    spec=group("parentName parent", resourceGroups=_RESOURCE_GROUP, fairSharing=_WEIGHT),
    status=inert(fairSharing=_SHARE),
)
LOCAL_QUEUE = resource(
    spec=group("clusterQueue stopPolicy", fairSharing=_WEIGHT),
    status=inert(
        "admittedWorkloads pendingWorkloads",
        reservingWorkloads=MODELLED,
        flavorsReservation=_RESERVATION,
        conditions=CONDITION,
        fairSharing=inert(
            "weightedShare", admissionFairSharingStatus=group("consumedResources", "lastUpdate")
        ),
        flavorsUsage=_USAGE,
        flavorUsage=_USAGE,
        flavors=inert(
            "name nodeLabels resources",
            nodeTaints=inert("key value effect timeAdded"),
            topology=inert("name levels"),
        ),
    ),
)
FLAVOR = resource(spec=group("nodeLabels topologyName", nodeTaints=TAINT, tolerations=TOLERATION))
TOPOLOGY = resource(spec=group(levels=group("nodeLabel")))
WORKLOAD_PRIORITY_CLASS = resource("description", "value")

# A check's own controller reads its settings. Decisions go by the state that it reports.
ADMISSION_CHECK = resource(
    spec=group("controllerName", "retryDelayMinutes", parameters=group("name", "apiGroup kind")),
    status=inert(conditions=CONDITION),
)
PROVISIONING_REQUEST_CONFIG = resource(
    spec=inert(
        "managedResources parameters podSetMergePolicy provisioningClassName",
        podSetUpdates=inert(nodeSelector=inert("key valueFromProvisioningClassDetail")),
        retryStrategy=inert("backoffBaseSeconds backoffLimitCount backoffMaxSeconds"),
    )
)
_SOURCES = {"clusterProfileRef": inert("name"), "kubeConfig": inert("location locationType")}
MULTIKUEUE_CLUSTER = resource(
    spec=inert("", clusterSource=inert("", **_SOURCES), **_SOURCES),
    status=group(
        conditions=group("type status", "reason message lastTransitionTime observedGeneration")
    ),
)
MULTIKUEUE_CONFIG = resource(spec=group("clusters", "quotaManagement"))

_TOPOLOGY_REQUEST = group(
    """required preferred unconstrained podSetGroupName podSetSliceRequiredTopology
    podSetSliceSize""",
    "podIndexLabel subGroupCount subGroupIndexLabel",
    podsetSliceRequiredTopologyConstraints=group("size topology"),
)
_TOPOLOGY_ASSIGNMENT = group(
    "levels",
    domains=group("values count"),
    slices=group(
        "domainCount",
        podCounts=group("individual universal"),
        valuesPerLevel=group("universal", individual=group("prefix roots suffix")),
    ),
)
_CHECK_STATE = group(
    "name state requeueAfterSeconds lastTransitionTime",
    "message retryCount",
    podSetUpdates=group("name nodeSelector", "annotations labels", tolerations=TOLERATION),
)
WORKLOAD = resource(
    spec=group(
        """queueName active priority priorityClassName priorityClassSource
        maximumExecutionTimeSeconds""",
        priorityClassRef=group("kind name", "group"),
        podSets=group(
            "name count minCount", template=POD_TEMPLATE, topologyRequest=_TOPOLOGY_REQUEST
        ),
        preemptionGates=group("name"),
    ),
    status=group(
        "accumulatedPastExecutionTimeSeconds accumulatedPastExexcutionTimeSeconds",
        conditions=CONDITION,
        admission=group(
            "clusterQueue",
            podSetAssignments=group(
                "name count flavors resourceUsage delayedTopologyRequest",
                topologyAssignment=_TOPOLOGY_ASSIGNMENT,
            ),
        ),
        admissionChecks=_CHECK_STATE,
        reclaimablePods=group("name count"),
        requeueState=group("count requeueAt"),
        resourceRequests=group("name resources"),
        schedulingStats=group(evictions=group("reason underlyingCause count")),
        clusterName=MODELLED,
        nominatedClusterNames=MODELLED,
        preemptionGates=group("name position", "lastTransitionTime"),
        unhealthyNodes=group("name"),
    ),
)
