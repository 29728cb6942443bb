"""A live Workload's status after each of its transitions. Most functions return a whole status."""

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests.conditions import condition, is_condition_true, status_of
from apportion._manifests.kueue import names
from apportion._manifests.kueue.status import (
    PODS_NOT_READY,
    RUN_TIME,
    Conditions,
    end_backoff,
    set_released,
    set_waiting,
    workload_status,
)
from apportion._manifests.objects import KUEUE, Object
from apportion._manifests.values import format_time, latest_time
from apportion._model.events import HUB
from apportion._model.outcome import WorkloadOutcome
from apportion._model.queues import PodsReady
from apportion._model.workloads import Admission, Eviction, PodSet, Workload

IN_USE = f"{KUEUE}/resource-in-use"
_READINESS = {
    "WaitForStart": (False, PODS_NOT_READY),
    "Started": (True, "All pods are ready or succeeded"),
    "WaitForRecovery": (False, "Some pods are no longer ready"),
    "Recovered": (True, "All pods are ready or succeeded again"),
}


def is_finished(obj: Object) -> bool:
    return is_condition_true(obj, "Finished")


def has_finalizer(obj: Object, finalizer: str = IN_USE) -> bool:
    return finalizer in obj.raw["metadata"].get("finalizers", ())


def has_lost_its_job(obj: Object) -> bool:
    """Whether its Job was deleted in a way that leaves dependents behind."""
    meta = obj.meta
    return not meta.owner_references and names.JOB_UID in meta.labels and has_finalizer(obj)


def admitted(
    obj: Object, workload: Workload, admission: Admission, now: float, *, awaits_pods: bool
) -> Raw:
    outcome = WorkloadOutcome(workload, HUB, "", admission=admission)
    return workload_status(obj, outcome, now, awaits_pods=awaits_pods)


def waiting(
    obj: Object,
    reason: str,
    message: str,
    pod_sets: tuple[PodSet, ...],
    now: float,
    *,
    awaits_pods: bool,
) -> Raw:
    status, conditions = dict(status_of(obj)), Conditions(obj, now)
    set_waiting(status, conditions, reason, message, pod_sets, awaits_pods=awaits_pods)
    return status | {"conditions": conditions.written()}


def evicted(obj: Object, workload: Workload, eviction: Eviction, now: float) -> Raw:
    """It keeps its quota. Its admission checks must pass again for the next reservation."""
    outcome = WorkloadOutcome(workload, HUB, "", eviction=eviction)
    status = workload_status(obj, outcome, now, released=False)
    return _with_checks_reset(status, ("Ready", "Retry"), now)


def released(obj: Object, now: float, *, awaits_pods: bool) -> Raw:
    """An evicted Workload whose Job has stopped."""
    status, conditions = dict(status_of(obj)), Conditions(obj, now)
    message = condition(obj, "Evicted")["message"]
    set_released(status, conditions, message, now, awaits_pods=awaits_pods)
    if is_condition_true(obj, "Admitted"):
        status[RUN_TIME] = status.get(RUN_TIME, 0) + max(int(now - _since(obj, "Admitted")), 0)
    return status | {"conditions": conditions.written()}


def backed_off(obj: Object, now: float) -> Raw:
    """After the engine's `Requeued`."""
    status, conditions = dict(status_of(obj)), Conditions(obj, now)
    end_backoff(status, conditions)
    return status | {"conditions": conditions.written()}


def to_be_deactivated(obj: Object, cause: str, message: str, now: float) -> Raw:
    """The condition keeps the cause until the eviction that names it."""
    return _with(obj, now, "DeactivationTarget", True, cause, message)


def deactivated_status(obj: Object, now: float) -> Raw:
    """A deactivated Workload, cleared of all that would deactivate it again when it is revived."""
    status = {name: value for name, value in status_of(obj).items() if name != "requeueState"}
    if status.get(RUN_TIME, 0) >= obj.raw["spec"].get("maximumExecutionTimeSeconds", 2**31):
        del status[RUN_TIME]
    conditions = Conditions(obj, now)
    conditions.remove("DeactivationTarget")
    status["conditions"] = conditions.written()
    return _with_checks_reset(status, ("Retry", "Rejected"), now)


def finished(obj: Object, reason: str, message: str, now: float) -> Raw:
    return _with(obj, now, "Finished", True, reason, message)


def readiness_reason(
    obj: Object, rules: PodsReady, *, is_ready: bool, has_run: bool, unwatched_until: float
) -> str:
    """The reason that the PodsReady condition of a Job's Workload should have."""
    if not is_condition_true(obj, "Admitted"):
        return "WaitForStart"
    before = condition(obj, "PodsReady").get("reason")
    if is_ready:
        return "Recovered" if before in ("WaitForRecovery", "Recovered") else "Started"
    if before == "WaitForRecovery" or is_condition_true(obj, "PodsReady"):
        return "WaitForRecovery"
    # If its time to start ran out while nobody kept the condition, it may well have been ready
    # since. WaitForStart would have it evicted at once, by us or by Kueue.
    was_unwatched = _since(obj, "Admitted") + rules.timeout <= unwatched_until
    return "WaitForRecovery" if was_unwatched and (has_run or not before) else "WaitForStart"


def readiness(obj: Object, reason: str, now: float) -> Raw:
    """The PodsReady condition alone. Its time is that of its reason, since a timer runs from it."""
    truth, message = _READINESS[reason]
    conditions = Conditions(replace(obj, raw={}), now)
    conditions.set("PodsReady", truth, reason, message)
    return conditions.written()[0]


def with_current_generation(obj: Object) -> Raw:
    """After an edit of its spec that leaves all of its conditions true."""
    observed = {"observedGeneration": obj.meta.generation}
    return status_of(obj) | {"conditions": [c | observed for c in status_of(obj)["conditions"]]}


def _since(obj: Object, kind: str) -> float:
    return latest_time([condition(obj, kind).get("lastTransitionTime", "")])


def _with(obj: Object, now: float, kind: str, truth: bool, reason: str, message: str) -> Raw:
    conditions = Conditions(obj, now)
    conditions.set(kind, truth, reason, message)
    return status_of(obj) | {"conditions": conditions.written()}


def _with_checks_reset(status: Raw, states: tuple[str, ...], now: float) -> Raw:
    def reset(check: Raw) -> Raw:
        message = f"Reset to Pending. Previously: {check['state']}"
        since = format_time(now)
        new = {"name": check["name"], "state": "Pending", "message": message}
        return new | {"lastTransitionTime": since} if check["state"] in states else check

    checks = status.get("admissionChecks")
    return status | {"admissionChecks": [reset(each) for each in checks]} if checks else status
