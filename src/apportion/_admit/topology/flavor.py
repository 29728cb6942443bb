"""The nodes, as topology-aware scheduling sees them.

Nodes, pods and usage are only stored until a flavor with a topology needs them. Its
`TopologyFlavor` then follows every change and every undo, so it is never journaled itself.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from apportion._admit.requests import Levels
from apportion._admit.topology.domains import LevelValues, TopologyTree
from apportion._capacity import NodeTable
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.pods import Pod, PodRequirements
from apportion._model.quantities import PODS, total
from apportion._model.queues import Flavor
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import Admission, PodSet, TopologyAssignment

_HOSTS = ""  # the scope of usage on hosts, which all flavors share


class DomainUsage(NamedTuple):
    """The pods of one admitted pod set in one leaf domain."""

    scope: str  # the flavor, or _HOSTS
    leaf: LevelValues
    requirements: PodRequirements
    pods: int


TopologyUsage = tuple[DomainUsage, ...]


def usage_of(flavor: str, pod_set: PodSet, domains: TopologyAssignment) -> TopologyUsage:
    each = PodRequirements(pod_set.template.requirements.requests)
    if domains.levels[-1:] == (HOSTNAME,):
        return tuple(DomainUsage(_HOSTS, leaf[-1:], each, pods) for leaf, pods in domains.counts)
    return tuple(DomainUsage(flavor, leaf, each, pods) for leaf, pods in domains.counts)


def admitted_usage(admission: Admission, pod_sets: tuple[PodSet, ...]) -> Iterator[DomainUsage]:
    for given in admission.assignments:
        for pod_set in pod_sets:
            if given.domains and pod_set.name == given.pod_set:
                # Only one of its flavors has a topology, but they may not have been read yet.
                flavors = sorted(set(given.flavors.values()))
                usage = [u for f in flavors for u in usage_of(f, pod_set, given.domains)]
                yield from dict.fromkeys(usage)


class TopologyFlavor:
    """One flavor's leaf domains. A leaf that is not a host has the sum of its nodes' capacity."""

    def __init__(self, flavor: Flavor, levels: Levels, nodes: Iterable[Node]) -> None:
        self._flavor = flavor
        self._by_host = levels[-1] == HOSTNAME
        self._scope = _HOSTS if self._by_host else flavor.name
        self._levels = levels[-1:] if self._by_host else levels
        pools: dict[LevelValues, list[Node]] = {}
        for node in sorted(nodes, key=lambda node: node.name):
            if is_in_flavor(node, flavor, levels):
                pools.setdefault(tuple(node.labels[key] for key in self._levels), []).append(node)
        paths = {leaf: tuple(pool[0].labels[key] for key in levels) for leaf, pool in pools.items()}
        self._leaves = sorted(pools, key=paths.__getitem__)
        self._tree = TopologyTree(levels, [paths[leaf] for leaf in self._leaves])
        # Each leaf is one row of a table, named after its first node.
        self._row_of_leaf = {leaf: pool[0].name for leaf, pool in pools.items()}
        self._row_of_node = {node.name: pool[0].name for pool in pools.values() for node in pool}
        # `_empty` leaves out the usage of admitted workloads.
        self._live, self._empty = NodeTable(Journal()), NodeTable(Journal())
        for first, *rest in pools.values():
            node = replace(first, allocatable=total(each.allocatable for each in (first, *rest)))
            for table in (self._live, self._empty):
                table.put_node(node if self._by_host else replace(node, taints=()))
        index = {node.name: at for at, node in enumerate(self._live.nodes)}
        self._rows = np.array([index[self._row_of_leaf[leaf]] for leaf in self._leaves], np.int64)

    def add_pod(self, pod: Pod, sign: int) -> None:
        """Count a bound Pod, unless its workload's topology assignment already does."""
        if not pod.in_topology and (row := self._row_of_node.get(pod.node)):
            self._live.reserve(row, pod.template.requirements, sign)
            self._empty.reserve(row, pod.template.requirements, sign)

    def add_usage(self, usage: DomainUsage, sign: int, simulate_empty: bool = False) -> None:
        if usage.scope == self._scope and (row := self._row_of_leaf.get(usage.leaf)):
            table = self._empty if simulate_empty else self._live
            table.reserve(row, usage.requirements, sign * usage.pods)

    def fits(self, usage: DomainUsage) -> bool:
        """Kueue's check before it admits, which ignores the nodes' limit on pods."""
        row = self._live.row(self._row_of_leaf[usage.leaf])
        assert row is not None
        requests = usage.requirements.requests.items()
        return all(row.free.get(name, 0) >= n * usage.pods for name, n in requests if name != PODS)

    def assign(self, pod_set: PodSet, count: int, simulate_empty: bool) -> TopologyAssignment | int:
        """Domains for the pods, or else the most pods that would fit."""
        pod = PodRequirements(pod_set.template.requirements.requests)
        if self._by_host:
            claim = pod_set.template.requirements.claim
            tolerations = claim.tolerations + self._flavor.tolerations
            pod = replace(pod, claim=replace(claim, tolerations=tolerations, volumes=()))
        fits = (self._empty if simulate_empty else self._live).fits(pod)[self._rows]
        if (most := self._tree.max_pods(fits, pod_set.topology)) < count:
            return most
        assigned = self._tree.assign(fits, pod_set.topology, count).items()
        counts = tuple(sorted((self._leaves[at], pods) for at, pods in assigned))
        return TopologyAssignment(self._levels, counts)


