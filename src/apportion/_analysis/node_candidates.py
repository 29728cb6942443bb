"""Guesses at what would give pods a node: more nodes, a toleration, or smaller pods."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from apportion._analysis.changes import MoreNodes, Recipe, SmallerPods, Tolerate
from apportion._analysis.edited_input import Original
from apportion._capacity import NodeTable
from apportion._engine.state import Site
from apportion._model.frozen import EMPTY
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.packing import PendingPods
from apportion._model.pods import PodRequirements
from apportion._model.quantities import CPU, GPU
from apportion._model.selectors import Toleration, untolerated

_EVERY_TAINT = (Toleration(operator="Exists"),)
# Kubernetes' own taints mark nodes that are cordoned or broken.
_NEVER_TOLERATED = "node.kubernetes.io/"


class NodeNeeds:
    def __init__(self, original: Original) -> None:
        self._empty: dict[str, NodeTable] = {}
        for event in original.events:
            if isinstance(event.value, Node):
                if event.cluster not in self._empty:
                    self._empty[event.cluster] = NodeTable(Journal())
                self._empty[event.cluster].put_node(event.value)

    def ways(self, sites: Sequence[Site], pods: Sequence[PendingPods]) -> Iterator[Recipe]:
        sites = [site for site in sites if site.name in self._empty]
        if not sites or not pods:
            return
        demand = min(pods, key=lambda d: max(_room(site, d) for site in sites) / (d.count or 1))
        shape = demand.template.requirements
        additions = [more for site in sites if (more := self._more_nodes(site, demand))]
        if additions:
            yield (min(additions, key=lambda more: (more.size, *_bulk(more.like))),)
        tolerant = replace(shape, claim=replace(shape.claim, tolerations=_EVERY_TAINT))
        for node in self._holding(sites, tolerant):
            taint = untolerated(node.taints, shape.claim.tolerations)
            if taint and not taint.key.startswith(_NEVER_TOLERATED):
                yield (Tolerate(taint),)
        if not additions and (smaller := self._smaller_pods(sites, shape)):
            yield smaller

    def _more_nodes(self, site: Site, demand: PendingPods) -> MoreNodes | None:
        """The fewest new nodes that hold the pods that lack room, and the smallest that do."""
        table = self._empty[site.name]
        fits = table.fits(demand.template.requirements)
        if not fits.any():
            return None
        lacking = max(demand.count - _room(site, demand), 1)
        count = -(-lacking // int(fits.max()))
        enough = np.flatnonzero(fits >= -(-lacking // count)).tolist()
        like = min((table.nodes[index] for index in enough), key=_bulk)
        return MoreNodes(site.name, like, size=count)

    def _smaller_pods(self, sites: Sequence[Site], shape: PodRequirements) -> Recipe:
        """Requests cut to the node that comes nearest to holding one pod."""

        def part_held(node: Node) -> float:
            has = node.allocatable
            return min((has.get(name, 0) / n for name, n in shape.requests.items()), default=0)

        accepted = self._holding(sites, PodRequirements(EMPTY, shape.claim))
        node = max(accepted, key=part_held, default=None)
        if node is None or not part_held(node):
            return ()
        return tuple(
            SmallerPods(name, amount, node.allocatable[name])
            for name, amount in sorted(shape.requests.items())
            if amount > node.allocatable[name]
        )

    def _holding(self, sites: Sequence[Site], shape: PodRequirements) -> Iterator[Node]:
        """The nodes that would hold such a pod if they were empty."""
        for site in sites:
            table = self._empty[site.name]
            nodes = table.nodes
            yield from (nodes[index] for index in np.flatnonzero(table.fits(shape)).tolist())


def _room(site: Site, demand: PendingPods) -> int:
    return site.packer.fit_count(demand.template.requirements)


def _bulk(node: Node) -> tuple[int, int]:
    return node.allocatable.get(GPU, 0), node.allocatable.get(CPU, 0)
