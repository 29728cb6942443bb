"""The status that Kueue writes. Each writer gives back an equal status if there is no news."""

from itertools import groupby
from typing import Any

from apportion._files.schema import Raw
from apportion._manifests.kueue.topology import write_assignment
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time
from apportion._model.outcome import WorkloadOutcome
from apportion._model.quantities import format_amount, format_amounts, scaled
from apportion._model.queues import QueueUsage
from apportion._model.reasons import Reason
from apportion._model.workloads import Admission, Eviction, PodSet, PodSetAssignment

_LONGEST_MESSAGE = 32_768
PODS_NOT_READY = "Not all pods are ready or succeeded"
# Kueue's reasons for QuotaReserved=False, with our causes. Any other cause is WaitingForQuota.
_WAITING_CAUSES = {
    "Deactivated": ("deactivated",),
    "ExceedsMaxQuota": ("exceeds-quota",),
    "Misconfigured": ("namespace-not-selected", "no-local-queue", "not-managed"),
    "NoMatchingFlavor": ("no-matching-flavor", "resource-not-covered"),
    "PendingEvaluation": ("awaiting-turn", "backing-off", "behind-head", "check-failed", "evicted"),
    "Suspended": ("cluster-queue-inactive", "local-queue-stopped"),
    "TopologyPlacementFailed": ("no-single-topology", "no-topology-fit"),
    "WaitingForPreemptedWorkloads": ("awaiting-victims",),
}
_WAITING_REASONS = {cause: name for name, causes in _WAITING_CAUSES.items() for cause in causes}
# Why work is back in its queue, by the reason that it was kept out.
_REQUEUED_REASONS = {
    "AdmissionCheck": "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
    "PodsReadyTimeout": "BackoffFinished",
}
RUN_TIME = "accumulatedPastExecutionTimeSeconds"
_CLEARED_BY = {
    "MaximumExecutionTimeExceeded": ("requeueState", RUN_TIME),
    "RequeuingLimitExceeded": ("requeueState",),
}
_OUT_OF_QUEUE = ("Deactivated", "Misconfigured", "PendingEvaluation", "Suspended")


class Conditions:
    """An object's conditions. One that keeps its truth keeps its time."""

    def __init__(self, obj: Object, now: float) -> None:
        given = obj.get(list[Raw], "status.conditions", list[Raw]())
        self._by_type = {str(each.get("type")): each for each in given}
        self._generation, self._now = obj.meta.generation, now

    def __contains__(self, kind: str) -> bool:
        return kind in self._by_type

    def holds(self, kind: str) -> bool:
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

    def withdraw(self, kind: str, reason: str, message: str, at: float = 0) -> None:
        """Make a condition false, if it was true."""
        if self.holds(kind):
            self.set(kind, False, reason, message, at)

    def written(self) -> list[Raw]:
        return [condition for _, condition in sorted(self._by_type.items())]


def workload_status(
    obj: Object,
    outcome: WorkloadOutcome,
    now: float,
    *,
    released: bool = True,
    awaits_pods: bool = False,
) -> Raw:
    """A Workload's whole status. A victim keeps its admission until it has been `released`.

    With `awaits_pods`, it gets a PodsReady condition, which is false until it is admitted.
    """
    status, conditions = obj.decode(Raw, "status"), Conditions(obj, now)
    requeue_at = outcome.workload.requeue_at
    if requeue_at is not None and (requeue_at <= now or outcome.is_new) and not outcome.eviction:
        end_backoff(status, conditions, outcome.admission.reserved_at if outcome.admission else 0)
    if eviction := outcome.eviction:
        set_evicted(status, conditions, eviction)
        if released:
            set_released(status, conditions, str(eviction), eviction.at, awaits_pods=awaits_pods)
            # Kueue clears what would deactivate it again as soon as it is reactivated.
            for name in _CLEARED_BY.get(eviction.deactivation, ()):
                status.pop(name, None)
    elif outcome.admission:
        _reserve(obj, status, conditions, outcome, awaits_pods=awaits_pods)
    else:
        why = waiting_reason(outcome.reason), str(outcome.reason or "waiting to be considered")
        set_waiting(status, conditions, *why, outcome.workload.pod_sets, awaits_pods=awaits_pods)
    done = {each.name: each.reclaimable for each in outcome.workload.pod_sets if each.reclaimable}
    if done:
        status["reclaimablePods"] = [{"name": name, "count": done[name]} for name in sorted(done)]
    return status | {"conditions": conditions.written()}


