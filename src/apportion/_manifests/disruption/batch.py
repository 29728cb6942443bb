"""How a Job and a JobSet count evicted Pods. A Pod that is deleted while it runs has failed."""

import re
from functools import reduce
from operator import or_
from typing import Literal

from msgspec.structs import replace

from apportion._files.schema import Count, Schema
from apportion._manifests import kinds
from apportion._manifests.disruption.reaction import (
    Doubt,
    EvictedPods,
    Pods,
    Reaction,
    absent,
    restarting,
    retrying,
)
from apportion._manifests.jobs import job_set
from apportion._manifests.jobs.batch import run_lengths
from apportion._manifests.join.owners import owner_ref
from apportion._manifests.objects import Object
from apportion._model.disruptions import FailsByPolicy, NotReplaced, RetriesExhausted

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_DEFAULT_BACKOFF_LIMIT = 6
_EXIT_CODES = (143, 137)  # of a container that SIGTERM or SIGKILL has ended
_TRUE_WHEN_EVICTED = ("DisruptionTarget", "PodScheduled", "Initialized")
_FALSE_WHEN_EVICTED = ("Ready", "ContainersReady", "PodReadyToStartContainers")
_ROLE = job_set.JOB_SET.role_label


class _ExitCodes(Schema, frozen=True):
    operator: Literal["In", "NotIn"] = "In"
    values: tuple[int, ...] = ()


class _PodCondition(Schema, frozen=True):
    type: str = ""
    status: str = "True"


class _PodRule(Schema, frozen=True):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_PodCondition, ...] = ()

    def matches(self, exit_code: int) -> bool:
        if codes := self.on_exit_codes:
            return (exit_code in codes.values) == (codes.operator == "In")
        return any(
            each.type in (_TRUE_WHEN_EVICTED if each.status == "True" else _FALSE_WHEN_EVICTED)
            for each in self.on_pod_conditions
        )


class _PodFailurePolicy(Schema, frozen=True):
    rules: tuple[_PodRule, ...] = ()


class JobRetries(Schema, frozen=True):
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    pod_failure_policy: _PodFailurePolicy = _PodFailurePolicy()

    def action(self, exit_code: int) -> str:
        rules = self.pod_failure_policy.rules
        return next((each.action for each in rules if each.matches(exit_code)), "Count")


class _Uncounted(Schema, frozen=True):
    failed: tuple[str, ...] = ()


class JobFailures(Schema, frozen=True):
    failed: Count = 0
    uncounted_terminated_pods: _Uncounted = _Uncounted()
    failed_indexes: str = ""


class _JobRule(Schema, frozen=True):
    action: str = "RestartJobSet"
    on_job_failure_reasons: tuple[str, ...] = ()
    on_job_failure_message_patterns: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class JobSetPolicy(Schema, frozen=True):
    max_restarts: Count = 0
    rules: tuple[_JobRule, ...] = ()


def of_job(job: Object, pods: Pods, field: str = "spec") -> Reaction:
    """`job` is the Job, or else an object that has its spec at `field`."""
    spec = job.decode(JobRetries, field)
    status = job.decode(JobFailures, "status") if field == "spec" else JobFailures()
    first, second = (_counted(job, spec, status, pods, spec.action(code)) for code in _EXIT_CODES)
    if bool(first.loss) == bool(second.loss):
        return first
    message = "its podFailurePolicy makes that depend on whether a container exits with 143 or 137"
    return replace(first if first.loss else second, doubt=Doubt(message))


def _counted(
    job: Object, spec: JobRetries, status: JobFailures, pods: Pods, action: str
) -> Reaction:
    if action == "FailJob":
        return Reaction(loss=FailsByPolicy(job.subject, "its podFailurePolicy says FailJob"))
    if job.at("status.succeeded") and job.kind == "Job" and job.at("spec.completions") is None:
        why = "it has no set completions and one Pod has succeeded, so it makes no more Pods"
        return Reaction(loss=NotReplaced(why), abandoned=pods)
    if action == "Ignore":
        return Reaction(notes=("its podFailurePolicy does not count evictions",))
    reaction, limit = Reaction(), spec.backoff_limit
    if spec.backoff_limit_per_index is not None:
        reaction = _per_index(job, spec, status, pods, fails=action == "FailIndex")
        if limit in (None, 2**31 - 1):  # which the API server writes for none
            return reaction
    used = status.failed + len(status.uncounted_terminated_pods.failed)
    limit = _DEFAULT_BACKOFF_LIMIT if limit is None else limit
    return retrying(job, "backoffLimit", limit, used, len(pods)) | reaction


