"""The jobs, and the edits to jobs, that Kueue's webhooks refuse."""

import re
from collections.abc import Iterator
from functools import lru_cache

from apportion._manifests import kinds
from apportion._manifests.annotations import annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names
from apportion._manifests.pods.templates import Template
from apportion._model.holds import RefusedByWebhook

_MOST_POD_SETS = 18
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_TOPOLOGY_MODES = {names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY, names.UNCONSTRAINED_TOPOLOGY}
_ELASTIC_KINDS = ("Job", "CronJob", "RayCluster", "RayJob", "RayService")
_Refusals = Iterator[tuple[str, str]]


def refusal(job: Job, env: Environment) -> RefusedByWebhook | None:
    """Why a queued job cannot be created, if it cannot."""
    found = next(_of_new_job(job, env), None)
    return RefusedByWebhook(*found) if found else None


def edit_refusal(old: Job, new: Job, env: Environment) -> RefusedByWebhook | None:
    """Why a queued job cannot be changed so, if it cannot."""
    found = next(_of_labels(old, new), None) or next(_of_pod_group(old, new, env), None)
    return RefusedByWebhook(*found) if found else None


@lru_cache(1 << 10)
def _is_name(text: str) -> bool:
    return len(text) <= 63 and bool(_NAME.fullmatch(text))


def _of_new_job(job: Job, env: Environment) -> _Refusals:
    obj, annotations = job.obj, job.obj.meta.annotations
    queue = job.labels.get(names.QUEUE)  # the queues that a trace implies may have any name
    if queue and not (_is_name(queue) or env.has_local_queue(obj.namespace, queue)):
        yield f"metadata.labels.{names.QUEUE}", "a LocalQueue cannot have such a name"
    if len(job.specs) > _MOST_POD_SETS:
        yield "spec", f"a Workload may have at most {_MOST_POD_SETS} pod sets"
    for index, template in enumerate(job.templates):
        if (given := template.spec.metadata.annotations) and len(
            _TOPOLOGY_MODES & given.keys()
        ) > 1:
            field = f"{job.specs[index].field}.metadata.annotations".lstrip(".")
            yield field, "a topology is either required, preferred or unconstrained"
    if annotations:
        yield from _of_annotations(job)
    if (
        obj.kind == "Pod"
        and names.value_of(obj, names.POD_GROUP)
        and names.POD_GROUP_SIZE not in annotations
    ):
        yield f"metadata.annotations.{names.POD_GROUP_SIZE}", "a Pod of a group must have it"
    yield from job.integration.refusals(obj)


def _of_annotations(job: Job) -> _Refusals:
    obj, annotations = job.obj, job.obj.meta.annotations
    is_elastic = names.is_elastic(obj)
    if is_elastic and obj.kind not in _ELASTIC_KINDS:
        yield f"metadata.annotations.{names.ELASTIC}", f"a {obj.kind} cannot be elastic"
    if names.MIN_PARALLELISM in annotations and obj.group_kind == kinds.JOB:
        field = f"metadata.annotations.{names.MIN_PARALLELISM}"
        if (annotations_of(obj).number(names.MIN_PARALLELISM, least=1) or 0) >= job.pods:
            yield field, f"it must be below the number of pods, {job.pods:,}"
        elif is_elastic:
            yield field, "an elastic job cannot be admitted in part"


def _of_labels(old: Job, new: Job) -> _Refusals:
    """A job that runs to an end and is given other pods is submitted anew, which is no edit."""
    if old.integration.ends and not _has_same_requests(old, new):
        return
    is_ready = old.obj.at("status.readyReplicas") or old.obj.at("spec.nodeName")
    has_started = old.obj.meta.uid and old.obj.raw.get("status") and not old.suspended
    if not (has_started and not new.suspended if old.integration.suspend else is_ready):
        return
    for name in (names.QUEUE, names.MAX_RUN_TIME):
        if new.labels.get(name) not in (None, old.labels.get(name)):
            yield f"metadata.labels.{name}", "it cannot change while the job runs"
    if names.PRIORITY_CLASS in new.labels and names.PRIORITY_CLASS not in old.labels:
        yield f"metadata.labels.{names.PRIORITY_CLASS}", "it cannot be added while the job runs"


def _of_pod_group(old: Job, new: Job, env: Environment) -> _Refusals:
    """The Pods of a StatefulSet, and of each group of a LeaderWorkerSet, share one Workload."""
    if old.obj.group_kind == kinds.STATEFUL_SET:
        if old.pods != new.pods and old.pods and new.pods:
            yield "spec.replicas", "a queued StatefulSet may be scaled only to or from 0"
    elif old.integration.unit == "group":
        size = "spec.leaderWorkerTemplate.size"
        is_resized = old.obj.get(int, size, 1) != new.obj.get(int, size, 1)
        if is_resized and "LWSImmutableGroupSize" in env.configuration.gates:
            yield size, "the groups of a queued LeaderWorkerSet cannot change size"
    else:
        return
    if list(map(_shape, old.templates)) != list(map(_shape, new.templates)):
        yield new.specs[0].field, "its pods' requests, and the nodes they may use, cannot change"


def _has_same_requests(old: Job, new: Job) -> bool:
    before, after = ([(s.count, s.charge) for s in job.pod_sets] for job in (old, new))
    return before == after


def _shape(template: Template) -> object:
    claim, pod = template.pod.requirements.claim, template.pod
    nodes = (claim.selector, claim.affinity, claim.tolerations)
    return template.requests, nodes, pod.host_ports, pod.affinity, pod.anti_affinity, pod.spread
