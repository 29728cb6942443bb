"""The edits to queued jobs that Kueue's webhooks refuse."""

from collections.abc import Mapping
from itertools import chain

from apportion._manifests import kinds
from apportion._manifests.conditions import condition
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.kueue import names
from apportion._manifests.kueue.queueing import DEFAULT
from apportion._manifests.kueue.webhooks.defaults import lacking_elastic_gate
from apportion._manifests.kueue.webhooks.jobs import (
    ANNOTATIONS,
    LABELS,
    Problems,
    admission_gates,
    field_of,
)
from apportion._manifests.objects import Object
from apportion._manifests.pods.templates import Template
from apportion._model.holds import RefusedByWebhook

_WHILE_IT_RUNS = "it cannot change while the job runs"


def edit_refusal(old: Job, new: Job, env: Environment) -> RefusedByWebhook | None:
    """Why a manifest cannot be applied over a queued job, which keeps the labels that it lacks."""
    problems = of_pod_groups(old, new, env)
    # A job that runs to an end and is given other pods is submitted anew, which is no edit.
    is_edit = not old.integration.ends or _requests(old) == _requests(new)
    if is_edit and _has_started(old) and not new.suspended:
        problems = chain(_of_running_labels(old.labels, {**old.labels, **new.labels}), problems)
    found = next(problems, None)
    return RefusedByWebhook(*found) if found else None


def of_update(old: Object, new: Object, env: Environment) -> Problems:
    """Of two whole versions of a job. These rules need no reading of its pods."""
    before, after, kind = old.meta.labels, new.meta.labels, INTEGRATIONS[new.group_kind]
    is_serving = not kind.suspend and new.group_kind != kinds.POD
    if old.at("status.readyReplicas") if is_serving else not _is_stopped(new):
        yield from _of_running_labels(before, after)
        if _changed(old, new, names.PREBUILT_WORKLOAD) and not names.is_elastic(old):
            yield field_of(old, names.PREBUILT_WORKLOAD), _WHILE_IT_RUNS
    elif not (is_serving or _is_stopped(old)) and _changed(old, new, names.MAX_RUN_TIME):
        yield f"{LABELS}.{names.MAX_RUN_TIME}", _WHILE_IT_RUNS
    needs_queue = is_serving or env.has_local_queue(new.namespace, DEFAULT)
    for name in (names.QUEUE, names.PRIORITY_CLASS) if needs_queue else (names.PRIORITY_CLASS,):
        if before.get(name) and not after.get(name):
            yield f"{LABELS}.{name}", "it cannot be removed"
    if names.is_elastic(old) != names.is_elastic(new):
        yield f"{ANNOTATIONS}.{names.ELASTIC}", "it cannot change"
    yield from of_admission_gates(old, new, env)
    if new.group_kind == kinds.POD:
        yield from _of_pod(old, new)
    elif new.group_kind == kinds.JOB and not _is_stopped(old):
        yield from _of_running_batch_job(old, new)


def of_admission_gates(old: Object, new: Object, env: Environment) -> Problems:
    is_on = "AdmissionGatedBy" in env.configuration.gates
    if is_on and set(admission_gates(new)) - set(admission_gates(old)):
        yield f"{ANNOTATIONS}.{names.GATED_BY}", "gates can be removed, but not added"


def of_elastic_gates(old: Object, new: Object, env: Environment) -> Problems:
    """Without its gate, the Pods of a scale-up would run before they had quota."""
    if (lacking := lacking_elastic_gate(new, env)) and not _is_stopped(new):
        for name in sorted(lacking.keys() - lacking_elastic_gate(old, env).keys()):
            yield f"{lacking[name]}.spec.schedulingGates", f"it must have the gate {names.ELASTIC}"


def is_scaled_from_zero(old: Object, new: Object) -> bool:
    """Of a StatefulSet."""
    is_grown = old.at("spec.replicas") == 0 and new.at("spec.replicas") != 0
    return is_grown and new.group_kind == kinds.STATEFUL_SET


