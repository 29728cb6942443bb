"""A plan's entries, indexed by the work and the settings that they depend on."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from apportion._engine import Engine
from apportion._manifests import Fleet
from apportion._model.outcome import (
    BindingOutcome,
    Outcome,
    PackingOutcome,
    WorkloadOutcome,
    scoped,
)
from apportion._model.queues import ClusterQueue, Flavor
from apportion._model.work import Work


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
        for event in fleet.events:
            value = event.value
            if type(value) is Work:
                self.work[value.key] = value
            elif type(value) is ClusterQueue:
                self.queues[scoped(event.cluster, value.name)] = value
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

    def is_open_at(self, work: str, stage: str) -> bool:
        return (
            (stage == "admit" and work in self.open_workloads)
            or (stage == "place" and work in self.open_bindings)
            or (stage == "pack" and work in self.open_packings)
        )

    def open_in(self, cluster: str, stage: str) -> Iterator[str]:
        """The work that is open in a cluster, at one stage or at any."""
        if stage in ("", "admit"):
            for key, workloads in self.open_workloads.items():
                if any(each.cluster == cluster for each in workloads):
                    yield key
        if stage in ("", "place") and not cluster:
            yield from self.open_bindings
        if stage in ("", "pack"):
            for key, packings in self.open_packings.items():
                if any(name == cluster for each in packings for name, _ in each.packings):
                    yield key

    def root_of(self, cluster: str, cohort: str) -> str:
        """The key of the cohort at the top of this one's tree."""
        seen: set[str] = set()
        while (usage := self.outcome.cohorts.get(scoped(cluster, cohort))) and usage.parent:
            if cohort in seen:
                return scoped(cluster, min(seen))
            seen.add(cohort)
            cohort = usage.parent
        return scoped(cluster, cohort)

    @cached_property
    def trees(self) -> dict[str, list[str]]:
        """The ClusterQueues under each root cohort."""
        found = defaultdict(list)
        for key, queue in self.queues.items():
            if queue.cohort:
                found[self.root_of(cluster_of(key, queue.name), queue.cohort)].append(key)
        return found


def cluster_of(key: str, name: str) -> str:
    """The member in a queue's or a flavor's key."""
    return key.removesuffix(name).removesuffix(":")
