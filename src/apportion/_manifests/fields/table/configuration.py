"""The fields of Kueue's Configuration, and its feature gates."""

from apportion._manifests.fields.entries import (
    NO_EFFECT,
    Entry,
    Feature,
    group,
    resource,
    rows,
    unmodelled,
)
from apportion._manifests.fields.table import features
from apportion._manifests.fields.table.kubernetes import SELECTOR


def _gates(feature: Feature, *, on: str = "", off: str = "") -> dict[str, Entry]:
    """Gates of which only the default, on or off, is modelled."""
    usually_on, usually_off = (unmodelled(feature, harmless=(each,)) for each in (True, False))
    return rows(on, usually_on) | rows(off, usually_off)


# Those that Kueue has since removed are here too, with the default that they last had.
GATES = group(
    """AdmissionGatedBy DisableWaitForPodsReady FinishOrphanedWorkloads LWSImmutableGroupSize
    WorkloadPriorityClassDefaulting AdmissionFairSharing PriorityBoost QuotaCheckStrategy
    ConcurrentAdmission ElasticJobsViaWorkloadSlices MultiKueueOrchestratedPreemption
    MultiKueueIncrementalDispatcherConfig MultiKueueIncrementalDispatcherRespectConfigOrder""",
    "",
    **_gates(
        features.GATE,
        on="""ConfigurableResourceTransformations FlavorFungibility
        FlavorFungibilityPreserveScanProgress HierarchicalCohorts LendingLimit LocalQueueDefaulting
        ManagedJobsNamespaceSelector ManagedJobsNamespaceSelectorAlwaysRespected PartialAdmission
        ReclaimablePods WorkloadIdentifierAnnotations""",
        off="FlavorFungibilityImplicitPreferenceDefault KeepQuotaForProvReqRetry",
    ),
    **_gates(
        features.PREEMPTION_GATE,
        on="""FairSharingPreemptWithinNominal FairSharingPrioritizeNonBorrowing MultiplePreemptions
        PrioritySortingWithinCohort RecomputeAssignmentUponPreemptionTargetsOverlap""",
        off="PrioritizePreemptorWorkloads SchedulerTimestampPreemptionBuffer",
    ),
    **_gates(
        features.TOPOLOGY_GATE,
        on="""TASHandleOverlappingFlavors TASProfileMixed TASMultiLayerTopology
        SkipReassignmentForPodOwnedWorkloads TASFailedNodeReplacement
        TASFailedNodeReplacementFailFast TASReplaceNodeOnNodeTaints TASReplaceNodeOnPodTermination
        TASRecomputeAssignmentWithinSchedulingCycle TopologyAwareScheduling""",
        off="""SchedulerLibraryIntegration TASBalancedPlacement TASProfileLeastFreeCapacity
        TASProfileMostFreeCapacity TASRespectNodeAffinityPreferred
        ElasticJobsViaWorkloadSlicesWithTAS TASReplaceNodeDueToNotReadyOverFixedTime""",
    ),
    # These only switch on a field, label or kind that has its own row.
    **rows(
        """DRAExtendedResources
        DynamicResourceAllocation MultiKueueRedoAdmissionOnEvictionInWorker
        MultiKueueWaitForWorkloadAdmitted
        KueueDRAIntegration
        KueueDRAIntegrationConsumableCapacity KueueDRAIntegrationExtendedResource
        KueueDRAIntegrationPartitionableDevices KueueDRARejectWorkloadsWhenDRADisabled MultiKueue
        MultiKueueAdaptersForCustomJobs MultiKueueAllowInsecureKubeconfigs
        MultiKueueBatchJobWithManagedBy MultiKueueClusterProfile
        MultiKueueKubeConfigPathValidation MultiKueueManagerQuotaAutomation
        MultiKueueRemoteSpecSync ProvisioningACC SparkApplicationIntegration""",
        NO_EFFECT,
    ),
    # Reporting, validation, clean-up and speed.
    **rows(
        """AdmissionCheckValidationRules AssignQueueLabelsForPods
        CleanupProvisioningRequestsOnEviction CustomMetricLabels
        DeferRayServiceFinalizationForRedisCleanup ExposeFlavorsInLocalQueue FailureRecoveryPolicy
        FastQuotaReleaseInPodIntegration LocalQueueMetrics
        MetricForWorkloadCreationLatency MetricsForCohorts ObjectRetentionPolicies
        PodIntegrationValidateGroupOwner QueueVisibility RejectUpdatesToCQWithInvalidOnFlavors
        RemoveFinalizersWithStrictPatch SchedulingEquivalenceHashing ShortWorkloadNames
        SkipAncestorCheckForDeletedWorkloads TASAssignmentsEncodingByHostnamePrefix
        TASCacheNodeMatchResults TASCacheTopologyTree TASCachingRemainingResources
        TASValidateWorkloadSliceSize TLSOptions UnadmittedWorkloadsExplicitStatus
        UnadmittedWorkloadsObservability ValidateRayAndSparkJobUpdates VectorizedResourceRequests
        VisibilityOnDemand WorkloadRequestUseMergePatch WorkloadResourceRequestsSummary
        WorkloadValidateResourcesAreNonNegative WorkloadValidationForPodSetMetadata
        PropagateBatchJobLabelsToWorkload SanitizePodSets SchedulerLongRequeueInterval
        SkipFinalizersForPodsSuspendedByParent""",
        NO_EFFECT,
    ),
)

CONFIGURATION = resource(
    """clientConnection controller health internalCertManagement leaderElection metrics
    pprofBindAddress queueVisibility tls visibilityServer webhook""",
    "namespace manageJobsWithoutQueueName",
    objectRetentionPolicies=group(workloads=group("afterFinished afterDeactivatedByKueue")),
    managedJobsNamespaceSelector=SELECTOR,
    featureGates=GATES,
    multiKueue=group(
        "dispatcherName workerLostTimeout",
        "clusterProfile externalFrameworks gcInterval origin",
        incrementalDispatcherConfig=group("stepSize"),
    ),
    fairSharing=group("enable preemptionStrategies"),
    admissionFairSharing=group("usageHalfLifeTime usageSamplingInterval resourceWeights"),
    integrations=group(
        "frameworks externalFrameworks labelKeysToCopy",
        podOptions=unmodelled(features.POD_OPTIONS),
    ),
    resources=group(
        "excludeResourcePrefixes quotaCheckStrategy",
        transformations=group("input strategy multiplyBy outputs"),
        deviceClassMappings=group(
            "name deviceClassNames",
            sources=group(
                counter=group("name driver", deviceSelector=group(cel=group("expression"))),
                capacity=unmodelled(features.DEVICE_CAPACITY),
            ),
        ),
    ),
    waitForPodsReady=group(
        "enable timeout recoveryTimeout",
        requeuingStrategy=group("timestamp backoffLimitCount backoffBaseSeconds backoffMaxSeconds"),
        blockAdmission=unmodelled(features.BLOCK_ADMISSION),
    ),
)
