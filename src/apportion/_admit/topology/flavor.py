"""The nodes, as topology-aware admission sees them.

Nodes, pods and claims are only filed until a flavor with a topology needs them. Its grid is then
a cache that follows every change and its undoing, so the grid itself is never journaled.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from apportion._admit.topology.domains import Hierarchy, Values
from apportion._capacity import NodeTable
from apportion._capacity.arrays import Ints
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.pods import Pod, PodRequirements
from apportion._model.quantities import PODS, total
from apportion._model.queues import Flavor
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import Domains, PodSet

_HOSTS = ""  # the scope of claims on hosts, which all flavors share


class Claim(NamedTuple):
    """Room that admitted pods take in one leaf domain."""

    scope: str  # the flavor, or _HOSTS
    leaf: Values
    shape: PodRequirements
    pods: int


def claims_of(flavor: str, pod_set: PodSet, domains: Domains) -> list[Claim]:
    shape = PodRequirements(pod_set.template.requirements.requests)
    if domains.levels[-1:] == (HOSTNAME,):
        return [Claim(_HOSTS, leaf[-1:], shape, pods) for leaf, pods in domains.counts]
    return [Claim(flavor, leaf, shape, pods) for leaf, pods in domains.counts]


class Grid:
    """One flavor's leaf domains. A leaf that is not a host pools the room of its nodes."""

    def __init__(self, flavor: Flavor, levels: tuple[str, ...], nodes: Iterable[Node]) -> None:
        self._flavor = flavor
        self._by_host = levels[-1] == HOSTNAME
        self.scope = _HOSTS if self._by_host else flavor.name
        self._levels = levels[-1:] if self._by_host else levels
        pools: dict[Values, list[Node]] = {}
        for node in sorted(nodes, key=lambda node: node.name):
            if _serves(node, flavor, levels):
                pools.setdefault(tuple(node.labels[key] for key in self._levels), []).append(node)
        paths = {leaf: tuple(pool[0].labels[key] for key in levels) for leaf, pool in pools.items()}
        self._leaves = sorted(pools, key=paths.__getitem__)
        self._hierarchy = Hierarchy(levels, [paths[leaf] for leaf in self._leaves])
        # A leaf's row goes by the name of its first node.
        self._row_of_leaf = {leaf: pool[0].name for leaf, pool in pools.items()}
        self._row_of_node = {node.name: pool[0].name for pool in pools.values() for node in pool}
        self._live, self._bare = NodeTable(Journal()), NodeTable(Journal())
        for first, *rest in pools.values():
            node = replace(first, allocatable=total(each.allocatable for each in (first, *rest)))
            for table in (self._live, self._bare):
                table.put_node(node if self._by_host else replace(node, taints=()))
        index = {node.name: at for at, node in enumerate(self._live.nodes)}
        self._rows = np.array([index[self._row_of_leaf[leaf]] for leaf in self._leaves], np.int64)

    def count_pod(self, pod: Pod, sign: int) -> None:
        if not pod.in_topology and (row := self._row_of_node.get(pod.node)):
            self._live.reserve(row, pod.template.requirements, sign)
            self._bare.reserve(row, pod.template.requirements, sign)

    def count_claim(self, claim: Claim, sign: int, *, bare: bool = False) -> None:
        if claim.scope == self.scope and (row := self._row_of_leaf.get(claim.leaf)):
            (self._bare if bare else self._live).reserve(row, claim.shape, sign * claim.pods)

    def still_holds(self, claim: Claim) -> bool:
        """Kueue's check at the end of a cycle, which leaves out the pods' own slots."""
        row = self._live.row(self._row_of_leaf[claim.leaf])
        assert row is not None
        requests = claim.shape.requests.items()
        return all(
            row.free.get(name, 0) >= each * claim.pods for name, each in requests if name != PODS
        )

    def place(self, pod_set: PodSet, count: int, *, bare: bool) -> Domains | int:
        """Domains for the pods, or else the most that would fit."""
        fits = self._fits(pod_set, self._bare if bare else self._live)
        dealt = self._hierarchy.deal(fits, pod_set.topology, count)
        if dealt is None:
            return self._hierarchy.most(fits, pod_set.topology)
        return Domains(
            self._levels, tuple(sorted((self._leaves[at], n) for at, n in dealt.items()))
        )

    def _fits(self, pod_set: PodSet, table: NodeTable) -> Ints:
        shape = PodRequirements(pod_set.template.requirements.requests)
        if self._by_host:
            claim = pod_set.template.requirements.claim
            tolerations = claim.tolerations + self._flavor.tolerations
            shape = replace(shape, claim=replace(claim, tolerations=tolerations, volumes=()))
        return table.fits(shape)[self._rows]


def _serves(node: Node, flavor: Flavor, levels: tuple[str, ...]) -> bool:
    return (
        node.ready
        and not node.unschedulable
        and flavor.node_labels.items() <= node.labels.items()
        and all(key in node.labels for key in levels)
    )


class Floor:
    """All nodes, with the pods and the claims on them."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._claimed: dict[tuple[str, Values, PodRequirements], int] = {}
        self._grids: dict[tuple[Flavor, tuple[str, ...]], Grid] = {}

    def set_node(self, name: str, node: Node | None) -> bool:
        """Whether that changed anything."""
        old = self._nodes.pop(name, None)
        if node:
            self._nodes[name] = node
        if old == node:
            return False
        self._grids.clear()
        self._journal.on_undo(self.set_node, name, old)
        return True

    def set_pod(self, key: str, pod: Pod | None) -> bool:
        """Whether that may have freed room."""
        old = self._pods.pop(key, None)
        if pod:
            self._pods[key] = pod
        if self._journal.recording:
            self._journal.on_undo(self.set_pod, key, old)
        if self._grids:
            for each, sign in ((old, -1), (pod, 1)):
                for grid in self._grids.values():
                    if each:
                        grid.count_pod(each, sign)
        return old is not None and not old.in_topology and old != pod

    def forget_grids(self) -> None:
        self._grids.clear()

    def count(self, claims: Iterable[Claim], sign: int) -> None:
        """Add claims, or with -1 take them away. Each undoes the other."""
        for claim in claims:
            key = (claim.scope, claim.leaf, claim.shape)
            if pods := self._claimed.pop(key, 0) + sign * claim.pods:
                self._claimed[key] = pods
            for grid in self._grids.values():
                grid.count_claim(claim, sign)

    def grid(self, flavor: Flavor, levels: tuple[str, ...]) -> Grid:
        grid = self._grids.get((flavor, levels))
        if grid is None:
            grid = self._grids[flavor, levels] = Grid(flavor, levels, self._nodes.values())
            for pod in self._pods.values():
                grid.count_pod(pod, 1)
            for key, pods in self._claimed.items():
                grid.count_claim(Claim(*key, pods), 1)
        return grid
