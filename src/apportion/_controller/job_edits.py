"""How a batch Job differs while it runs under a Workload, and whether the two still agree."""

import re
from collections.abc import Iterable

from apportion._controller.cache.families import controller_of
from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._files.schema import Raw
from apportion._manifests.jobs.adapters import ADAPTERS, CRON_JOB
from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names
from apportion._manifests.kueue.forming import priority_class_fields
from apportion._manifests.objects import KUEUE, Object, group_of

STOPPING = f"{KUEUE}/stopping"  # on a Job, from its suspension until its template is restored
_COMPLETIONS_FOLLOW = f"{KUEUE}/job-completions-equal-parallelism"
_LOCAL_QUEUE, _CLUSTER_QUEUE = f"{KUEUE}/local-queue-name", f"{KUEUE}/cluster-queue-name"
_OUR_LABELS = (names.POD_SET, _LOCAL_QUEUE, _CLUSTER_QUEUE)
# The API server adds these, and a Job must keep them whatever its Workload remembers.
_JOB_LABELS = [
    f"{prefix}{name}"
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
]
_LABEL_VALUE = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


class Clash(Exception):
    """What admission adds to the Pods contradicts itself or the Job."""


def is_run_elsewhere(obj: Object) -> bool:
    return obj.raw["spec"].get("managedBy") not in (None, "kubernetes.io/job-controller")


def is_part_of_another(obj: Object) -> bool:
    """Whether a job of another kind, such as a JobSet, is queued in its place."""
    owner = controller_of(obj)
    kind = owner and (group_of(owner.api_version), owner.kind)
    return kind in ADAPTERS and kind != CRON_JOB


def bears_marks(obj: Object) -> bool:
    """Whether a Job still has what it was given when it was started."""
    annotations = obj.raw["spec"]["template"].get("metadata", {}).get("annotations", ())
    return STOPPING in obj.meta.annotations or names.WORKLOAD in annotations


def is_ready(obj: Object) -> bool:
    """Whether all of a Job's Pods are ready, or have succeeded. The Job may be malformed."""
    spec, status = obj.raw["spec"], obj.raw.get("status") or {}
    wanted = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
    uncounted = status.get("uncountedTerminatedPods", {}).get("succeeded", ())
    return bool(status.get("ready", 0) + status.get("succeeded", 0) + len(uncounted) >= wanted)


def has_run(family: WorkRecord) -> bool:
    """Whether any Pod of a Job has got further than Pending."""
    return any(
        each.obj.raw["status"].get("phase", "Pending") != "Pending"
        for each in family.members.values()
    )


def awaits(job: Job, ticket: WorkloadRecord) -> bool:
    """Whether a Job is suspended, and is just what its Workload asks quota for."""
    return job.suspended and not bears_marks(job.obj) and agrees(job, ticket)


def agrees(job: Job, ticket: WorkloadRecord) -> bool:
    """Of a Job that has been started only the size can change, so only that is compared."""
    workload = ticket.workload
    assert workload is not None
    if len(workload.pod_sets) != 1:
        return False
    wanted, asked, admission = job.pod_sets[0], workload.pod_sets[0], workload.admission
    if not job.suspended or bears_marks(job.obj):
        granted = [each.count for each in admission.assignments] if admission else []
        return wanted.count == asked.count or (bool(asked.min_count) and [wanted.count] == granted)
    before, after = (
        (each.count, each.min_count, each.charge, each.template.requirements.claim, each.topology)
        for each in (asked, wanted)
    )
    return before == after and (bool(admission) or _is_queued_alike(job, ticket.obj))


def _is_queued_alike(job: Job, workload: Object) -> bool:
    spec = workload.raw["spec"]
    if job.labels.get(names.QUEUE) not in (None, "", spec.get("queueName")):
        return False
    # Without the label, the class may be a default one that was looked up at creation.
    named = (
        priority_class_fields(job, workload.version) if names.PRIORITY_CLASS in job.labels else {}
    )
    return all(spec.get(field) == value for field, value in named.items())


