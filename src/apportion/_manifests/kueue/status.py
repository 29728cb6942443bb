"""The status that Kueue writes. Each function returns an equal status if nothing has changed."""

from fractions import Fraction

from apportion._files.schema import Raw
from apportion._manifests.kueue.names import GATED_BY
from apportion._manifests.kueue.topology import write_assignment
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time
from apportion._model.outcome import WorkloadOutcome
from apportion._model.quantities import format_amount, format_amounts, scaled
from apportion._model.queues import Consumption, QueueUsage
from apportion._model.reasons import Reason
from apportion._model.workloads import Admission, Eviction, PodSet, PodSetAssignment, Workload

_LONGEST_MESSAGE = 32_768
_READINESS = {
    "WaitForStart": (False, "Not all pods are ready or succeeded"),
    "Started": (True, "All pods are ready or succeeded"),
    "WaitForRecovery": (False, "Some pods are no longer ready"),
    "Recovered": (True, "All pods are ready or succeeded again"),
}
# Kueue's reasons for QuotaReserved=False, with our causes. Any other cause is WaitingForQuota.
_WAITING_CAUSES = {
    "AdmissionGated": ("admission-gated", "preemption-gated"),
    "Deactivated": ("deactivated",),
    "ExceedsMaxQuota": ("exceeds-quota",),
    "Misconfigured": (
        "devices-not-counted",
        "invalid-resources",
        "namespace-not-selected",
        "no-local-queue",
        "not-managed",
    ),
    "NoMatchingFlavor": ("no-matching-flavor", "resource-not-covered"),
    "OnHold": ("on-hold",),
    "PendingEvaluation": (
        "awaiting-replacement-pods",
        "backing-off",
        "behind-head",
        "check-failed",
        "evicted",
    ),
    "Suspended": ("cluster-queue-inactive", "local-queue-stopped"),
    "TopologyPlacementFailed": ("impossible-topology", "no-single-topology", "no-topology-fit"),
    "WaitingForPodsReady": ("awaiting-pods-ready",),
    "WaitingForPreemptedWorkloads": ("awaiting-victims",),
}
_WAITING_REASONS = {cause: name for name, causes in _WAITING_CAUSES.items() for cause in causes}
# The reason for Requeued=True, by the reason that the condition had while it was false.
_REQUEUED_REASONS = {
    "AdmissionCheck": "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
    "PodsReadyTimeout": "BackoffFinished",
}
_GATED = "BlockedOnPreemptionGates"
RUN_TIME = "accumulatedPastExecutionTimeSeconds"
_CLEARED_BY_DEACTIVATION = {
    "MaximumExecutionTimeExceeded": ("requeueState", RUN_TIME),
    "RequeuingLimitExceeded": ("requeueState",),
}
_OUT_OF_QUEUE = (
    "AdmissionGated",
    "Deactivated",
    "Misconfigured",
    "OnHold",
    "PendingEvaluation",
    "Suspended",
)


class Conditions:
    """An object's conditions. A `lastTransitionTime` changes only with its condition's status."""

    def __init__(self, obj: Object, now: float) -> None:
        given = obj.get(list[Raw], "status.conditions", list[Raw]())
        self._by_type = {str(each.get("type")): each for each in given}
        self._generation, self._now = obj.meta.generation, now

    def is_true(self, kind: str) -> bool:
        return self._by_type.get(kind, {}).get("status") == "True"

    def reason(self, kind: str) -> str:
        return str(self._by_type.get(kind, {}).get("reason", ""))

    def remove(self, kind: str) -> None:
        self._by_type.pop(kind, None)

    def set(self, kind: str, truth: bool, reason: str, message: str, at: float = 0) -> None:
        old, status = self._by_type.get(kind, {}), str(truth)
        since = old.get("status") == status and old.get("lastTransitionTime")
        self._by_type[kind] = {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "lastTransitionTime": since or format_time(at or self._now),
            **({"observedGeneration": self._generation} if self._generation else {}),
        }

    def written(self) -> list[Raw]:
        return [condition for _, condition in sorted(self._by_type.items())]


