"""Names that lead to no object."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from apportion._audit.findings import Finding, Rule, Severity
from apportion._audit.setup import FleetSetup, QueueSetup, flavors_in, policy_subject, some
from apportion._files.schema import likely
from apportion._manifests import kinds
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind
from apportion._model.events import HUB

_RULES: dict[GroupKind, Rule] = {
    kinds.FLAVOR: "missing-flavor",
    kinds.CLUSTER_QUEUE: "missing-cluster-queue",
    kinds.LOCAL_QUEUE: "missing-local-queue",
    kinds.ADMISSION_CHECK: "missing-admission-check",
    kinds.TOPOLOGY: "missing-topology",
    kinds.PRIORITY_CLASS: "missing-priority-class",
    kinds.WORKLOAD_PRIORITY_CLASS: "missing-priority-class",
    kinds.CLUSTER: "missing-cluster",
}
_INACTIVE = "the queue is inactive, and admits nothing"
_NEVER_ADMITTED = "it is never admitted"


class _Reference(NamedTuple):
    subject: str
    setup: QueueSetup
    kind: GroupKind
    name: str
    effect: str
    namespace: str = ""
    severity: Severity = "error"


def find(fleet: FleetSetup) -> Iterator[Finding]:
    unchecked: dict[tuple[QueueSetup, GroupKind], set[str]] = defaultdict(set)
    hints: dict[tuple[object, ...], str] = {}
    of_queues = (each for setup in fleet.queues.values() for each in _of_queues(setup))
    for references in of_queues, _of_work(fleet), _of_policies(fleet):
        for subject, setup, kind, name, effect, namespace, severity in references:
            is_cluster = kind == kinds.CLUSTER
            if not (fleet.knows_clusters if is_cluster else setup.knows(kind)):
                unchecked[setup, kind].add(name)
            elif not setup.has(kind, name, namespace):
                if (key := (setup, kind, name, namespace)) not in hints:
                    hints[key] = likely(name, setup.names(kind, namespace))
                path = f"{namespace}/{name}" if namespace else name
                message = f"names the {kind[1]} {path}, which does not exist"
                fix = f"create it, or correct the name{hints[key]}"
                yield Finding(_RULES[kind], severity, subject, message, effect, fix, name)
    for (setup, kind), wanted in unchecked.items():
        yield not_in_input(setup, kind, f"{some(wanted)} could not be looked up")


def not_in_input(setup: QueueSetup, kind: GroupKind, effect: str) -> Finding:
    message = f"{f'the member {setup.name}' if setup.name else 'the input'} has no {kind[1]}"
    subject = setup.subject(kind, "*")
    return Finding("kind-not-in-input", "note", subject, message, effect, "add them to the input")


def _of_queues(setup: QueueSetup) -> Iterator[_Reference]:
    hierarchy = setup.hierarchy
    for queue in hierarchy.queue_specs.values():
        subject = setup.subject(kinds.CLUSTER_QUEUE, queue.name)
        for name in flavors_in(queue):
            yield _Reference(subject, setup, kinds.FLAVOR, name, _INACTIVE)
        for rule in queue.checks:
            yield _Reference(subject, setup, kinds.ADMISSION_CHECK, rule.name, _INACTIVE)
    for cohort in hierarchy.cohort_specs.values():
        subject = setup.subject(kinds.COHORT, cohort.name)
        for name in flavors_in(cohort):
            yield _Reference(subject, setup, kinds.FLAVOR, name, "no queue can use that quota")
    for flavor in hierarchy.flavors.values():
        if flavor.topology:
            subject = setup.subject(kinds.FLAVOR, flavor.name)
            effect = "each queue that lists the flavor is inactive, and admits nothing"
            yield _Reference(subject, setup, kinds.TOPOLOGY, flavor.topology, effect)
    for path, local in setup.local_queues.items():
        subject, effect = setup.subject(kinds.LOCAL_QUEUE, path), "its work is never admitted"
        yield _Reference(subject, setup, kinds.CLUSTER_QUEUE, local.cluster_queue, effect)


def _of_work(fleet: FleetSetup) -> Iterator[_Reference]:
    """Only what may dangle, since an input can hold very many jobs."""
    for joined in fleet.fleet.join.all_work():
        job, work = joined.job, joined.work
        obj = job.obj if job else next(iter(joined.workloads.values()), None)
        if obj is None:
            continue
        setup = fleet.queues[obj.cluster]
        for workload in work.workloads[:1]:
            name, namespace = workload.queue, workload.namespace
            if name and f"{namespace}/{name}" not in setup.local_queues:
                effect = "it cannot queue again" if workload.admission else _NEVER_ADMITTED
                yield _Reference(obj.subject, setup, kinds.LOCAL_QUEUE, name, effect, namespace)
        if job is None:
            continue
        if work.workloads and (name := job.labels.get(names.PRIORITY_CLASS, "")):
            effect = "Kueue can make no Workload for it"
            yield _Reference(obj.subject, setup, kinds.WORKLOAD_PRIORITY_CLASS, name, effect)
        # Propagated pods are created in the members, whose classes the hub need not have.
        if not work.binding and (name := job.priority_class) and not name.startswith("system-"):
            effect = "the API server refuses its new Pods"
            yield _Reference(obj.subject, setup, kinds.PRIORITY_CLASS, name, effect)


def _of_policies(fleet: FleetSetup) -> Iterator[_Reference]:
    hub, known = fleet.queues[HUB], {cluster.name for cluster in fleet.clusters}
    for policy in fleet.fleet.policies:
        placement, subject = policy.placement.value, policy_subject(policy)
        if (wanted := policy.spec.schedule_priority) and wanted.is_supported:
            name, effect = wanted.priority_class_name, "Karmada makes no binding for its work"
            yield _Reference(subject, hub, kinds.PRIORITY_CLASS, name, effect)
        affinities = [
            *(tier for group in placement.affinities for tier in (group, *group.overflow)),
            *(affinity for affinity, _ in placement.weights),
        ]
        for name in {name for each in affinities for name in each.names} - known:
            effect = "its work has fewer clusters than was meant"
            yield _Reference(subject, hub, kinds.CLUSTER, name, effect, severity="warning")
        for name in {name for each in affinities for name in each.exclude} - known:
            effect = "that entry of `exclude` keeps its work from no cluster"
            yield _Reference(subject, hub, kinds.CLUSTER, name, effect, severity="note")
