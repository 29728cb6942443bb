"""A plan's entries, indexed by the work and the settings that they depend on."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from apportion._engine import Engine
from apportion._manifests import Fleet
from apportion._model.clusters import Cluster
from apportion._model.errors import Stage
from apportion._model.nodes import Node
from apportion._model.outcome import (
    BindingOutcome,
    Outcome,
    PackingOutcome,
    WorkloadOutcome,
    scoped,
)
from apportion._model.queues import ClusterQueue, Cohort, Flavor
from apportion._model.reasons import Reason
from apportion._model.work import Work

# The reasons to wait that depend on what other work holds.
FOR_QUOTA = frozenset(
    [
        "awaiting-turn",
        "awaiting-victims",
        "behind-head",
        "no-room-or-quota",
        "no-topology-fit",
        "preemption-would-loop",
        "quota-held-back",
        "short-of-quota",
        "would-delay-head",
    ]
)


def is_open(entry: WorkloadOutcome) -> bool:
    """Whether this plan decided on a Workload, and the cluster had not."""
    return entry.is_new if entry.admission else entry.workload.active or bool(entry.eviction)


class PlanEntries:
    """An entry is *open* if it is this plan's decision, and not one that the input records."""

    def __init__(self, fleet: Fleet, engine: Engine, outcome: Outcome) -> None:
        self.engine, self.outcome = engine, outcome
        self.work: dict[str, Work] = {}
        self.queues: dict[str, ClusterQueue] = {}  # by their keys in the plan
        self.flavors: dict[str, Flavor] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.clusters: dict[str, Cluster] = {}
        self.nodes: dict[str, list[Node]] = {}  # by cluster
        for event in fleet.events:
            value = event.value
            if type(value) is Work:
                self.work[value.key] = value
            elif type(value) is ClusterQueue:
                self.queues[scoped(event.cluster, value.name)] = value
            elif type(value) is Cohort:
                self.cohorts[scoped(event.cluster, value.name)] = value
            elif type(value) is Cluster:
                self.clusters[value.name] = value
            elif type(value) is Node:
                self.nodes.setdefault(event.cluster, []).append(value)
            elif type(value) is Flavor:
                self.flavors[scoped(event.cluster, value.name)] = value

    @cached_property
    def by_queue(self) -> dict[str, list[WorkloadOutcome]]:
        """All Workloads, by the key of their ClusterQueue."""
        found = defaultdict(list)
        for each in self.outcome.workloads.values():
            found[scoped(each.cluster, each.cluster_queue)].append(each)
        return found

    @cached_property
    def open_workloads(self) -> dict[str, list[WorkloadOutcome]]:
        """By work, as are the next two."""
        found: dict[str, list[WorkloadOutcome]] = {}
        for each in filter(is_open, self.outcome.workloads.values()):
            found.setdefault(each.work, []).append(each)
        return found

    @cached_property
    def open_bindings(self) -> dict[str, BindingOutcome]:
        entries = self.outcome.bindings
        return {
            key: entry
            for key, work in self.work.items()
            if work.binding and (entry := entries.get(work.binding.key))
            if not entry.binding.skip_reason
        }

    @cached_property
    def open_packings(self) -> dict[str, list[PackingOutcome]]:
        found: dict[str, list[PackingOutcome]] = {}
        for each in self.outcome.packing.values():
            if each.unplaced or each.adds_pods:
                found.setdefault(each.work, []).append(each)
        return found

    def is_open_at(self, work: str, stage: Stage) -> bool:
        if stage in ("", "claimed", "pods"):
            return True
        if stage == "over-quota":
            entry = self.open_bindings.get(work)
            return entry is not None and cause_of(entry.reason) == "federated-quota-exceeded"
        if stage in ("place", "any") and work in self.open_bindings:
            return True
        if stage in ("pack", "any") and work in self.open_packings:
            return True
        return any(self._is_open_to(each, stage) for each in self.open_workloads.get(work, ()))

    def _is_open_to(self, entry: WorkloadOutcome, stage: Stage) -> bool:
        queue = scoped(entry.cluster, entry.cluster_queue)
        match stage:
            case "order":
                return self.tree_of(queue) in self._contended
            case "topology":
                return queue in self.topologies
            case "unready":
                return entry.is_new and bool(self._unready.get(entry.cluster, set()) - {entry.work})
        return stage in ("admit", "any")

    @cached_property
    def _contended(self) -> set[str]:
        """The trees in which some work finds too little quota."""
        return {
            self.tree_of(key)
            for key, entries in self.by_queue.items()
            if any(each.eviction or cause_of(each.reason) in FOR_QUOTA for each in entries)
        }

    @cached_property
    def topologies(self) -> dict[str, set[str]]:
        """The keys of those that each ClusterQueue's flavors have, if any."""
        found: dict[str, set[str]] = {}
        for key, queue in self.queues.items():
            cluster = cluster_of(key, queue.name)
            for name in (each.name for group in queue.resource_groups for each in group.flavors):
                if (flavor := self.flavors.get(scoped(cluster, name))) and flavor.topology:
                    found.setdefault(key, set()).add(scoped(cluster, flavor.topology))
        return found

    @cached_property
    def _unready(self) -> dict[str, set[str]]:
        """By cluster, the admitted work whose pods are not ready, or will not be."""
        found, packing = defaultdict(set), self.outcome.packing
        for key, each in self.outcome.workloads.items():
            lacks_nodes = key in packing and packing[key].unplaced
            if each.admission and (each.workload.pods_ready is False or lacks_nodes):
                found[each.cluster].add(each.work)
        return found

    def open_workloads_in(self, cluster: str) -> Iterator[str]:
        for key, workloads in self.open_workloads.items():
            if any(each.cluster == cluster for each in workloads):
                yield key

    def open_in(self, cluster: str) -> Iterator[str]:
        """The work that is open in a cluster, at any stage."""
        yield from self.open_workloads_in(cluster)
        if not cluster:
            yield from self.open_bindings
        for key, packings in self.open_packings.items():
            if any(name == cluster for each in packings for name, _ in each.packings):
                yield key

    def rank(self, work: str) -> tuple[bool, int, float]:
        """The order in which work gets clusters and nodes. All queued work is first."""
        spec = self.work.get(work)
        if spec is None or spec.workloads:
            return False, 0, 0
        return True, -spec.priority, spec.created

    def root_of(self, cluster: str, cohort: str) -> str:
        """The key of the cohort at the top of this one's tree."""
        seen: set[str] = set()
        while (usage := self.outcome.cohorts.get(scoped(cluster, cohort))) and usage.parent:
            if cohort in seen:
                return scoped(cluster, min(seen))
            seen.add(cohort)
            cohort = usage.parent
        return scoped(cluster, cohort)

    def tree_of(self, queue: str) -> str:
        """What a ClusterQueue shares with all that it shares quota with."""
        spec = self.queues.get(queue)
        if spec and spec.cohort:
            return self.root_of(cluster_of(queue, spec.name), spec.cohort)
        return f"queue {queue}"

    @cached_property
    def trees(self) -> dict[str, list[str]]:
        """The keys of the ClusterQueues in each tree."""
        found = defaultdict(list)
        for key in self.queues:
            found[self.tree_of(key)].append(key)
        return found


def cause_of(reason: Reason | None) -> str:
    return str(reason.__struct_config__.tag) if reason else ""


def cluster_of(key: str, name: str) -> str:
    """The member in a queue's or a flavor's key."""
    return key.removesuffix(name).removesuffix(":")