class WorkloadStatus(Conditions):
    """A Workload's conditions and a copy of its other status fields. An `at` of 0 means now.

    With `awaits_pods`, it gets a PodsReady condition, which is false until it is admitted.
    """

    def __init__(self, obj: Object, now: float, awaits_pods: bool = False) -> None:
        super().__init__(obj, now)
        self.fields = obj.decode(Raw, "status")
        self._obj, self._awaits_pods = obj, awaits_pods

    def whole(self) -> Raw:
        return self.fields | {"conditions": self.written()}

    def set_waiting(self, reason: str, message: str, pod_sets: tuple[PodSet, ...]) -> None:
        """Say why it has no quota, and how much it asks for if its pod sets are known."""
        if reason == "Deactivated" and not self.is_true("Evicted"):
            self._evict(reason, message, 0)  # even if it never had quota
        self._unreserve(reason, message, 0)
        if reason == "AdmissionGated" and not self._obj.meta.annotations.get(GATED_BY):
            self.set(_GATED, True, "PreemptionGated", message)
        if pod_sets:
            self.fields["resourceRequests"] = [_request(each) for each in pod_sets]
        if reason not in _OUT_OF_QUEUE:
            self._set_requeued(0)

    def set_reserved(self, workload: Workload, admission: Admission) -> None:
        at, queue, before = admission.reserved_at, admission.cluster_queue, workload.admission
        is_new = before is None or (workload.evicting and before.reserved_at != at)
        if is_new or (before and before.domains != admission.domains):
            assignments = [_assignment(each, self._obj.version) for each in admission.assignments]
            self.fields["admission"] = {"clusterQueue": queue, "podSetAssignments": assignments}
            self.fields.pop("unhealthyNodes", None)
        elif workload.is_of_one_pod:
            self.fields.pop("unhealthyNodes", None)
        if is_new:
            if self.is_true(_GATED):
                self.set(_GATED, False, "QuotaReserved", "It no longer needs to preempt", at)
            self.fields.pop("resourceRequests", None)
            self._set_requeued(at)
            for kind in filter(self.is_true, ("QuotaReserved", "Admitted", "Evicted", "Preempted")):
                self.set(kind, False, "QuotaReserved", "Quota has been reserved again", at)
        if is_new or admission.is_reserved_only:
            self._wait_for_start(at)
        if not self.is_true("QuotaReserved"):
            message = f"Quota reserved in ClusterQueue {queue}"
            self.set("QuotaReserved", True, "QuotaReserved", message, at)
        if admission.awaited_checks:
            message = f"Waiting for {', '.join(admission.awaited_checks)}"
            self.set("Admitted", False, "UnsatisfiedAdmissionChecks", message, at)
            self._add_checks(admission.awaited_checks, format_time(at))
        elif admission.awaits_topology:
            message = "Waiting for its topology assignment"
            self.set("Admitted", False, "PendingDelayedTopologyRequests", message, at)
        elif not self.is_true("Admitted"):
            self.set("Admitted", True, "Admitted", "The workload is admitted", at * is_new)

    def set_evicted(self, eviction: Eviction) -> None:
        """Mark it as evicted, and count the eviction. It keeps its quota."""
        if not self.is_true("Evicted"):
            if eviction.deactivation:
                self.set("DeactivationTarget", True, eviction.deactivation, "")
            reason = "Preempted" if eviction.preemptor else eviction.reason
            self._evict(reason, str(eviction), eviction.at)
        self.fields.pop("unhealthyNodes", None)
        if eviction.requeue_at is not None:
            old = self.fields.get("requeueState") or {}
            state = {"count": eviction.requeues} if eviction.requeues else old
            self.fields["requeueState"] = state | {"requeueAt": format_time(eviction.requeue_at)}
        if eviction.preemptor:
            self.set("Preempted", True, eviction.reason, str(eviction), eviction.at)

    def set_released(self, message: str, at: float) -> None:
        """Take its quota after an eviction. It is requeued at once if it did nothing wrong."""
        # Kueue never requeues a reactivated Workload if this reason names a cause.
        why = self.reason("Evicted").partition("DueTo")[0]
        self._unreserve(why if why == "Deactivated" else "PendingEvaluation", message, at)
        self.set("Requeued", why in ("Preempted", "NodeFailures"), why, message, at)

    def set_pods_ready(self, reason: str, at: float = 0) -> None:
        truth, message = _READINESS[reason]
        self.set("PodsReady", truth, reason, message, at)

    def end_backoff(self, at: float = 0) -> None:
        """Drop `requeueAt`. The count stays, so that the next back-off is longer."""
        if count := (self.fields.pop("requeueState", None) or {}).get("count"):
            self.fields["requeueState"] = {"count": count}
        self._set_requeued(at)

    def _set_requeued(self, at: float) -> None:
        if "Requeued" in self._by_type and not self.is_true("Requeued"):
            reason = _REQUEUED_REASONS.get(self.reason("Requeued"), "Reactivated")
            self.set("Requeued", True, reason, "It is in its queue again", at)

    def _add_checks(self, names: tuple[str, ...], since: str) -> None:
        given = self._obj.get(list[Raw], "status.admissionChecks", list[Raw]())
        new = {"state": "Pending", "message": "", "lastTransitionTime": since}
        states = {name: {"name": name} | new for name in names}
        states |= {str(each.get("name")): each for each in given}
        self.fields["admissionChecks"] = [state for _, state in sorted(states.items())]

    def _evict(self, reason: str, message: str, at: float) -> None:
        if reason == "Deactivated" and self.is_true("DeactivationTarget"):
            reason += f"DueTo{self.reason('DeactivationTarget')}"
            self.remove("DeactivationTarget")
        self.set("Evicted", True, reason, message, at)
        self._count_eviction()

    def _count_eviction(self) -> None:
        """Add the eviction that the conditions show to `schedulingStats`."""
        reason, _, cause = self.reason("Evicted").partition("DueTo")
        if reason == "PodsReadyTimeout":
            is_recovering = self.reason("PodsReady") == "WaitForRecovery"
            cause = "WaitForRecovery" if is_recovering else "WaitForStart"
        given = (self.fields.get("schedulingStats") or {}).get("evictions") or ()
        counts = {(e["reason"], e.get("underlyingCause") or ""): e["count"] for e in given}
        counts[reason, cause] = counts.get((reason, cause), 0) + 1
        evictions = [
            {"reason": reason, "underlyingCause": cause, "count": count}
            for (reason, cause), count in sorted(counts.items())
        ]
        self.fields["schedulingStats"] = {"evictions": evictions}

    def _unreserve(self, reason: str, message: str, at: float) -> None:
        if self.is_true("Evicted") and not self.fields.get("schedulingStats"):
            self._count_eviction()  # whoever evicted it kept no count
        self.fields.pop("admission", None)
        self.set("QuotaReserved", False, reason, message, at)
        self.set("Admitted", False, "NoReservation", "The workload has no reservation", at)
        self._wait_for_start(at)

    def _wait_for_start(self, at: float) -> None:
        is_tracked = self._awaits_pods or "PodsReady" in self._by_type
        if is_tracked and self.reason("PodsReady") != "WaitForStart":
            self.set_pods_ready("WaitForStart", at)


