"""The jobs that Kueue's webhooks refuse to create."""

import re
from collections.abc import Iterator
from functools import lru_cache

from apportion._manifests import kinds
from apportion._manifests.annotations import annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names
from apportion._manifests.kueue.webhooks import topology
from apportion._manifests.kueue.workloads import ELASTIC_GATE
from apportion._manifests.objects import Object
from apportion._manifests.syntax import Refusals, is_subdomain
from apportion._model.holds import RefusedByWebhook

Problems = Iterator[tuple[str, str]]  # each field, with what is wrong
LABELS, ANNOTATIONS = "metadata.labels", "metadata.annotations"

_MOST_POD_SETS = 18
_LONGEST_LABEL = 63
_ELASTIC_KINDS = ("Job", "CronJob", "RayCluster", "RayJob", "RayService")
_GATE = re.compile(r"([^/]+)/[A-Za-z0-9/\-._~%!$&'()*+;=:]+")


def creation_refusal(job: Job, env: Environment) -> RefusedByWebhook | None:
    """Why a queued job cannot be created, if it cannot."""
    found = next(of_job(job, env), None)
    return RefusedByWebhook(*found) if found else None


def of_numbers(obj: Object) -> Refusals:
    """The numbers for which the reader of jobs would stop."""
    labels, annotations = obj.meta.labels, obj.meta.annotations
    for field, values, name in (
        (LABELS, labels, names.MAX_RUN_TIME),
        (ANNOTATIONS, annotations, names.MIN_PARALLELISM),
        (ANNOTATIONS, annotations, names.POD_GROUP_SIZE),
    ):
        if names.QUEUE in labels and not re.fullmatch("0*[1-9][0-9]*", values.get(name, "1")):
            yield f"{field}.{name}", "is not a whole number above 0", "correct or remove it"


def of_job(job: Job, env: Environment) -> Problems:
    obj = job.obj
    queue = job.labels.get(names.QUEUE)  # the queues that a trace implies may have any name
    if queue and not (_is_name(queue) or env.has_local_queue(obj.namespace, queue)):
        yield f"{LABELS}.{names.QUEUE}", "a LocalQueue cannot have such a name"
    if len(job.specs) > _MOST_POD_SETS:
        yield "spec", f"a Workload may have at most {_MOST_POD_SETS} pod sets"
    if any(template.spec.metadata.annotations for template in job.templates):
        yield from topology.of_job(job)
    if obj.meta.annotations:
        yield from _of_annotations(job, env)
    if obj.kind == "Pod":
        yield from _of_pod(obj)
    prebuilt = names.value_of(obj, names.PREBUILT_WORKLOAD)
    if prebuilt and not is_subdomain(prebuilt):
        yield field_of(obj, names.PREBUILT_WORKLOAD), "a Workload cannot have such a name"
    yield from job.integration.refusals(obj)


def of_admission_gates(obj: Object) -> Problems:
    gates, field = admission_gates(obj), f"{ANNOTATIONS}.{names.GATED_BY}"
    if len(set(gates)) < len(gates):
        yield field, "a gate is listed more than once"
    for gate in gates:
        match = _GATE.fullmatch(gate)
        if not (match and is_subdomain(match[1]) and len(gate) <= _LONGEST_LABEL):
            yield field, "each gate must be like example.com/name, in up to 63 characters"


def admission_gates(obj: Object) -> list[str]:
    text = obj.meta.annotations.get(names.GATED_BY)
    return [gate.strip() for gate in text.split(",")] if text else []


def field_of(obj: Object, name: str) -> str:
    """Where an object has a value that may be a label or an annotation."""
    return f"{ANNOTATIONS if name in obj.meta.annotations else LABELS}.{name}"


@lru_cache(1 << 10)
def _is_name(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and is_subdomain(text)


def _of_annotations(job: Job, env: Environment) -> Problems:
    obj = job.obj
    if names.is_elastic(obj) and obj.kind not in _ELASTIC_KINDS:
        yield f"{ANNOTATIONS}.{names.ELASTIC}", f"a {obj.kind} cannot be elastic"
    if "AdmissionGatedBy" in env.configuration.gates:
        yield from of_admission_gates(obj)
    if obj.group_kind == kinds.JOB:
        yield from _of_batch_job(job, env)


def _of_batch_job(job: Job, env: Environment) -> Problems:
    obj, annotations, is_elastic = job.obj, job.obj.meta.annotations, names.is_elastic(job.obj)
    if is_elastic and ELASTIC_GATE in env.configuration.gates:
        field = "spec.template.metadata.annotations"
        for name in (names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY):
            if name in (obj.at(field) or ()):
                yield f"{field}.{name}", "an elastic Job's topology can only be unconstrained"
    if names.MIN_PARALLELISM in annotations:
        field = f"{ANNOTATIONS}.{names.MIN_PARALLELISM}"
        if (annotations_of(obj).number(names.MIN_PARALLELISM, least=1) or 0) >= job.pods:
            yield field, f"it must be below the number of pods, {job.pods:,}"
        elif is_elastic:
            yield field, "an elastic job cannot be admitted in part"
    if annotations_of(obj).flag(names.COMPLETIONS_FOLLOW):
        if obj.at("spec.completionMode") != "Indexed":
            yield f"{ANNOTATIONS}.{names.COMPLETIONS_FOLLOW}", "only an Indexed Job may have it"
        if obj.get(int, "spec.parallelism", 1) != obj.get(int, "spec.completions", 1):
            yield "spec.completions", f"{names.COMPLETIONS_FOLLOW} needs it to equal parallelism"


def _of_pod(pod: Object) -> Problems:
    if pod.meta.labels.get(names.MANAGED, "true") != "true":
        yield f"{LABELS}.{names.MANAGED}", 'it can only be "true"'
    group = names.value_of(pod, names.POD_GROUP)
    if bool(group) != (names.POD_GROUP_SIZE in pod.meta.annotations):
        problem = "a Pod of a group must have it" if group else f"it needs {names.POD_GROUP}"
        yield f"{ANNOTATIONS}.{names.POD_GROUP_SIZE}", problem
    if group and not is_subdomain(group):
        yield field_of(pod, names.POD_GROUP), "a Workload cannot have such a name"
    if group and names.value_of(pod, names.PREBUILT_WORKLOAD) not in ("", group):
        yield field_of(pod, names.PREBUILT_WORKLOAD), "it must be the name of the Pod's group"