def waiting_reason(reason: Reason | None) -> str:
    """Kueue's reason for QuotaReserved=False."""
    if reason is None:
        return "PendingEvaluation"
    if getattr(reason, "condition", "") == "NotFound":  # of a ClusterQueue
        return "Misconfigured"
    if not getattr(reason, "when_empty", True):  # the topology is only full
        return "WaitingForQuota"
    return _WAITING_REASONS.get(str(reason.__struct_config__.tag), "WaitingForQuota")


def set_waiting(
    status: Raw,
    conditions: Conditions,
    reason: str,
    message: str,
    pod_sets: tuple[PodSet, ...],
    *,
    awaits_pods: bool,
) -> None:
    """Say why a Workload has no quota, and how much it asks for if its pod sets are known."""
    if reason == "Deactivated" and not conditions.holds("Evicted"):
        _evict(status, conditions, reason, message, 0)  # even if it never had quota
    _unreserve(status, conditions, reason, message, 0, awaits_pods=awaits_pods)
    if pod_sets:
        status["resourceRequests"] = [_request(each) for each in pod_sets]
    if reason not in _OUT_OF_QUEUE:
        set_requeued(conditions)


def set_evicted(status: Raw, conditions: Conditions, eviction: Eviction) -> None:
    """Mark a Workload as evicted, and count the eviction. It keeps its quota."""
    if not conditions.holds("Evicted"):
        if eviction.deactivation:
            conditions.set("DeactivationTarget", True, eviction.deactivation, "")
        reason = "Preempted" if eviction.preemptor else eviction.reason
        _evict(status, conditions, reason, str(eviction), eviction.at)
    if eviction.requeue_at is not None:
        state = {"count": eviction.requeues} if eviction.requeues else status.get("requeueState")
        status["requeueState"] = (state or {}) | {"requeueAt": format_time(eviction.requeue_at)}
    if eviction.preemptor:
        conditions.set("Preempted", True, eviction.reason, str(eviction), eviction.at)


def set_released(
    status: Raw, conditions: Conditions, message: str, at: float, *, awaits_pods: bool
) -> None:
    """Take the quota from an evicted Workload. Only a preempted one is requeued at once."""
    # Kueue never requeues a reactivated Workload if this reason names a cause.
    why = conditions.reason("Evicted").partition("DueTo")[0]
    reason = "Deactivated" if why == "Deactivated" else "PendingEvaluation"
    _unreserve(status, conditions, reason, message, at, awaits_pods=awaits_pods)
    conditions.set("Requeued", why == "Preempted", why, message, at)


def end_backoff(status: Raw, conditions: Conditions, at: float = 0) -> None:
    """Drop `requeueAt`. The count stays, so that the next back-off is longer."""
    if count := (status.pop("requeueState", None) or {}).get("count"):
        status["requeueState"] = {"count": count}
    set_requeued(conditions, at)


def set_requeued(conditions: Conditions, at: float = 0) -> None:
    """Say that a Workload is back in its queue, if it was kept out."""
    if "Requeued" in conditions and not conditions.holds("Requeued"):
        reason = _REQUEUED_REASONS.get(conditions.reason("Requeued"), "Reactivated")
        conditions.set("Requeued", True, reason, "It is in its queue again", at)


def cluster_queue_status(obj: Object, usage: QueueUsage, now: float) -> Raw:
    status = _queue_status(obj, usage, now, "Can admit new workloads", borrowed=True)
    return _with_share(status, usage)


def local_queue_status(obj: Object, usage: QueueUsage, now: float) -> Raw:
    ready = "Can submit new workloads to localQueue"
    status = _queue_status(obj, usage, now, ready, borrowed=False)
    if obj.version == "v1beta1":
        status["flavorUsage"] = status.pop("flavorsUsage")
    return status


def cohort_status(obj: Object, usage: QueueUsage) -> Raw:
    return _with_share(obj.decode(Raw, "status"), usage)


def write_admission(admission: Admission, version: str) -> Raw:
    assignments = [_assignment(each, version) for each in admission.assignments]
    return {"clusterQueue": admission.cluster_queue, "podSetAssignments": assignments}


def _assignment(assignment: PodSetAssignment, version: str) -> Raw:
    written = {
        "name": assignment.pod_set,
        "count": assignment.count,
        "flavors": dict(sorted(assignment.flavors.items())),
        "resourceUsage": format_amounts(assignment.usage),
        "topologyAssignment": assignment.domains and write_assignment(assignment.domains, version),
    }
    return {name: value for name, value in written.items() if value or name == "count"}