def workload_status(
    obj: Object, outcome: WorkloadOutcome, now: float, *, released: bool = True, awaits_pods: bool
) -> Raw:
    """A Workload's whole status. A victim keeps its admission until it has been `released`."""
    status, workload = WorkloadStatus(obj, now, awaits_pods), outcome.workload
    requeue_at = workload.requeue_at
    if requeue_at is not None and (requeue_at <= now or outcome.is_new) and not outcome.eviction:
        status.end_backoff(outcome.admission.reserved_at if outcome.admission else 0)
    if eviction := outcome.eviction:
        status.set_evicted(eviction)
        if released:
            status.set_released(str(eviction), eviction.at)
            # Kueue clears what would deactivate it again as soon as it is reactivated.
            for name in _CLEARED_BY_DEACTIVATION.get(eviction.deactivation, ()):
                status.fields.pop(name, None)
    elif outcome.admission:
        status.set_reserved(workload, outcome.admission)
    else:
        message = str(outcome.reason or "waiting to be considered")
        status.set_waiting(waiting_reason(outcome.reason), message, workload.pod_sets)
    if done := sorted((s.name, s.reclaimable) for s in workload.pod_sets if s.reclaimable):
        status.fields["reclaimablePods"] = [{"name": name, "count": count} for name, count in done]
    return status.whole()


