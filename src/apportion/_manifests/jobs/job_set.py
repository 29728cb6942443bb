"""JobSet."""

from collections.abc import Iterator, Sequence

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.batch import BATCH_FIELDS, JOB_RANKS, BatchSpec
from apportion._manifests.jobs.integration import (
    Integration,
    PodSetSpec,
    as_child,
    by_condition,
    under,
)
from apportion._manifests.kueue import names
from apportion._manifests.objects import Metadata, Object

_MOST_CHILDREN = 100_000
_RANKS = JOB_RANKS | {"subGroupIndexLabel": "jobset.sigs.k8s.io/job-index"}


class _JobTemplate(Schema, frozen=True):
    metadata: Metadata = Metadata()
    spec: BatchSpec = BatchSpec()


class _ReplicatedJob(Schema, frozen=True):
    name: str
    replicas: Count = 1
    template: _JobTemplate = _JobTemplate()


class JobSetSpec(Schema, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()


class ReplicatedStatus(Schema, frozen=True):
    """How many of a replicated job's Jobs are in each state."""

    name: str = ""
    active: Count = 0
    ready: Count = 0
    succeeded: Count = 0


class _JobSetStatus(Schema, frozen=True):
    replicated_jobs_status: tuple[ReplicatedStatus, ...] = ()


def _statuses(obj: Object) -> tuple[ReplicatedStatus, ...]:
    return obj.decode(_JobSetStatus, "status").replicated_jobs_status


def _is_ready(obj: Object) -> bool:
    wanted = sum(job.replicas for job in obj.decode(JobSetSpec, "spec").replicated_jobs)
    return sum(each.ready + each.succeeded for each in _statuses(obj)) >= wanted


def _is_staged(obj: Object) -> bool:
    is_in_order = obj.at("spec.startupPolicy.startupPolicyOrder") == "InOrder"
    return is_in_order or any(job.get("dependsOn") for job in obj.at("spec.replicatedJobs") or ())


def _pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    succeeded = {each.name: each.succeeded for each in _statuses(obj)}
    return [
        PodSetSpec(
            job.name.lower(),
            job.replicas * job.template.spec.pods,
            job.template.spec.template,
            f"{field}.replicatedJobs[{index}].template.spec.template",
            done=min(succeeded.get(job.name, 0), job.replicas) * job.template.spec.pods,
            ranks={**_RANKS, "subGroupCount": job.replicas},
        )
        for index, job in enumerate(obj.decode(JobSetSpec, field).replicated_jobs)
    ]


def _queued_children(obj: Object) -> Iterator[Raw]:
    jobs = obj.decode(JobSetSpec, "spec").replicated_jobs
    if not any(names.QUEUE in job.template.metadata.labels for job in jobs):
        return
    if sum(job.replicas for job in jobs) > _MOST_CHILDREN:
        raise obj.error("spec.replicatedJobs", f"expected at most {_MOST_CHILDREN:,} Jobs")
    for index, job in enumerate(jobs):
        template = obj.decode(Raw, f"spec.replicatedJobs[{index}].template")
        raw = template | {"apiVersion": "batch/v1", "kind": "Job"}
        yield from (as_child(obj, raw, f"{obj.name}-{job.name}-{n}") for n in range(job.replicas))


JOB_SET = Integration(
    "jobset.x-k8s.io/jobset",
    _pod_sets,
    under("spec.replicatedJobs", "name", "replicas", *under("template.spec", *BATCH_FIELDS))
    + under("spec.replicatedJobs", "template.metadata")
    + under("status.replicatedJobsStatus", "name", "active", "ready", "succeeded"),
    finished=by_condition("Completed", "Failed"),
    ready=_is_ready,
    active=lambda obj: any(each.active for each in _statuses(obj)),
    staged=_is_staged,
    manager="jobset.sigs.k8s.io/jobset-controller",
    queued_children=_queued_children,
    suspend="spec.suspend",
    name_label="jobset.sigs.k8s.io/jobset-name",
    role_label="jobset.sigs.k8s.io/replicatedjob-name",
)
KIND = ("jobset.x-k8s.io", "JobSet")
INTEGRATIONS = {KIND: JOB_SET}