def of_scale_from_zero(workload: Object) -> Problems:
    """A StatefulSet's Workload takes another size only once it is on hold."""
    if condition(workload, "QuotaReserved").get("reason") != "OnHold":
        yield "spec.replicas", "it cannot be scaled up until its Workload is on hold or has gone"


def of_pod_groups(old: Job, new: Job, env: Environment) -> Problems:
    """The Pods of a StatefulSet, and of each group of a LeaderWorkerSet, share one Workload."""
    if old.obj.group_kind == kinds.STATEFUL_SET:
        if old.pods != new.pods and old.pods and new.pods:
            yield "spec.replicas", "a queued StatefulSet may be scaled only to or from 0"
        elif new.pods and not old.pods and new.obj.at("status.replicas"):
            yield "spec.replicas", "it cannot be scaled up until its last Pods have gone"
    elif old.integration.unit == "group":
        size = "spec.leaderWorkerTemplate.size"
        is_resized = old.obj.get(int, size, 1) != new.obj.get(int, size, 1)
        if is_resized and "LWSImmutableGroupSize" in env.configuration.gates:
            yield size, "the groups of a queued LeaderWorkerSet cannot change size"
    else:
        return
    if list(map(_shape, old.templates)) != list(map(_shape, new.templates)):
        yield new.specs[0].field, "its pods' requests, and the nodes they may use, cannot change"


def _of_running_labels(before: Mapping[str, str], after: Mapping[str, str]) -> Problems:
    for name in (names.QUEUE, names.MAX_RUN_TIME):
        if after.get(name, "") != before.get(name, ""):
            yield f"{LABELS}.{name}", _WHILE_IT_RUNS
    if after.get(names.PRIORITY_CLASS) and not before.get(names.PRIORITY_CLASS):
        yield f"{LABELS}.{names.PRIORITY_CLASS}", "it cannot be added while the job runs"


def _of_pod(old: Object, new: Object) -> Problems:
    if not names.value_of(old, names.POD_GROUP):
        return
    if _changed(old, new, names.POD_GROUP):
        yield field_of(old, names.POD_GROUP), "a Pod cannot leave its group"
    if names.value_of(old, names.RETRIABLE) == "false" != names.value_of(new, names.RETRIABLE):
        yield f"{ANNOTATIONS}.{names.RETRIABLE}", "a group cannot be made retriable again"


def _of_running_batch_job(old: Object, new: Object) -> Problems:
    is_resized = old.at("spec.parallelism") != new.at("spec.parallelism")
    if is_resized and names.MIN_PARALLELISM in old.meta.annotations:
        yield "spec.parallelism", "it cannot change while a Job that allows partial admission runs"
    if not _is_stopped(new) and _changed(old, new, names.COMPLETIONS_FOLLOW):
        yield f"{ANNOTATIONS}.{names.COMPLETIONS_FOLLOW}", _WHILE_IT_RUNS


def _changed(old: Object, new: Object, name: str) -> bool:
    return names.value_of(old, name) != names.value_of(new, name)


def _is_stopped(obj: Object) -> bool:
    kind = INTEGRATIONS[obj.group_kind]
    if obj.group_kind != kinds.POD:
        return kind.is_suspended(obj)
    is_gated = {"name": names.ADMISSION_GATE} in (obj.at("spec.schedulingGates") or ())
    return is_gated or bool(kind.finished(obj))


def _has_started(job: Job) -> bool:
    obj = job.obj
    if job.integration.suspend:
        return bool(obj.meta.uid and obj.raw.get("status")) and not job.suspended
    return bool(obj.at("status.readyReplicas") or obj.at("spec.nodeName"))


def _requests(job: Job) -> object:
    return [(each.count, each.charge) for each in job.pod_sets]


def _shape(template: Template) -> object:
    claim, pod = template.pod.requirements.claim, template.pod
    nodes = (claim.selector, claim.affinity, claim.tolerations)
    return template.requests, nodes, pod.host_ports, pod.affinity, pod.anti_affinity, pod.spread
