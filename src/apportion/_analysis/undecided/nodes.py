"""The work that competes with undecided work for nodes.

Work is affected if it could lose its room to the pods that undecided work may add, or find room
where such pods may not run. Another choice among the nodes that fit it is no other outcome.
"""

from collections.abc import Iterator
from functools import cache
from math import inf

import numpy as np
from msgspec import Struct

from apportion._analysis.undecided.entries import PlanEntries
from apportion._analysis.undecided.findings import PACK, PLACE, Findings
from apportion._capacity.arrays import Mask
from apportion._capacity.masks import NodeMasks
from apportion._engine import ClusterView
from apportion._model.devices import extended_resources
from apportion._model.packing import Packing
from apportion._model.pods import PodRequirements


class _Pods(Struct):
    """Equal pods of undecided work."""

    first: str  # the work that comes first among theirs
    nodes: Mask
    count: float = 0


def spread_through_nodes(entries: PlanEntries, found: Findings) -> None:
    for cluster in entries.engine.clusters():
        if cluster.knows_nodes and entries.nodes.get(cluster.name):
            _Cluster(entries, found, cluster).spread()


class _Cluster:
    def __init__(self, entries: PlanEntries, found: Findings, cluster: ClusterView) -> None:
        self._entries, self._found, self._cluster = entries, found, cluster
        self._nodes = entries.nodes[cluster.name]
        self._masks = NodeMasks(self._nodes)
        self._usable = cache(self._find_usable)
        self._packings: dict[str, list[Packing]] = {}
        for key, outcomes in entries.open_packings.items():
            here = [p for each in outcomes for name, p in each.packings if name == cluster.name]
            if here:
                self._packings[key] = here

    def spread(self) -> None:
        """Work that is found to compete may itself take or leave room."""
        known = 0
        while known < (known := len(self._found.undecided)):
            self._add_competitors()

    def _add_competitors(self) -> None:
        wanted = self._wanted()
        taken = cache(lambda requirements: self._taken(requirements, wanted))
        for key, packings in self._decided() if wanted else ():
            asked = (each.template.requirements for p in packings for each in p.reservations)
            self._add(key, [rival for each in dict.fromkeys(asked) for rival in taken(each)])
        held = self._held() + list(wanted.values() if self._found.over_time else ())
        freed = cache(lambda requirements: self._freed(requirements, held))
        for key, packings in self._decided() if held else ():
            if any(each.unplaced for each in packings):
                asked = (each.template.requirements for each in self._entries.work[key].pod_sets)
                self._add(key, [rival for each in asked for rival in freed(each)])

    def _decided(self) -> list[tuple[str, list[Packing]]]:
        return [pair for pair in self._packings.items() if pair[0] not in self._found.undecided]

    def _add(self, key: str, rivals: list[str]) -> None:
        rank, is_any = self._entries.rank, self._found.over_time
        if rival := next((each for each in rivals if is_any or rank(each) <= rank(key)), ""):
            self._found.add_competitor(key, self._found.through(rival, PACK), PACK)

    def _rivals(self) -> list[str]:
        return sorted(self._found.undecided, key=lambda key: (self._entries.rank(key), key))

    def _wanted(self) -> dict[PodRequirements | None, _Pods]:
        """The pods that undecided work may add to those of the plan. None stands for any size."""
        wanted: dict[PodRequirements | None, _Pods] = {}
        for key in self._rivals():
            for asked, count in self._may_add(key):
                nodes = self._usable(asked) if asked else np.full(len(self._nodes), True)
                wanted.setdefault(asked, _Pods(key, nodes)).count += count
        return wanted

    def _may_add(self, key: str) -> Iterator[tuple[PodRequirements | None, float]]:
        entries, name, work = self._entries, self._cluster.name, self._entries.work.get(key)
        if work and work.binding:
            is_here = bool(name) and self._found.is_undecided_by(key, PLACE)
        else:
            is_here = key.rpartition(":")[0] == name
        if not (is_here or key in self._packings):
            return
        if key in self._found.unsized:
            yield None, inf
        elif work and (packings := self._packings.get(key)):
            unplaced = sum(each.unplaced for each in packings)
            if unplaced:
                yield from (
                    (s.template.requirements, min(s.count, unplaced)) for s in work.pod_sets
                )
        elif work and (entries.is_open_at(key, "admit") or entries.is_open_at(key, "place")):
            yield from ((each.template.requirements, each.count) for each in work.pod_sets)

    def _taken(
        self, asked: PodRequirements, wanted: dict[PodRequirements | None, _Pods]
    ) -> list[str]:
        """The rivals, if their pods could take the room of more such pods than still fit."""
        nodes = self._masks.accepted(asked.claim)
        sharing = {shape: pods for shape, pods in wanted.items() if (pods.nodes & nodes).any()}
        lost = sum(pods.count * _displaced(asked, shape) for shape, pods in sharing.items())
        is_short = lost > self._cluster.packer.fit_count(asked)
        return [pods.first for pods in sharing.values()] if is_short else []

    def _freed(self, asked: PodRequirements, held: list[_Pods]) -> list[str]:
        """A node that is too small counts too, since other new pods could move to it."""
        nodes = self._masks.selected(asked.claim) & self._usable(asked).any()
        return [pods.first for pods in held if (pods.nodes & nodes).any()]

    def _held(self) -> list[_Pods]:
        """The nodes that the plan gives to each piece of undecided work."""
        index = {node.name: at for at, node in enumerate(self._nodes)}
        held, seen = [], np.full(len(self._nodes), False)
        for key in self._rivals():
            nodes = np.full(len(self._nodes), False)
            nodes[[index[r.node] for p in self._packings.get(key, ()) for r in p.reservations]] = (
                True
            )
            if (nodes & ~seen).any():
                held.append(_Pods(key, nodes))
                seen |= nodes
        return held

    def _find_usable(self, asked: PodRequirements) -> Mask:
        """The nodes that would hold such a pod if empty. A flavor may add tolerations."""
        extended = extended_resources(asked.resource_claims)
        requests = [each for each in asked.requests.items() if each[0] not in extended]
        large = [all(n <= node.allocatable.get(r, 0) for r, n in requests) for node in self._nodes]
        usable: Mask = self._masks.selected(asked.claim) & np.array(large)
        return usable


def _displaced(asked: PodRequirements, other: PodRequirements | None) -> int:
    """The most pods like `asked` whose room one other pod can take."""
    if other is None:
        return 1
    shares = (-(-other.requests.get(name, 0) // n) for name, n in asked.requests.items())
    claims = other.resource_claims if asked.resource_claims else ()
    return max([1, *shares, sum(each.spec.most_devices for each in claims)])