def _reserve(
    obj: Object, status: Raw, conditions: Conditions, outcome: WorkloadOutcome, *, awaits_pods: bool
) -> None:
    admission, before = outcome.admission, outcome.workload.admission
    assert admission is not None
    at = admission.reserved_at
    is_new = before is None or (outcome.workload.evicting and before.reserved_at != at)
    if is_new:
        status["admission"] = write_admission(admission, obj.version)
        status.pop("resourceRequests", None)
        set_requeued(conditions, at)
        for kind in ("QuotaReserved", "Admitted", "Evicted", "Preempted"):
            conditions.withdraw(kind, "QuotaReserved", "Quota has been reserved again", at)
    if is_new or admission.awaited_checks:
        _wait_for_start(conditions, at, awaits_pods=awaits_pods)
    if not conditions.holds("QuotaReserved"):
        message = f"Quota reserved in ClusterQueue {admission.cluster_queue}"
        conditions.set("QuotaReserved", True, "QuotaReserved", message, at)
    if admission.awaited_checks:
        message = f"Waiting for {', '.join(admission.awaited_checks)}"
        conditions.set("Admitted", False, "UnsatisfiedAdmissionChecks", message, at)
        _add_checks(obj, status, admission)
    elif not conditions.holds("Admitted"):
        conditions.set("Admitted", True, "Admitted", "The workload is admitted", at * is_new)


def _add_checks(obj: Object, status: Raw, admission: Admission) -> None:
    given = obj.get(list[Raw], "status.admissionChecks", list[Raw]())
    states = {str(each.get("name")): each for each in given}
    since = format_time(admission.reserved_at)
    for name in admission.awaited_checks:
        new = {"name": name, "state": "Pending", "message": "", "lastTransitionTime": since}
        states.setdefault(name, new)
    status["admissionChecks"] = [state for _, state in sorted(states.items())]


def _evict(status: Raw, conditions: Conditions, reason: str, message: str, at: float) -> None:
    if reason == "Deactivated" and conditions.holds("DeactivationTarget"):
        reason += f"DueTo{conditions.reason('DeactivationTarget')}"
        conditions.remove("DeactivationTarget")
    conditions.set("Evicted", True, reason, message, at)
    _count_eviction(status, conditions)


def _count_eviction(status: Raw, conditions: Conditions) -> None:
    """Add the eviction that the conditions show to `schedulingStats`."""
    reason, _, cause = conditions.reason("Evicted").partition("DueTo")
    if reason == "PodsReadyTimeout":
        is_recovering = conditions.reason("PodsReady") == "WaitForRecovery"
        cause = "WaitForRecovery" if is_recovering else "WaitForStart"
    stats = status.get("schedulingStats")
    counts = {
        (each["reason"], each.get("underlyingCause") or ""): each["count"]
        for each in (stats or {}).get("evictions") or ()
    }
    counts[reason, cause] = counts.get((reason, cause), 0) + 1
    evictions = [
        {"reason": reason, "underlyingCause": cause, "count": count}
        for (reason, cause), count in sorted(counts.items())
    ]
    status["schedulingStats"] = {"evictions": evictions}


def _unreserve(
    status: Raw, conditions: Conditions, reason: str, message: str, at: float, *, awaits_pods: bool
) -> None:
    if conditions.holds("Evicted") and not status.get("schedulingStats"):
        _count_eviction(status, conditions)  # whoever evicted it kept no count
    status.pop("admission", None)
    conditions.set("QuotaReserved", False, reason, message, at)
    conditions.set("Admitted", False, "NoReservation", "The workload has no reservation", at)
    _wait_for_start(conditions, at, awaits_pods=awaits_pods)


def _wait_for_start(conditions: Conditions, at: float, *, awaits_pods: bool) -> None:
    is_kept = awaits_pods or "PodsReady" in conditions
    if is_kept and conditions.reason("PodsReady") != "WaitForStart":
        conditions.set("PodsReady", False, "WaitForStart", PODS_NOT_READY, at)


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
    flavors = []
    for flavor, rows in groupby(usage.rows, key=lambda row: row.flavor):
        resources = []
        for row in rows:
            used = getattr(row, measure)
            written: dict[str, Any] = {"name": row.resource}
            written["total"] = format_amount(row.resource, used)
            if borrowed:
                written["borrowed"] = format_amount(row.resource, usage.borrowed(used, row))
            resources.append(written)
        flavors.append({"name": flavor, "resources": resources})
    return flavors


def _with_share(status: Raw, usage: QueueUsage) -> Raw:
    status.pop("fairSharing", None)
    if usage.weighted_share is not None:
        status["fairSharing"] = {"weightedShare": usage.weighted_share}
    return status
