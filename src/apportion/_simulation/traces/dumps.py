"""A dump of finished Workloads or Jobs, as the history of what ran."""

from collections.abc import Iterable, Sequence

import msgspec

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.annotations import LAST_APPLIED, RUN_TIME
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS
from apportion._manifests.kueue import names
from apportion._manifests.kueue.workloads import ended_with_job
from apportion._manifests.objects import CACHED_FROM, Object, Ref, group_of
from apportion._manifests.values import Condition, read_time, true_condition
from apportion._model.errors import InputWarning
from apportion._simulation.traces.jobs import JobTrace, RecordedTemplate, TracedJob

_JOB_FIELDS = ("parallelism", "completions", "completionMode", "activeDeadlineSeconds", "template")
_WORKLOAD_FIELDS = (
    *("podSets", "priority", "maximumExecutionTimeSeconds"),
    *("priorityClassRef", "priorityClassName", "priorityClassSource"),
)
# The labels and annotations that tell of one run, and so would keep equal jobs from being shared.
_OF_ONE_RUN = {
    *(
        f"{at}{name}"
        for at in ("", "batch.kubernetes.io/")
        for name in ("controller-uid", "job-name")
    ),
    *(names.JOB_UID, names.WORKLOAD, names.PREBUILT_WORKLOAD, names.QUEUE),
    *(LAST_APPLIED, RUN_TIME, CACHED_FROM),
}
_STARTS = ("PodsReady", "Admitted", "QuotaReserved")  # the most exact first
_ENDS = ("Finished", "Complete", "Failed")


def read_history(documents: Sequence[Document]) -> tuple[JobTrace | None, list[Document]]:
    """The trace, if any Workload or Job has finished, and the objects that are no work."""
    objects = [Object.of(each) for each in documents if _may_be_work(each)]
    runs = [obj for obj in objects if obj.group_kind in (kinds.WORKLOAD, kinds.JOB)]
    ends = {id(obj): _ended(obj) for obj in runs}
    if not any(ends.values()):
        return None, list(documents)
    jobs = {(obj.cluster, obj.ref): obj for obj in runs if obj.group_kind == kinds.JOB}
    workloads = [obj for obj in runs if obj.group_kind == kinds.WORKLOAD]
    queued = {owner for obj in workloads for owner in _owners(obj)}
    pairs: list[tuple[Object, Object | None]] = [
        (obj, next(filter(None, map(jobs.get, _owners(obj))), None))
        for obj in workloads
        if not ends[id(obj)] or ended_with_job(obj)
    ]
    pairs += [(obj, obj) for at, obj in jobs.items() if queued.isdisjoint((at, *_owners(obj)))]
    latest = max(max(ends[id(obj)], _created(obj), _started(obj)) for obj in runs)
    trace, never_ran, running = JobTrace(runs[0].document.file), 0, 0
    for obj, job in pairs:
        if not (start := _started(obj) or (job and _started(job))):
            never_ran += 1
            continue
        end = ends[id(obj)] or (job and ends[id(job)])
        running += not end
        at, run_time, waited = _created(obj), (end or latest) - start, start - _created(obj)
        name, line, template = (job or obj).name, obj.document.line, _template(obj, job)
        trace.jobs.append(
            TracedJob(name, at, max(run_time, 0), template, None, line, max(waited, 0))
        )
    trace.note_unfinished(never_ran=never_ran, running=running)
    work = [
        obj for obj in objects if obj.group_kind in (*ALL_INTEGRATIONS, kinds.WORKLOAD, kinds.POD)
    ]
    counted = queued | {owner for obj in jobs.values() for owner in _owners(obj)}
    trace.warnings += _left_out(obj for obj in work if (obj.cluster, obj.ref) not in counted)
    taken = {id(obj.document) for obj in work}
    return trace, [each for each in documents if id(each) not in taken]


def _may_be_work(document: Document) -> bool:
    kind = document.value.get("kind")
    return kind in ("Workload", "Pod") or any(kind == name for _, name in ALL_INTEGRATIONS)


def _left_out(objects: Iterable[Object]) -> list[InputWarning]:
    others = {obj.kind for obj in objects if not obj.meta.owner_references} - {"Job", "Workload"}
    message = "left out, since a history is read from Workloads and Jobs alone"
    return [InputWarning("job trace", f"kind {kind}", message) for kind in sorted(others)]


def _owners(obj: Object) -> list[tuple[str, Ref]]:
    return [
        (obj.cluster, (group_of(each.api_version), each.kind, obj.namespace, each.name))
        for each in obj.meta.owner_references
    ]


def _created(obj: Object) -> float:
    if not obj.meta.creation_timestamp:
        raise obj.error("metadata.creationTimestamp", "missing, so its arrival is not known")
    return read_time(obj, "metadata.creationTimestamp", obj.meta.creation_timestamp)


def _started(obj: Object) -> float:
    return _time(obj, "status.startTime", _STARTS)


def _ended(obj: Object) -> float:
    return _time(obj, "status.completionTime", _ENDS)


def _time(obj: Object, field: str, types: Iterable[str]) -> float:
    """The time in a field, or else that of the first of these conditions that holds; or 0."""
    if text := obj.get(str, field, ""):
        return read_time(obj, field, text)
    conditions = obj.get(tuple[Condition, ...], "status.conditions", tuple[Condition, ...]())
    found = next(filter(None, (true_condition(conditions, each) for each in types)), None)
    return read_time(obj, "status.conditions", found.last_transition_time) if found else 0


def _template(obj: Object, job: Object | None) -> RecordedTemplate:
    """The Job as it was submitted, or else the Workload."""
    source, fields = (job, _JOB_FIELDS) if job else (obj, _WORKLOAD_FIELDS)
    spec = {name: value for name, value in source.decode(Raw, "spec").items() if name in fields}
    metadata = _lasting(source.decode(Raw, "metadata"))
    if job:
        # Kueue has added the flavor to a Job's own template, but not to its Workload's.
        field = "spec.template" if obj is job else "spec.podSets[0].template"
        spec["template"] = template = _pod_template(obj, field)
        priority = obj.get(int, "spec.priority", None) if obj is not job else None
        if priority is not None:  # its class may be gone, or missing from the input
            metadata["labels"].pop(names.PRIORITY_CLASS, None)
            if priority != template["spec"].get("priority", 0):
                template["spec"] |= {"priority": priority, "preemptionPolicy": "Never"}
    else:
        spec["podSets"] = [
            pod_set | {"template": _pod_template(obj, f"spec.podSets[{at}].template")}
            for at, pod_set in enumerate(obj.get(list[Raw], "spec.podSets", list[Raw]()))
        ]
    queue = obj.get(str, "spec.queueName", "") or obj.meta.labels.get(names.QUEUE, "")
    body = {"apiVersion": source.api_version, "kind": source.kind, "metadata": metadata}
    content = msgspec.json.encode(body | {"spec": spec}, order="sorted")
    return RecordedTemplate(content, "Job" if job else "Workload", obj.namespace, queue)


def _pod_template(obj: Object, field: str) -> Raw:
    spec = obj.decode(Raw, f"{field}.spec")
    spec = {
        name: value for name, value in spec.items() if name not in ("schedulingGates", "nodeName")
    }
    return {"metadata": _lasting(obj.decode(Raw, f"{field}.metadata")), "spec": spec}


def _lasting(metadata: Raw) -> Raw:
    parts = {part: metadata.get(part) for part in ("labels", "annotations")}
    return {
        part: {name: text for name, text in given.items() if name not in _OF_ONE_RUN}
        if isinstance(given, dict)
        else {}
        for part, given in parts.items()
    }
