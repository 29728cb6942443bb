"""The conditions by which a scheduler says that work waits, each with its reasons."""

from apportion._manifests.fields.entries import MODELLED, NO_EFFECT, Fields, rows, unmodelled
from apportion._manifests.fields.table import features

_EVICTIONS: Fields = {
    **rows(
        """AdmissionCheck ClusterQueueStopped Deactivated InactiveWorkload LocalQueueStopped
        NodeFailures PodsReadyTimeout Preempted""",
        MODELLED,
    ),
    "EvictedOnManagerCluster": MODELLED,
    "FlavorMigration": unmodelled(features.CONCURRENT_ADMISSION),
    "WorkloadSliceReplaced": MODELLED,
}

# By type and status. Kueue adds `DueTo` and a cause to some reasons; that part is not looked up.
WORKLOAD: dict[tuple[str, str], Fields] = {
    ("QuotaReserved", "False"): {
        **_EVICTIONS,
        **rows(
            """ExceedsMaxQuota Inadmissible Misconfigured NoMatchingFlavor OnHold Pending
            PendingEvaluation Suspended TopologyPlacementFailed WaitingForPreemptedWorkloads
            WaitingForQuota""",
            MODELLED,
        ),
        "AdmissionGated": MODELLED,
        **rows("Waiting WaitingForPodsReady", unmodelled(features.BLOCKED)),
    },
    ("Admitted", "False"): {
        **rows(
            """NoChecks NoReservation NoReservationNoChecks NoReservationUnsatisfiedChecks
            UnsatisfiedAdmissionChecks UnsatisfiedChecks""",
            NO_EFFECT,
        ),
        "PendingDelayedTopologyRequests": MODELLED,
    },
    ("Evicted", "True"): _EVICTIONS,
    ("Requeued", "False"): {**_EVICTIONS, "Inadmissible": NO_EFFECT, "OnHold": MODELLED},
    ("BlockedOnPreemptionGates", "True"): {"PreemptionGated": MODELLED},
}
BINDING: dict[tuple[str, str], Fields] = {
    ("Scheduled", "False"): {
        **rows("BindingFailedScheduling NoClusterFit QuotaExceeded Unschedulable", MODELLED),
        "SchedulerError": NO_EFFECT,
    }
}
POD: dict[tuple[str, str], Fields] = {
    ("PodScheduled", "False"): {
        **rows("SchedulingGated Unschedulable", MODELLED),
        "SchedulerError": NO_EFFECT,
    }
}
