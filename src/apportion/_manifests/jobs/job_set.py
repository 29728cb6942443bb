"""JobSet."""

from collections.abc import Sequence

from apportion._files.schema import Count, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.batch import BATCH_FIELDS, BatchSpec
from apportion._manifests.jobs.integration import Integration, PodSetSpec, by_condition, under
from apportion._manifests.objects import Object


class _JobTemplate(Schema, frozen=True):
    spec: BatchSpec = BatchSpec()


class _ReplicatedJob(Schema, frozen=True):
    name: str
    replicas: Count = 1
    template: _JobTemplate = _JobTemplate()


class _JobSet(Schema, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()


class _ReplicatedStatus(Schema, frozen=True):
    name: str = ""
    succeeded: Count = 0


class _JobSetStatus(Schema, frozen=True):
    replicated_jobs_status: tuple[_ReplicatedStatus, ...] = ()


def _pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    statuses = obj.decode(_JobSetStatus, "status").replicated_jobs_status
    succeeded = {each.name: each.succeeded for each in statuses}
    return [
        PodSetSpec(
            job.name.lower(),
            job.replicas * job.template.spec.pods,
            job.template.spec.template,
            f"{field}.replicatedJobs[{index}].template.spec.template",
            done=min(succeeded.get(job.name, 0), job.replicas) * job.template.spec.pods,
        )
        for index, job in enumerate(obj.decode(_JobSet, field).replicated_jobs)
    ]


JOB_SET = Integration(
    "jobset.x-k8s.io/jobset",
    _pod_sets,
    under("spec.replicatedJobs", "name", "replicas", *under("template.spec", *BATCH_FIELDS))
    + under("status.replicatedJobsStatus", "name", "succeeded"),
    finished=by_condition("Completed", "Failed"),
    suspend="spec.suspend",
    name_label="jobset.sigs.k8s.io/jobset-name",
    role_label="jobset.sigs.k8s.io/replicatedjob-name",
)
KIND = ("jobset.x-k8s.io", "JobSet")
INTEGRATIONS = {KIND: JOB_SET}