def is_in_flavor(node: Node, flavor: Flavor, levels: Levels) -> bool:
    return (
        node.ready
        and not node.unschedulable
        and flavor.node_labels.items() <= node.labels.items()
        and all(key in node.labels for key in levels)
    )


class TopologyCache:
    """All nodes, with their bound Pods and the usage of admitted workloads."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._usage: dict[tuple[str, LevelValues, PodRequirements], int] = {}
        self._flavors: dict[tuple[Flavor, Levels], TopologyFlavor] = {}

    def set_node(self, name: str, node: Node | None) -> bool:
        """Put or remove a node. Returns whether that changed anything."""
        old = self._nodes.pop(name, None)
        if node:
            self._nodes[name] = node
        if old == node:
            return False
        self.invalidate_flavors()
        self._journal.on_undo(self.set_node, name, old)
        return True

    def nodes(self) -> Iterable[Node]:
        return self._nodes.values()

    def set_pod(self, key: str, pod: Pod | None) -> bool:
        """Put or remove a bound Pod. Returns whether that may have freed capacity."""
        old = self._pods.pop(key, None)
        if pod:
            self._pods[key] = pod
        self._journal.on_undo(self.set_pod, key, old)
        for flavor in self._flavors.values():
            if old:
                flavor.add_pod(old, -1)
            if pod:
                flavor.add_pod(pod, 1)
        return old is not None and not old.in_topology and old != pod

    def invalidate_flavors(self) -> None:
        self._flavors.clear()

    def add_usage(self, usages: Iterable[DomainUsage], sign: int) -> None:
        """Add usage, or with -1 subtract it. It is not journaled."""
        for usage in usages:
            key = (usage.scope, usage.leaf, usage.requirements)
            if pods := self._usage.pop(key, 0) + sign * usage.pods:
                self._usage[key] = pods
            for flavor in self._flavors.values():
                flavor.add_usage(usage, sign)

    def flavor(self, spec: Flavor, levels: Levels) -> TopologyFlavor:
        if (flavor := self._flavors.get((spec, levels))) is None:
            flavor = TopologyFlavor(spec, levels, self._nodes.values())
            self._flavors[spec, levels] = flavor
            for pod in self._pods.values():
                flavor.add_pod(pod, 1)
            for key, pods in self._usage.items():
                flavor.add_usage(DomainUsage(*key, pods), 1)
        return flavor
