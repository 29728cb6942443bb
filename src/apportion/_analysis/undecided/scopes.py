"""The work that depends on an object of the input."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from apportion._analysis.undecided.entries import PlanEntries, cluster_of, is_open
from apportion._manifests import Fleet, kinds
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.karmada.policies import Policy, PolicyId, claiming_policy
from apportion._manifests.kueue import names
from apportion._manifests.kueue.workloads import priority_class_of
from apportion._manifests.objects import Ref
from apportion._model.errors import InputWarning, Stage
from apportion._model.events import HUB
from apportion._model.outcome import WorkloadOutcome, scoped
from apportion._model.queues import ClusterQueue


def _precedence(policy: Policy) -> tuple[bool, int]:
    return bool(policy.id[0]), policy.spec.priority


class Scopes:
    def __init__(self, fleet: Fleet, entries: PlanEntries) -> None:
        self._fleet, self._entries = fleet, entries
        self._reached: dict[tuple[tuple[str, ...], str], set[str]] = {}

    def reached_by(self, cause: InputWarning) -> set[str]:
        """The keys of the work that a warning leaves undecided."""
        at = cause.scope, cause.stage
        if at not in self._reached:
            cluster, group, kind, namespace, name = cause.scope
            keys = self._depending_on(cluster, (group, kind, namespace, name), cause.stage)
            self._reached[at] = {key for key in keys if self._entries.is_open_at(key, cause.stage)}
        return self._reached[at]

    def _depending_on(self, cluster: str, ref: Ref, stage: Stage) -> Iterable[str]:
        entries, group_kind, (namespace, name) = self._entries, ref[:2], ref[2:]
        if not ref[1]:
            return [name] if name else entries.open_in(cluster)
        if group_kind in kinds.QUEUE_SETTINGS:
            return (each.work for each in self._queued_under(cluster, ref) if is_open(each))
        if group_kind == kinds.CONFIGURATION:
            return entries.open_workloads_in(cluster)
        if group_kind == kinds.WORKLOAD_PRIORITY_CLASS:
            keys = entries.open_workloads_in(cluster)
            return (key for key in keys if self._has_priority_class(key, name))
        if group_kind == kinds.NAMESPACE:
            keys = entries.open_in(cluster)
            return (key for key in keys if key.rpartition(":")[2].startswith(f"{name}/"))
        if group_kind == kinds.NODE:
            return self._packed_on(cluster, name)
        if group_kind == kinds.CLUSTER:
            bindings = entries.open_bindings.items()
            return (key for key, e in bindings if not e.division or name in e.division.clusters)
        if group_kind in kinds.POLICIES and stage == "claimed":
            return self._claimed_from((namespace, name))
        if group_kind in kinds.POLICIES:
            return self._by_policy.get((namespace, name), ())
        return self._work_of(cluster, ref)

    def _has_priority_class(self, key: str, name: str) -> bool:
        if (joined := self._joined.get(key)) is None:  # a trace's job
            return False
        given = [priority_class_of(obj)[1] for obj in joined.workloads.values()]
        labels = joined.job.labels if joined.job else {}
        return name in (given or [labels.get(names.PRIORITY_CLASS, "default")])

    def _claimed_from(self, name: PolicyId) -> Iterator[str]:
        """The work that a policy would take from others, if it may preempt them."""
        policies = self._fleet.policies
        taker = policies.named(name)
        for other, keys in self._by_policy.items() if taker else ():
            holder = policies.named(other)
            # A policy in a namespace preempts a cluster-wide one whatever their priorities.
            if taker and holder and _precedence(taker) > _precedence(holder):
                for key in keys:
                    root = self._fleet.join.work(key).objects.root
                    if root and taker in policies.selecting(root):
                        yield key

    def _work_of(self, cluster: str, ref: Ref) -> list[str]:
        """The work that an object is part of, or else the object itself."""
        join, objects = self._fleet.join, self._fleet.join.containing(cluster, ref)
        if objects and not objects.joined and cluster != HUB:
            objects = join.objects(HUB, objects.ref) or objects
        if objects and objects.joined:
            keys = [each.work.key for each in objects.joined]
            pod = self._fleet.fleet_objects.get(cluster, ref) if len(keys) > 1 else None
            return [pod.key] if pod and pod.key in keys else keys
        obj = (objects and objects.root) or self._fleet.fleet_objects.get(cluster, ref)
        return [obj.key] if obj else []

    def _queued_under(self, cluster: str, ref: Ref) -> Iterator[WorkloadOutcome]:
        entries, group_kind, name = self._entries, ref[:2], ref[3]
        if group_kind == kinds.LOCAL_QUEUE:
            for each in entries.outcome.workloads.values():
                if (each.cluster, each.workload.namespace, each.workload.queue) == (
                    cluster,
                    *ref[2:],
                ):
                    yield each
        elif group_kind == kinds.CLUSTER_QUEUE:
            yield from entries.by_queue.get(scoped(cluster, name), ())
            if (queue := entries.queues.get(scoped(cluster, name))) and queue.cohort:
                yield from self._borrowers(cluster, queue.cohort)
        elif group_kind == kinds.COHORT:
            yield from self._borrowers(cluster, name)
        elif group_kind == kinds.ADMISSION_CHECK:
            yield from self._in_queues(cluster, lambda q: any(c.name == name for c in q.checks))
        elif group_kind == kinds.FLAVOR:
            yield from self._trying(cluster, name)
        else:
            for key, flavor in entries.flavors.items():
                if flavor.topology == name and cluster_of(key, flavor.name) == cluster:
                    yield from self._trying(cluster, flavor.name)

    def _in_queues(
        self, cluster: str, test: Callable[[ClusterQueue], bool]
    ) -> Iterator[WorkloadOutcome]:
        for key, queue in self._entries.queues.items():
            if cluster_of(key, queue.name) == cluster and test(queue):
                yield from self._entries.by_queue.get(key, ())

    def _borrowers(self, cluster: str, cohort: str) -> Iterator[WorkloadOutcome]:
        """The Workloads in a cohort's tree that their own queue's quota does not cover."""
        entries = self._entries
        for key in entries.trees.get(entries.root_of(cluster, cohort), ()):
            usage = entries.outcome.cluster_queues.get(key)
            borrows = usage and any(row.reserved > row.nominal for row in usage.rows)
            yield from (e for e in entries.by_queue.get(key, ()) if borrows or not e.admission)

    def _trying(self, cluster: str, flavor: str) -> Iterator[WorkloadOutcome]:
        """The Workloads that ask for a resource of the flavor, and got no earlier flavor."""
        for key, queue in self._entries.queues.items():
            for group in queue.resource_groups if cluster_of(key, queue.name) == cluster else ():
                listed = [each.name for each in group.flavors]
                if flavor not in listed:
                    continue
                earlier = set(listed[: listed.index(flavor)])
                for each in self._entries.by_queue.get(key, ()):
                    asked = {name for pods in each.workload.pod_sets for name in pods.charge}
                    assignments = each.admission.assignments if each.admission else ()
                    given = {a.flavors.get(r) for a in assignments for r in group.resources} - {
                        None
                    }
                    if asked.intersection(group.resources) and not (given and given <= earlier):
                        yield each

    def _packed_on(self, cluster: str, node: str) -> Iterator[str]:
        """The work that gets the node, or that lacks nodes in its cluster."""
        for key, entries in self._entries.open_packings.items():
            for at, packing in (pair for each in entries for pair in each.packings):
                on_node = any(each.node == node for each in packing.reservations)
                if at == cluster and (on_node or packing.unplaced):
                    yield key

    @cached_property
    def _joined(self) -> dict[str, JoinedWork]:
        return {each.work.key: each for each in self._fleet.join.all_work()}

    @cached_property
    def _by_policy(self) -> dict[PolicyId, list[str]]:
        found: dict[PolicyId, list[str]] = {}
        for joined in self._fleet.join.all_work():
            root, binding = joined.objects.root, joined.objects.binding
            claimed = claiming_policy(binding) if binding else None
            policy = self._fleet.policies.policy_for(root, claimed) if root else None
            if joined.work.binding and (name := policy.id if policy else claimed):
                found.setdefault(name, []).append(joined.work.key)
        return found
