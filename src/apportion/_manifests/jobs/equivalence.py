"""Whether a Workload still asks for what its job needs."""

from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names
from apportion._manifests.kueue.construct import priority_class_fields
from apportion._manifests.objects import Object
from apportion._model.workloads import PodSet, Workload, assigned_counts


def equivalent_to_workload(job: Job, workload: Workload, obj: Object) -> bool:
    """`workload` was read from `obj`. A started job can only change size, so that is compared."""
    if len(workload.pod_sets) != len(job.pod_sets):
        return False
    pairs, admission = zip(job.charged_pod_sets, workload.pod_sets, strict=True), workload.admission
    if not job.is_stopped:
        granted = assigned_counts(admission.assignments) if admission else {}
        return all(
            own.count == asked.count or (asked.min_count and own.count == granted.get(asked.name))
            for own, asked in pairs
        )
    if any(_request(own) != _request(asked) for own, asked in pairs):
        return False
    return admission is not None or _has_same_queue_and_class(job, obj)


def _request(pod_set: PodSet) -> object:
    claim = pod_set.template.requirements.claim
    return pod_set.count, pod_set.min_count, pod_set.charge, claim, pod_set.topology


def _has_same_queue_and_class(job: Job, workload: Object) -> bool:
    spec = workload.raw["spec"]
    if job.labels.get(names.QUEUE) not in (None, "", spec.get("queueName")):
        return False
    # Without the label, the class may be a default one that was looked up at creation.
    if names.PRIORITY_CLASS not in job.labels:
        return True
    fields = priority_class_fields(job, workload.version)
    return all(spec.get(field) == value for field, value in fields.items())
