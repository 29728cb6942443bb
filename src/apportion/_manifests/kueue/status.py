"""The status that Kueue writes. Each writer gives back an equal status if there is no news."""

from itertools import groupby
from typing import Any

from apportion._files.schema import Raw
from apportion._manifests.kueue.domains import write_domains
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time
from apportion._model.outcome import WorkloadOutcome
from apportion._model.quantities import format_amount, format_amounts
from apportion._model.queues import QueueUsage
from apportion._model.workloads import Admission, Assignment, Eviction

_LONGEST_MESSAGE = 32_768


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
    obj: Object, outcome: WorkloadOutcome, now: float, *, released: bool = True
) -> Raw:
    """A Workload's whole status. A victim keeps its admission until it has been `released`."""
    status, conditions = obj.decode(Raw, "status"), Conditions(obj, now)
    if eviction := outcome.eviction:
        _evict(conditions, eviction)
        if released:
            _release(status, conditions, str(eviction), eviction.at)
            conditions.set("Requeued", bool(eviction.preemptor), *_why(eviction), eviction.at)
    elif outcome.admission:
        _reserve(obj, status, conditions, outcome)
    else:
        message = str(outcome.reason or "waiting to be considered")
        _release(status, conditions, message, now)
    done = {each.name: each.reclaimable for each in outcome.workload.pod_sets if each.reclaimable}
    if done:
        status["reclaimablePods"] = [{"name": name, "count": done[name]} for name in sorted(done)]
    return status | {"conditions": conditions.written()}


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


def _assignment(assignment: Assignment, version: str) -> Raw:
    written = {
        "name": assignment.pod_set,
        "count": assignment.count,
        "flavors": dict(sorted(assignment.flavors.items())),
        "resourceUsage": format_amounts(assignment.usage),
        "topologyAssignment": assignment.domains and write_domains(assignment.domains, version),
    }
    return {name: value for name, value in written.items() if value or name == "count"}


def _reserve(obj: Object, status: Raw, conditions: Conditions, outcome: WorkloadOutcome) -> None:
    admission, before = outcome.admission, outcome.workload.admission
    assert admission is not None
    at = admission.reserved_at
    is_new = before is None or (outcome.workload.evicting and before.reserved_at != at)
    if is_new:
        status["admission"] = write_admission(admission, obj.version)
        for kind in ("QuotaReserved", "Admitted", "Evicted", "Preempted"):
            conditions.withdraw(kind, "QuotaReserved", "Quota has been reserved again", at)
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


def _evict(conditions: Conditions, eviction: Eviction) -> None:
    conditions.set("Evicted", True, *_why(eviction), eviction.at)
    if eviction.preemptor:
        conditions.set("Preempted", True, eviction.reason, str(eviction), eviction.at)


def _why(eviction: Eviction) -> tuple[str, str]:
    return "Preempted" if eviction.preemptor else eviction.reason, str(eviction)


def _release(status: Raw, conditions: Conditions, message: str, at: float) -> None:
    status.pop("admission", None)
    conditions.set("QuotaReserved", False, "Pending", message, at)
    if "Admitted" in conditions:
        conditions.set("Admitted", False, "NoReservation", "The workload has no reservation", at)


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
