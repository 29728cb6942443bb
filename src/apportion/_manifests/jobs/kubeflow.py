"""The kinds of Kubeflow's training operator, which map each type of replica to its pods."""

from collections.abc import Sequence

from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import (
    Integration,
    PodSetSpec,
    Replicas,
    by_condition,
    has_condition,
)
from apportion._manifests.objects import Object

# The field that holds each kind's replicas, and the order of their types.
_KINDS = {
    "JAXJob": ("jaxReplicaSpecs", "worker"),
    "MPIJob": ("mpiReplicaSpecs", "launcher", "worker"),
    "PaddleJob": ("paddleReplicaSpecs", "master", "worker"),
    "PyTorchJob": ("pytorchReplicaSpecs", "master", "worker"),
    "TFJob": ("tfReplicaSpecs", "chief", "master", "ps", "worker", "evaluator"),
    "XGBoostJob": ("xgbReplicaSpecs", "master", "worker"),
}
_RANKS = {"podIndexLabel": "training.kubeflow.org/replica-index"}


def _is_active(obj: Object) -> bool:
    statuses = obj.at("status.replicaStatuses") or {}
    return any(each and each.get("active") for each in statuses.values())


def _integration(kind: str, name: str, *order: str) -> Integration:
    def rank(replica_type: str) -> tuple[int, str]:
        return (*order, replica_type.lower()).index(replica_type.lower()), replica_type

    def pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
        field = f"{field}.{name}"
        specs = obj.decode(dict[str, Replicas], field)
        return [
            PodSetSpec(
                each.lower(),
                specs[each].replicas,
                specs[each].template,
                f"{field}.{each}.template",
                ranks=_RANKS,
            )
            for each in sorted(specs, key=rank)
        ]

    return Integration(
        f"kubeflow.org/{kind.lower()}",
        pod_sets,
        (f"spec.{name}.*.replicas", f"spec.{name}.*.template"),
        finished=by_condition("Succeeded", "Failed"),
        ready=has_condition("Running"),
        active=_is_active,
        staged=lambda obj: obj.at("spec.launcherCreationPolicy") == "WaitForWorkersReady",
        manager=f"kubeflow.org/{'mpi' if kind == 'MPIJob' else 'training'}-operator",
        managed_by="spec.runPolicy.managedBy",
        suspend="spec.runPolicy.suspend",
        deadline="spec.runPolicy.activeDeadlineSeconds",
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        name_label="training.kubeflow.org/job-name",
        role_label="training.kubeflow.org/replica-type",
    )


INTEGRATIONS = {("kubeflow.org", kind): _integration(kind, *rest) for kind, rest in _KINDS.items()}