def started(obj: Object, workload: Object, flavors: Iterable[Object]) -> Raw:
    """The spec of a Job that runs under an admitted Workload. Raises Clash."""
    status = workload.raw["status"]
    admission = status["admission"]
    assignment = admission["podSetAssignments"][0]
    parts = _parts(obj.raw["spec"]["template"])
    own = {
        names.POD_SET: assignment["name"],
        _LOCAL_QUEUE: workload.raw["spec"].get("queueName", ""),
        _CLUSTER_QUEUE: admission["clusterQueue"],
    }
    parts["labels"] |= {name: text for name, text in own.items() if _LABEL_VALUE.fullmatch(text)}
    parts["annotations"][names.WORKLOAD] = workload.name
    for flavor in flavors:
        spec = flavor.raw.get("spec", {})
        _add(parts, {**spec, "nodeSelector": spec.get("nodeLabels")}, flavor.subject)
    for check in status.get("admissionChecks", ()):
        for update in check.get("podSetUpdates", ()):
            if update["name"] == assignment["name"]:
                _add(parts, update, f"admission check {check['name']}")
    return _resized(obj, workload, assignment.get("count")) | {
        "suspend": False,
        "template": _template(obj, parts),
    }


def restored(obj: Object, workload: Object | None) -> Raw:
    """The spec of a Job as it was before it was started, as far as its Workload remembers."""
    current = _parts(obj.raw["spec"]["template"])
    pod_set = workload.raw["spec"]["podSets"][0] if workload else {}
    parts = _parts(pod_set.get("template", obj.raw["spec"]["template"]))
    labels = {name: text for name, text in parts["labels"].items() if name not in _OUR_LABELS}
    parts["labels"] = labels | {n: t for n, t in current["labels"].items() if n in _JOB_LABELS}
    parts["annotations"].pop(names.WORKLOAD, None)
    spec = _resized(obj, workload, pod_set.get("count")) if workload else obj.raw["spec"]
    return spec | {"template": _template(obj, parts)}


def _resized(obj: Object, workload: Object, count: int | None) -> Raw:
    spec: Raw = obj.raw["spec"]
    if count is None or "minCount" not in workload.raw["spec"]["podSets"][0]:
        return spec
    follows = obj.meta.annotations.get(_COMPLETIONS_FOLLOW, "").lower() == "true"
    return spec | {"parallelism": count} | ({"completions": count} if follows else {})


def _parts(template: Raw) -> Raw:
    """Copies of the fields of a template that may change while its Job is suspended."""
    metadata, spec = template.get("metadata") or {}, template.get("spec") or {}
    return {
        "labels": dict(metadata.get("labels") or {}),
        "annotations": dict(metadata.get("annotations") or {}),
        "nodeSelector": dict(spec.get("nodeSelector") or {}),
        "tolerations": list(spec.get("tolerations") or ()),
    }


def _template(obj: Object, parts: Raw) -> Raw:
    template = obj.raw["spec"]["template"]
    fields = {"metadata": ("labels", "annotations"), "spec": ("nodeSelector", "tolerations")}
    return {
        section: {
            name: value for name, value in template.get(section, {}).items() if name not in own
        }
        | {name: parts[name] for name in own if parts[name]}
        for section, own in fields.items()
    }


def _add(parts: Raw, more: Raw, source: str) -> None:
    for field in ("labels", "annotations", "nodeSelector"):
        for name, text in (more.get(field) or {}).items():
            if parts[field].setdefault(name, text) != text:
                raise Clash(
                    f"{source} sets {name}={text} in {field}, which has {parts[field][name]}"
                )
    for toleration in more.get("tolerations") or ():
        if _meaning(toleration) not in map(_meaning, parts["tolerations"]):
            parts["tolerations"].append(toleration)


def _meaning(toleration: Raw) -> Raw:
    return {"operator": "Equal"} | {
        name: value for name, value in toleration.items() if value != ""
    }
