"""What is kept of jobs and Pods to tell whether an evicted Pod comes back."""

from apportion._manifests import kinds
from apportion._manifests.disruption import batch, operators, owners
from apportion._manifests.jobs import job_set, kubeflow
from apportion._manifests.objects import GroupKind
from apportion._manifests.redaction.masks import (
    OTHERS,
    Fields,
    at,
    fields_of,
    merged,
    placeholder,
    scalar,
)

_RETRIES = fields_of(batch.JobRetries)
_POLICY = merged(
    fields_of(batch.JobSetPolicy), at("rules.onJobFailureMessagePatterns", placeholder)
)


def _scalars(*paths: str) -> Fields:
    return merged(*(at(path, scalar) for path in paths))


def _kubeflow(kind: str) -> Fields:
    replicas = f"spec.{operators.replica_specs(kind)}.{OTHERS}.restartPolicy"
    return _scalars(
        replicas, "spec.runPolicy.backoffLimit", "status.replicaStatuses.Launcher.failed"
    )


BY_KIND: dict[GroupKind, Fields] = {
    kinds.POD: merged(
        _scalars("spec.restartPolicy"),
        at("spec.volumes", dict.fromkeys(("emptyDir", "hostPath"), lambda _: {})),
    ),
    kinds.JOB: merged(
        {"spec": _RETRIES, "status": fields_of(batch.JobFailures)},
        _scalars("status.startTime", "status.active"),
    ),
    job_set.KIND: merged(
        at("spec.replicatedJobs.template.spec", _RETRIES),
        at("spec.failurePolicy", _POLICY),
        _scalars("status.restartsCountTowardsMax"),
    ),
    **{kind: _kubeflow(kind[1]) for kind in kubeflow.INTEGRATIONS},
    owners.RAY_JOB: _scalars("spec.backoffLimit", "status.failed"),
    owners.LEADER_WORKER_SET: _scalars("spec.leaderWorkerTemplate.restartPolicy"),
    owners.VOLCANO_JOB: merged(
        {"spec": fields_of(operators.VolcanoRetries)}, _scalars("status.retryCount")
    ),
    owners.APP_WRAPPER: _scalars("status.resettingCount"),
}
