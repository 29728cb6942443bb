"""What Kueue's and Karmada's webhooks, and the rules in their CRDs, refuse to create."""

from collections.abc import Callable, Iterator

from apportion._audit.findings import Finding
from apportion._audit.refusals import karmada
from apportion._audit.setup import FleetSetup
from apportion._manifests import FleetObjects, kinds
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS
from apportion._manifests.kueue.webhooks import jobs, queues, workloads
from apportion._manifests.objects import GroupKind, Object
from apportion._manifests.syntax import Refusals
from apportion._model.holds import RefusedByWebhook

_CHECKS: dict[GroupKind, Callable[[Object], Refusals]] = {
    **queues.CHECKS,
    **dict.fromkeys(kinds.POLICIES, karmada.policy),
}


def find(given: FleetObjects) -> Iterator[Finding]:
    for cluster in given.clusters.values():
        for obj in cluster.of(*_CHECKS):
            yield from _findings(obj.subject, _CHECKS[obj.group_kind](obj))
        for obj in cluster.of(*ALL_INTEGRATIONS, kinds.WORKLOAD):
            # Work that has been created was accepted, and Kueue may have edited it since.
            if not obj.meta.uid or (obj.cluster, obj.ref) in given.replaced:
                is_workload = obj.group_kind == kinds.WORKLOAD
                check = workloads.of_workload if is_workload else jobs.of_numbers
                yield from _findings(obj.subject, check(obj))


def of_joined_work(fleet: FleetSetup) -> Iterator[Finding]:
    for work in fleet.work:
        if work.workloads and isinstance(hold := work.workloads[0].hold, RefusedByWebhook):
            refusal = (hold.field, hold.problem, "correct that field")
            yield from _findings(fleet.subject_of(work.key), iter([refusal]))


def _findings(subject: str, refusals: Refusals) -> Iterator[Finding]:
    for field, problem, fix in refusals:
        effect = "the cluster refuses the object, and keeps any earlier version"
        message = f"{field}: {problem}"
        yield Finding("refused-by-webhook", "error", subject, message, effect, fix, field)