def _per_index(
    job: Object, spec: JobRetries, status: JobFailures, pods: Pods, *, fails: bool
) -> Reaction:
    limit = spec.backoff_limit_per_index or 0
    failing = [pod for pod in pods if fails or _index_failures(pod) >= limit]
    if not failing:
        return Reaction(notes=("each evicted index uses one of its backoffLimitPerIndex",))
    most, earlier = spec.max_failed_indexes, sum(run_lengths(status.failed_indexes))
    if most is not None and earlier + len(failing) > most:
        loss = RetriesExhausted(job.subject, "maxFailedIndexes", most, earlier, len(failing))
        return Reaction(loss=loss)
    cause = "its podFailurePolicy says FailIndex" if fails else "backoffLimitPerIndex is used up"
    why = f"{len(failing):,} of its indexes would fail for good, since {cause}; the others go on"
    return Reaction(loss=NotReplaced(why), abandoned=failing)


def _index_failures(pod: Object) -> int:
    text = pod.meta.annotations.get(INDEX_FAILURES, "")
    return int(text) if re.fullmatch("[0-9]{1,10}", text) else 0


def of_job_set(obj: Object, evicted: EvictedPods) -> Reaction:
    by_job: dict[tuple[str, str], list[Object]] = {}
    for pod in evicted.pods:
        by_job.setdefault((_job_of(pod), pod.meta.labels.get(_ROLE, "")), []).append(pod)
    reactions = (_of_child(obj, evicted, *child, pods) for child, pods in by_job.items())
    return reduce(or_, reactions)


def _job_of(pod: Object) -> str:
    owner = owner_ref(pod)
    return owner[3] if owner else ""


def _of_child(obj: Object, evicted: EvictedPods, name: str, role: str, pods: Pods) -> Reaction:
    roles = [each.name for each in obj.decode(job_set.JobSetSpec, "spec").replicated_jobs]
    role = role or (roles[0] if len(roles) == 1 else "")
    if job := evicted.objects.get((*kinds.JOB, obj.namespace, name)):
        own = of_job(job, pods)
    elif role in roles:
        own = of_job(obj, pods, f"spec.replicatedJobs[{roles.index(role)}].template.spec")
    else:
        return absent((*kinds.JOB, obj.namespace, name))
    if not own.ends:
        return own
    is_by_policy = isinstance(own.loss, FailsByPolicy)
    reason = "PodFailurePolicy" if is_by_policy else "BackoffLimitExceeded"
    if isinstance(own.loss, RetriesExhausted) and own.loss.field == "maxFailedIndexes":
        reason = "MaxFailedIndexesExceeded"
    siblings = [pod for pod in evicted.running if _job_of(pod) == name]
    return _after_failure(obj, evicted, siblings, role, reason) | Reaction(doubt=own.doubt)


def _after_failure(
    obj: Object, evicted: EvictedPods, pods: Pods, role: str, reason: str
) -> Reaction:
    """What a JobSet does once the Job of these Pods has failed."""
    failed = f"its Job {role} fails ({reason}) and"
    if obj.at("spec.failurePolicy") is None:
        return Reaction(loss=FailsByPolicy(obj.subject, f"{failed} it has no failurePolicy"))
    policy = obj.decode(JobSetPolicy, "spec.failurePolicy")
    rules = (
        each
        for each in policy.rules
        if reason in (each.on_job_failure_reasons or (reason,))
        if role in (each.target_replicated_jobs or (role,))
    )
    rule = next(rules, _JobRule())
    if rule.on_job_failure_message_patterns:
        message = "its failurePolicy goes by the message that a Job fails with"
        return Reaction(deleted=evicted.running, doubt=Doubt(message))
    if rule.action == "FailJobSet":
        return Reaction(loss=FailsByPolicy(obj.subject, f"{failed} a rule says FailJobSet"))
    is_whole = rule.action.startswith("RestartJobSet")
    reaction = restarting(evicted) if is_whole else Reaction(deleted=pods)
    if rule.action.endswith("IgnoreMaxRestarts"):
        return reaction
    used = obj.get(Count, "status.restartsCountTowardsMax", 0)
    return reaction | retrying(obj, "maxRestarts", policy.max_restarts, used)
