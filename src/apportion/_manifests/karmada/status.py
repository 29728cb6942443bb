"""What Karmada's scheduler writes to a binding."""

import json

from apportion._files.schema import Raw, without_nulls
from apportion._manifests.karmada.bindings import (
    APPLIED_PLACEMENT,
    BINDINGS,
    BindingSpec,
    applied_placement,
    triggered_at,
)
from apportion._manifests.karmada.placements import read_placement
from apportion._manifests.karmada.policies import Policies
from apportion._manifests.karmada.propagation import new_binding
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.reasons import Reason

_SUCCESS = "Binding has been scheduled successfully."  # tools match on Karmada's wording
_NO_CLUSTER_FIT = "NoClusterFit"
# Karmada's reason for each cause in the place stage. For the rest it is Unschedulable.
_REASONS = {
    "no-clusters": _NO_CLUSTER_FIT,
    "no-cluster-fits": _NO_CLUSTER_FIT,
    "no-groups-allowed": "SchedulerError",
    "regions-too-small": "SchedulerError",
    "spread-short-of-room": "SchedulerError",
    "too-few-groups": "SchedulerError",
    "unsupported-spread": "SchedulerError",
}


def write_binding(
    source: Object,
    binding: Binding,
    result: ScheduleResult | Reason,
    now: float,
    policies: Policies | None = None,
) -> Raw:
    """The whole binding object after a decision. It equals `source.raw` if there is no news.

    `source` is the binding's object, or else the job that one of `policies` has taken.
    """
    obj = source if source.group_kind in BINDINGS else _made_for(source, binding, policies)
    if binding.skip_reason in ("suspended", "other-scheduler"):
        return obj.raw
    if isinstance(result, Reason):
        return _refused(obj, result, now)
    if binding.skip_reason and result.clusters == binding.previous:
        return _with_status(obj.raw, _observed(obj))
    status = _observed(obj) | _scheduled(obj, "True", "Success", _SUCCESS, now)
    if result.affinity:
        status["schedulerObservingAffinityName"] = result.affinity
    raw = _with_status(_with_clusters(obj, result.clusters), status)
    if raw == obj.raw and not binding.fresh:
        return obj.raw
    # A trigger from a clock ahead of ours would otherwise ask for rescheduling for ever.
    time = max(now, triggered_at(obj, obj.decode(BindingSpec, "spec")))
    return _with_status(raw, {"lastScheduledTime": format_time(time)})


def _made_for(job: Object, binding: Binding, policies: Policies | None) -> Object:
    policy = policies.policy_for(job) if policies else None
    assert policy is not None, "only work that a policy selects has a binding without an object"
    return new_binding(job, binding, policy)


def _refused(obj: Object, why: Reason, now: float) -> Raw:
    """Work stays on its clusters when room is short, but leaves them when none is allowed."""
    reason = _REASONS.get(why.to_dict()["reason"], "Unschedulable")
    raw = _with_clusters(obj, {}) if reason == _NO_CLUSTER_FIT else obj.raw
    return _with_status(raw, _scheduled(obj, "False", reason, str(why), now))


def _with_clusters(obj: Object, clusters: dict[str, int]) -> Raw:
    held = obj.decode(BindingSpec, "spec")
    spec, metadata = dict(obj.raw["spec"]), obj.at("metadata") or {}
    if clusters != {target.name: target.replicas for target in held.clusters}:
        spec["clusters"] = [
            {"name": name, "replicas": replicas} if replicas else {"name": name}
            for name, replicas in clusters.items()
        ]
        if not clusters:
            del spec["clusters"]
    applied = applied_placement(obj.meta.annotations.get(APPLIED_PLACEMENT, ""))
    if applied != read_placement(obj, held.placement).spec:
        text = json.dumps(without_nulls(held.placement), separators=(",", ":"), sort_keys=True)
        metadata = metadata | {"annotations": obj.meta.annotations | {APPLIED_PLACEMENT: text}}
    return obj.raw | {"metadata": metadata, "spec": spec}


def _with_status(raw: Raw, fields: Raw) -> Raw:
    return raw | {"status": (raw.get("status") or {}) | fields} if fields else raw


def _observed(obj: Object) -> Raw:
    return {"schedulerObservedGeneration": obj.meta.generation} if obj.meta.generation else {}


def _scheduled(obj: Object, status: str, reason: str, message: str, now: float) -> Raw:
    conditions: list[Raw] = [each for each in obj.at("status.conditions") or () if each is not None]
    at = next((i for i, c in enumerate(conditions) if c.get("type") == "Scheduled"), None)
    old = {} if at is None else conditions[at]
    kept_time = old.get("status") == status and old.get("lastTransitionTime")
    new = old | {
        "type": "Scheduled",
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": kept_time or format_time(now),
    }
    if at is None:
        conditions.append(new)
    else:
        conditions[at] = new
    return {"conditions": conditions}
