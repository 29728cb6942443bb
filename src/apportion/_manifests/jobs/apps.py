"""A plain Pod, and the kinds that keep a number of Pods running."""

from collections.abc import Sequence

from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import MAIN, Integration, PodSetSpec, by_state, replicas
from apportion._manifests.objects import Object


def _pod(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    whole = field.removesuffix("spec").rstrip(".")
    return (PodSetSpec(MAIN, 1, obj.at(whole), whole),)


_FIELDS = ("spec.replicas", "spec.template", "spec.selector")
INTEGRATIONS = {
    kinds.POD: Integration(
        "pod",
        _pod,
        ("spec",),
        finished=by_state("status.phase", "Succeeded", "Failed"),
        deadline="spec.activeDeadlineSeconds",
    ),
    kinds.DEPLOYMENT: Integration("deployment", replicas, _FIELDS, unit="pod", allows_partial=True),
    kinds.REPLICA_SET: Integration("pod", replicas, _FIELDS, unit="pod", allows_partial=True),
    kinds.STATEFUL_SET: Integration(
        "statefulset",
        replicas,
        (*_FIELDS, "spec.volumeClaimTemplates", "spec.podManagementPolicy"),
        on_hold=lambda obj: obj.at("spec.replicas") == 0,
        sequential=lambda obj: obj.at("spec.podManagementPolicy") != "Parallel",
        allows_partial=True,
    ),
}
