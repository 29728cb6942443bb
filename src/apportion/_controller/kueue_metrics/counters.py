"""The counters and histograms, which follow from how objects change, whoever changed them."""

import logging
import time
from collections.abc import Iterable

from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._controller.kueue_metrics.families import Series, Values
from apportion._controller.kueue_metrics.queues import cohorts_above, local_labels
from apportion._engine import Admitted, Decision
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.conditions import condition, status_of
from apportion._manifests.join.owners import owner_ref
from apportion._manifests.kueue import names
from apportion._manifests.kueue.status import RUN_TIME
from apportion._manifests.objects import Object
from apportion._manifests.values import latest_time

log = logging.getLogger(__name__)

_GATES = (names.ADMISSION_GATE, names.TOPOLOGY_GATE)


class Counters:
    def __init__(self, sync: EngineSync) -> None:
        self.series = Series()
        self._sync = sync

    def changed(self, old: Object | None, new: Object | None) -> None:
        """A fault here must not keep the change from the engine."""
        try:
            self._changed(old, new)
        except Exception:
            log.exception("cannot count a change in the metrics")

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new is None:
            assert old is not None
            self._removed(old)
        elif new.group_kind == kinds.WORKLOAD:
            if old is None and not status_of(new):
                self._created(new)
            elif old and status_of(old) != status_of(new):
                self._moved(old, new)
        elif old and new.group_kind == kinds.POD and "schedulingGates" in old.raw["spec"]:
            self._ungated(old, new)

    def attempted(
        self, changed: Iterable[WorkRecord], decisions: list[Decision], seconds: float
    ) -> None:
        """Count a round that admitted anything, or that left new or changed work pending."""
        is_queued = self._sync.engine.hub.admitter.is_queued
        keys = (w.key for work in changed if work.spec for w in work.spec.workloads)
        if any(isinstance(each, Admitted) for each in decisions):
            result = ("success",)
        elif any(key in self._sync.engine.hub.units and is_queued(key) for key in keys):
            result = ("inadmissible",)
        else:
            return
        self.series.add("admission_attempts_total", result)
        self.series.add("admission_attempt_duration_seconds", result, seconds)

    def _removed(self, obj: Object) -> None:
        if obj.group_kind == kinds.CLUSTER_QUEUE:
            self.series.drop(cluster_queue=obj.name)
            self.series.drop(preempting_cluster_queue=obj.name)
        elif obj.group_kind == kinds.LOCAL_QUEUE:
            self.series.drop(name=obj.name, namespace=obj.namespace)
        elif obj.group_kind == kinds.COHORT:
            self.series.drop(cohort=obj.name)

    def _created(self, workload: Object) -> None:
        """An edited job may have waited for its edit."""
        ref = owner_ref(workload)
        if (job := self._sync.store.get(ref) if ref else None) and job.meta.generation <= 1:
            latency = _created_at(workload) - _created_at(job)
            self.series.add("workload_creation_latency_seconds", (job.kind,), latency)

    def _ungated(self, old: Object, new: Object) -> None:
        before, after = (
            {gate["name"] for gate in pod.raw["spec"].get("schedulingGates", ())}
            for pod in (old, new)
        )
        name = new.meta.annotations.get(names.WORKLOAD, "")
        workload = self._sync.store.get((*kinds.WORKLOAD, new.namespace, name))
        if workload and (admitted := _true_conditions(workload).get("Admitted")):
            is_group = str(bool(names.value_of(new, names.POD_GROUP))).lower()
            for gate in (before - after).intersection(_GATES):
                labels, seconds = (gate, _queue(workload), is_group), time.time() - _since(admitted)
                self.series.add("pod_scheduling_gate_removal_seconds", labels, seconds)

    def _moved(self, old: Object, new: Object) -> None:
        was, true = _true_conditions(old), _true_conditions(new)
        if (evicted := true.get("Evicted")) and _queue(old) and not _queue(new):
            labels, seconds = (_queue(old), evicted["reason"]), time.time() - _since(evicted)
            self.series.add("workload_eviction_latency_seconds", labels, seconds)
        begun, admitted = true.keys() - was.keys(), true.get("Admitted")
        if "QuotaReserved" in begun:
            self._add(new, "quota_reserved_workloads_total")
            self._add(new, "quota_reserved_wait_time_seconds", _waited(new))
        if "Admitted" in begun:
            self._admitted(new, was.get("QuotaReserved"))
        if "PodsReady" in begun and admitted and true["PodsReady"]["reason"] == "Started":
            self._add(new, "ready_wait_time_seconds", _waited(new))
            seconds = _since(true["PodsReady"]) - _since(admitted)
            self._add(new, "admitted_until_ready_wait_time_seconds", seconds)
        if "Evicted" in begun and _queue(new):
            self._evicted(old, new, true["Evicted"], true.get("PodsReady"))
        if "Preempted" in begun:
            self._preempted(new, true["Preempted"]["reason"])
        if "Finished" in begun:
            self._add(new, "finished_workloads_total")
        if "Finished" in begun and admitted:
            seconds = _since(true["Finished"]) - _since(admitted)
            self._add(new, "execution_time_seconds", status_of(new).get(RUN_TIME, 0) + seconds)

    def _add(self, obj: Object, name: str, value: float = 1, more: Values = ()) -> None:
        local = local_labels(self._sync, obj.namespace, obj.raw["spec"].get("queueName", ""))
        self.series.add_twins(name, _queue(obj), local, (_priority_class(obj), *more), value)

    def _admitted(self, obj: Object, reserved_earlier: Raw | None) -> None:
        self._add(obj, "admitted_workloads_total")
        self._add(obj, "admission_wait_time_seconds", _waited(obj))
        if reserved_earlier or status_of(obj).get("admissionChecks"):
            seconds = time.time() - _since(reserved_earlier) if reserved_earlier else 0
            self._add(obj, "admission_checks_wait_time_seconds", seconds)
        for cohort in cohorts_above(self._sync, _queue(obj)):
            labels = (cohort, _priority_class(obj))
            self.series.add("cohort_subtree_admitted_workloads_total", labels)

    def _evicted(self, old: Object, new: Object, evicted: Raw, ready: Raw | None) -> None:
        queue, (cause, is_first) = _queue(new), _eviction_cause(old, new, evicted)
        self._add(new, "evicted_workloads_total", more=cause)
        if is_first:
            self.series.add("evicted_workloads_once_total", (queue, _priority_class(new), *cause))
        if ready:
            seconds = _since(evicted) - _since(ready)
            self.series.add("pods_ready_to_evicted_time_seconds", (queue, *cause), seconds)

    def _preempted(self, victim: Object, reason: str) -> None:
        """Only our own decision says who preempted it."""
        record = self._sync.workloads.records.get(victim.key)
        if record and record.eviction:
            queue = self._sync.engine.hub.admitter.cluster_queue(record.eviction.preemptor)
            self.series.add("preempted_workloads_total", (queue, reason))


