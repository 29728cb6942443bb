"""What Karmada's scheduler writes to a binding."""

import json

from apportion._files.schema import Raw, without_nulls
from apportion._manifests import kinds
from apportion._manifests.karmada import bindings
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT, BindingSpec
from apportion._manifests.karmada.placements import read_placement
from apportion._manifests.karmada.policies import Policies
from apportion._manifests.karmada.propagation import new_binding, with_evictions
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.reasons import Reason

_SUCCESS = "Binding has been scheduled successfully."  # tools match on Karmada's wording
# Karmada's reason for each cause in the place stage. For the rest it is Unschedulable.
_REASONS = {
    "no-clusters": "NoClusterFit",
    "no-cluster-fits": "NoClusterFit",
    "components-short-of-room": "SchedulerError",
    "federated-quota-exceeded": "QuotaExceeded",
    "no-groups-allowed": "SchedulerError",
    "regions-too-small": "SchedulerError",
    "spread-short-of-room": "SchedulerError",
    "too-few-groups": "SchedulerError",
    "unsupported-spread": "SchedulerError",
}


def write_binding(
    obj: Object,
    binding: Binding,
    result: ScheduleResult | Reason,
    now: float,
    policies: Policies | None = None,
) -> Raw:
    """The whole binding object after a decision. It equals `obj.raw` if nothing has changed.

    If the binding has no object yet, `obj` is its job, which one of `policies` selects.
    """
    if obj.group_kind not in kinds.BINDINGS:
        policy = policies.policy_for(obj) if policies else None
        assert policy is not None
        obj = new_binding(obj, binding, policy)
    if binding.skip_reason in ("suspended", "other-scheduler"):
        return obj.raw
    if evictions := [task for task in binding.eviction_tasks if task.cause]:
        obj = with_evictions(obj, evictions)
    if isinstance(result, Reason):
        return _unscheduled(obj, result, now)
    if binding.skip_reason and result.clusters == binding.previous:
        return _with_status(obj.raw, _observed(obj))
    status = _observed(obj) | _scheduled(obj, "True", "Success", _SUCCESS, now)
    if result.affinity:
        status["schedulerObservingAffinityName"] = result.affinity
    raw = _with_status(_with_clusters(obj, result.clusters, _shares(binding)), status)
    if raw == obj.raw and not binding.fresh:
        return obj.raw
    # A trigger from a clock ahead of ours would otherwise ask for rescheduling for ever.
    time = max(now, bindings.triggered_at(obj, obj.decode(BindingSpec, "spec")))
    return _with_status(raw, {"lastScheduledTime": format_time(time)})


def _unscheduled(obj: Object, why: Reason, now: float) -> Raw:
    """Work keeps its clusters if capacity is short, but loses them if the filters pass none."""
    reason = _REASONS.get(why.to_dict()["reason"], "Unschedulable")
    raw = _with_clusters(obj, {}) if reason == "NoClusterFit" else obj.raw
    return _with_status(raw, _scheduled(obj, "False", reason, str(why), now))


def _shares(binding: Binding) -> list[Raw] | None:
    """The replicas of each component, which Karmada records for the one cluster of several."""
    if not binding.is_one_set or len(binding.components) < 2:
        return None
    return [{"name": each.name, "replicas": each.replicas} for each in binding.components]


def _with_clusters(obj: Object, clusters: dict[str, int], shares: list[Raw] | None = None) -> Raw:
    old = obj.decode(BindingSpec, "spec")
    spec, metadata = dict(obj.raw["spec"]), obj.at("metadata") or {}
    if clusters != {target.name: target.replicas for target in old.clusters} or (
        shares and any(target.components != shares for target in old.clusters)
    ):
        rest = {"components": shares} if shares else {}
        spec["clusters"] = [
            {"name": name, "replicas": replicas} if replicas else {"name": name, **rest}
            for name, replicas in clusters.items()
        ]
        if not clusters:
            del spec["clusters"]
    applied = bindings.applied_placement(obj.meta.annotations.get(APPLIED_PLACEMENT, ""))
    if applied != read_placement(obj, old.placement).spec:
        text = json.dumps(without_nulls(old.placement), separators=(",", ":"), sort_keys=True)
        metadata = metadata | {"annotations": obj.meta.annotations | {APPLIED_PLACEMENT: text}}
    return obj.raw | {"metadata": metadata, "spec": spec}


def _with_status(raw: Raw, fields: Raw) -> Raw:
    return raw | {"status": (raw.get("status") or {}) | fields} if fields else raw


def _observed(obj: Object) -> Raw:
    return {"schedulerObservedGeneration": obj.meta.generation} if obj.meta.generation else {}


def _scheduled(obj: Object, status: str, reason: str, message: str, now: float) -> Raw:
    conditions: list[Raw] = [each for each in obj.at("status.conditions") or () if each is not None]
    old = next((each for each in conditions if each.get("type") == "Scheduled"), {})
    since = (old.get("status") == status and old.get("lastTransitionTime")) or format_time(now)
    new = old | {"type": "Scheduled", "status": status, "reason": reason, "message": message}
    new["lastTransitionTime"] = since
    updated = [new if each is old else each for each in conditions]
    return {"conditions": updated if old else [*conditions, new]}