def waiting_reason(reason: Reason | None) -> str:
    """Kueue's reason for QuotaReserved=False."""
    if reason is None:
        return "PendingEvaluation"
    if getattr(reason, "condition", "") == "NotFound":  # of a ClusterQueue
        return "Misconfigured"
    if not getattr(reason, "when_empty", True):  # the topology is only full
        return "WaitingForQuota"
    return _WAITING_REASONS.get(str(reason.__struct_config__.tag), "WaitingForQuota")


def cluster_queue_status(obj: Object, usage: QueueUsage, now: float) -> Raw:
    status = _queue_status(obj, usage, now, "Can admit new workloads", borrowed=True)
    return _with_share(status, usage)


def local_queue_status(obj: Object, usage: QueueUsage, now: float) -> Raw:
    ready = "Can submit new workloads to localQueue"
    status = _queue_status(obj, usage, now, ready, borrowed=False)
    if obj.version == "v1beta1":
        status["flavorUsage"] = status.pop("flavorsUsage")
    if (consumption := usage.consumption) and (consumption.amounts or consumption.updated):
        status["fairSharing"] = _consumption(consumption, now)
    return status


def cohort_status(obj: Object, usage: QueueUsage) -> Raw:
    return _with_share(obj.decode(Raw, "status"), usage)


def _assignment(assignment: PodSetAssignment, version: str) -> Raw:
    written = {
        "name": assignment.pod_set,
        "count": assignment.count,
        "flavors": dict(sorted(assignment.flavors.items())),
        "resourceUsage": format_amounts(assignment.usage),
        "topologyAssignment": assignment.domains and write_assignment(assignment.domains, version),
    }
    if assignment.is_delayed:
        written["delayedTopologyRequest"] = "Ready" if assignment.domains else "Pending"
    return {name: value for name, value in written.items() if value or name == "count"}


def _consumption(consumption: Consumption, now: float) -> Raw:
    amounts = {name: _decimal(amount) for name, amount in consumption.amounts.items()}
    written = {"consumedResources": amounts, "lastUpdate": format_time(consumption.updated or now)}
    return {"weightedShare": 0, "admissionFairSharingStatus": written}


def _decimal(amount: float) -> str:
    """A quantity in the canonical form of a decimal one."""
    number, units = (
        round(Fraction(amount) * 10**9),
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"],
    )
    while number and number % 1000 == 0 and len(units) > 1:
        number, units = number // 1000, units[1:]
    return f"{number}{units[0]}" if number else "0"


def _request(pod_set: PodSet) -> Raw:
    resources = format_amounts(scaled(pod_set.charge, pod_set.count - pod_set.reclaimable))
    return {"name": pod_set.name} | ({"resources": resources} if resources else {})


def _queue_status(obj: Object, usage: QueueUsage, now: float, ready: str, *, borrowed: bool) -> Raw:
    conditions = Conditions(obj, now)
    conditions.set("Active", usage.inactive is None, *(usage.inactive or ("Ready", ready)))
    return obj.decode(Raw, "status") | {
        "conditions": conditions.written(),
        "flavorsReservation": _by_flavor(usage, "reserved", borrowed=borrowed),
        "flavorsUsage": _by_flavor(usage, "admitted", borrowed=borrowed),
        "pendingWorkloads": usage.pending,
        "reservingWorkloads": usage.reserving,
        "admittedWorkloads": usage.admitted,
    }


def _by_flavor(usage: QueueUsage, measure: str, *, borrowed: bool) -> list[Raw]:
    flavors: dict[str, list[Raw]] = {}
    for row in usage.rows:
        used = getattr(row, measure)
        written = {"name": row.resource, "total": format_amount(row.resource, used)}
        if borrowed:
            written["borrowed"] = format_amount(row.resource, usage.borrowed(used, row))
        flavors.setdefault(row.flavor, []).append(written)
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


def _with_share(status: Raw, usage: QueueUsage) -> Raw:
    status.pop("fairSharing", None)
    if usage.weighted_share is not None:
        status["fairSharing"] = {"weightedShare": usage.weighted_share}
    return status