def _eviction_cause(old: Object, new: Object, evicted: Raw) -> tuple[tuple[str, str], bool]:
    """Its reason and underlying cause, and whether it is the Workload's first with those."""
    before, after = (
        {
            (each["reason"], each.get("underlyingCause") or ""): each["count"]
            for each in (status_of(obj).get("schedulingStats") or {}).get("evictions") or ()
        }
        for obj in (old, new)
    )
    reason, _, underlying = evicted["reason"].partition("DueTo")
    counted = (each for each, count in after.items() if count > before.get(each, 0))
    cause = next(counted, (reason, underlying))
    return cause, cause not in before


def _true_conditions(obj: Object) -> dict[str, Raw]:
    conditions = status_of(obj).get("conditions") or ()
    return {each["type"]: each for each in conditions if each["status"] == "True"}


def _queue(workload: Object) -> str:
    return str((status_of(workload).get("admission") or {}).get("clusterQueue", ""))


def _priority_class(workload: Object) -> str:
    spec = workload.raw["spec"]
    return str((spec.get("priorityClassRef") or {}).get("name", spec.get("priorityClassName", "")))


def _waited(workload: Object) -> float:
    """Since it was queued, or queued again."""
    requeued = condition(workload, "Requeued")
    return time.time() - (_since(requeued) if requeued else _created_at(workload))


def _since(found: Raw) -> float:
    return latest_time([found.get("lastTransitionTime", "")])


def _created_at(obj: Object) -> float:
    return latest_time([obj.raw["metadata"].get("creationTimestamp", "")])
