"""Choosing which work to preempt so that a gang fits on real nodes.

The search is greedy, on copies of the rows. Each node's candidate is the fewest victims, of the
lowest priority, without which one more pod fits there. The cheapest is taken until all pods fit.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import MOST_PODS, Ints
from apportion._capacity.node_info import NodeInfo
from apportion._model.packing import Gang, NodeReservation, PendingPods
from apportion._model.pods import PodRequirements, PodTemplate
from apportion._pack.cache import NodeCache
from apportion._pack.filters.inter_pod import InterPodFilters
from apportion._pack.filters.pod_index import ports_conflict
from apportion._pack.gangs import hardest_first
from apportion._pack.pod_set import EVEN, UNCAPPED


class _Victim(Struct, eq=False):
    owner: str
    priority: int
    position: int  # in the order given, which breaks ties
    allocations: dict[int, list[NodeReservation]]  # by row
    blocks: set[int] = set()  # the rows that it keeps the pod off, whatever is free there


class _Candidate(Struct):
    """The victims to preempt so that one more pod fits on one node."""

    victims: list[_Victim]
    gain: int  # pods that then fit, on any of the victims' nodes
    highest: int  # priority


class _CandidateHeap:
    """Each node's candidate, in a heap that is built again only when the costs change."""

    def __init__(self) -> None:
        self._by_row: dict[int, _Candidate] = {}
        self._heap: list[tuple[tuple[float, ...], int]] = []
        self._basis = (0, 0)  # the highest priority chosen so far, and the most gain that counts
        self._most_gain = 1

    def put(self, index: int, candidate: _Candidate | None) -> None:
        self._by_row.pop(index, None)
        if candidate:
            self._by_row[index] = candidate
            self._most_gain = max(self._most_gain, candidate.gain)
            if self._basis[1]:
                heappush(self._heap, (self._cost(candidate), index))

    def cheapest(self, floor: int, lacking: int) -> _Candidate | None:
        if (basis := (floor, min(lacking, self._most_gain))) != self._basis:
            self._basis = basis
            self._heap = sorted((self._cost(each), row) for row, each in self._by_row.items())
        while self._heap:
            cost, index = heappop(self._heap)
            if (candidate := self._by_row.get(index)) and self._cost(candidate) == cost:
                return candidate
        return None

    def _cost(self, candidate: _Candidate) -> tuple[float, ...]:
        floor, most_gain = self._basis
        per_pod = len(candidate.victims) / min(candidate.gain, most_gain)
        below = sum(victim.priority - candidate.highest for victim in candidate.victims)
        first = min(victim.position for victim in candidate.victims)
        return max(candidate.highest, floor), per_pod, candidate.highest, below, first


def order_victims(cache: NodeCache, gang: Gang, owners: Sequence[tuple[str, int]]) -> list[str]:
    search = _VictimSearch(cache, owners)
    for pods in hardest_first(cache, gang):
        search.free_for(pods, gang)
    spared = sorted((v for v in search.victims if v not in search.chosen), key=_lowest_first)
    return [victim.owner for victim in (*search.chosen, *spared)]


class _VictimSearch:
    def __init__(self, cache: NodeCache, owners: Sequence[tuple[str, int]]) -> None:
        self._cache, self._table = cache, cache.table
        self.victims: list[_Victim] = []
        self.chosen: dict[_Victim, None] = {}
        self._on: dict[int, list[_Victim]] = defaultdict(list)
        self._rows = list(self._table.rows)  # one that changes is replaced by a copy
        for position, (owner, priority) in enumerate(owners):
            victim = _Victim(owner, priority, position, {})
            self.victims.append(victim)
            for each in cache.allocations(owner):
                if row := self._table.row(each.node):
                    victim.allocations.setdefault(row.index, []).append(each)
        for victim in sorted(self.victims, key=_lowest_first):
            for index in sorted(victim.allocations):
                self._on[index].append(victim)

    def free_for(self, pods: PendingPods, gang: Gang) -> None:
        """Add victims to `chosen` until the pod set fits, or no victim helps."""
        self._pod, self._batch = pods.template.requirements, 1
        self._find_blockers(pods.template)
        most, count = self._most_per_node(pods), pods.count
        if gang.limit and gang.strategy in EVEN and not pods.domains:
            # A node is of use only if its whole share fits, so shares are counted, not pods.
            self._batch, count = min(max(count // gang.limit, 1), MOST_PODS), gang.limit
            most = np.minimum(most // self._batch, 1)
        elif gang.limit and gang.strategy not in UNCAPPED:
            most = np.minimum(most, min(gang.limit, MOST_PODS))
        everywhere = [(np.arange(len(most)), count)]
        for rows, lacking in self._cache.unfilled_domains("", pods) if pods.domains else everywhere:
            usable = rows[most[rows] > 0]
            self._most = dict(zip(usable.tolist(), most[usable].tolist(), strict=True))
            self._choose_for(lacking)

    def _choose_for(self, count: int) -> None:
        """Choose victims until `count` pods fit on the rows of `_most`."""
        table_rows = self._table.rows
        known = (self._table.fits(self._pod) // self._batch).tolist()
        fits = {
            index: min(known[index], most)
            if self._rows[index] is table_rows[index] and index not in self._blockers
            else self._fit(index, ())
            for index, most in self._most.items()
        }
        lacking = count - sum(fits.values())
        heap, lowest = _CandidateHeap(), min((each.priority for each in self.victims), default=0)
        stale = [index for index in self._on | self._blockers if index in fits]
        while lacking > 0:
            for index in stale:
                candidate = self._candidate(index, fits)
                heap.put(index, candidate)
                is_least = candidate and (len(candidate.victims), candidate.highest) == (1, lowest)
                if candidate and is_least and candidate.gain >= lacking:
                    break  # none can be cheaper
            floor = max((victim.priority for victim in self.chosen), default=lowest)
            if not (candidate := heap.cheapest(floor, lacking)):
                return
            freed = {index for victim in candidate.victims for index in victim.allocations}
            for index in freed:
                self._rows[index] = self._without(index, candidate.victims)
            self.chosen.update(dict.fromkeys(candidate.victims))
            stale = sorted(freed.union(*(v.blocks for v in candidate.victims)) & fits.keys())
            for index in stale:
                heap.put(index, None)
                before, fits[index] = fits[index], self._fit(index, ())
                lacking -= fits[index] - before
        self._occupy(fits, count)

    def _candidate(self, index: int, fits: dict[int, int]) -> _Candidate | None:
        needed = [victim for victim in self._blockers.get(index, ()) if victim not in self.chosen]
        others = [v for v in self._on.get(index, ()) if v not in self.chosen and v not in needed]
        if not (needed or others) or fits[index] >= self._most[index]:
            return None
        row, taken = self._without(index, needed), 0
        while self._fit_on(row) <= fits[index]:
            if taken == len(others):
                return None
            _add_victim(row, others[taken], -1)
            taken += 1
        # Remove all up to that priority, then put back the smallest first, to keep victims few.
        highest = max(victim.priority for victim in (*needed, *others[:taken]))
        allowed = [victim for victim in others if victim.priority <= highest]
        for victim in allowed[taken:]:
            _add_victim(row, victim, -1)
        allowed.sort(key=lambda v: (self._size(v, index), -v.priority, -v.position))
        for victim in allowed:
            _add_victim(row, victim, 1)
            if self._fit_on(row) <= fits[index]:
                _add_victim(row, victim, -1)
                needed.append(victim)
        gain = min(self._fit_on(row), self._most[index]) - fits[index]
        elsewhere = {other for victim in needed for other in victim.allocations if other != index}
        gain += sum(self._fit(other, needed) - fits[other] for other in elsewhere if other in fits)
        return _Candidate(sorted(needed, key=_lowest_first), gain, highest)

    def _fit(self, index: int, gone: Sequence[_Victim]) -> int:
        if any(v not in self.chosen and v not in gone for v in self._blockers.get(index, ())):
            return 0
        return min(self._fit_on(self._without(index, gone)), self._most[index])

    def _fit_on(self, row: NodeInfo) -> int:
        return row.fit(self._pod) // self._batch

    def _without(self, index: int, victims: Iterable[_Victim]) -> NodeInfo:
        row = self._rows[index].copy()
        for victim in victims:
            _add_victim(row, victim, -1)
        return row

    def _size(self, victim: _Victim, index: int) -> float:
        """How much of what the pod lacks on this node the victim uses."""
        free, batch = self._rows[index].free, self._batch
        return sum(
            min(each.template.requirements.requests.get(name, 0) * each.count / amount, batch)
            for name, amount in self._pod.requests.items()
            if amount * batch > max(free.get(name, 0), 0)
            for each in victim.allocations[index]
        )

    def _occupy(self, fits: dict[int, int], count: int) -> None:
        """Use the capacity, so that the gang's next pod set does not use it too."""
        for index in sorted((index for index in fits if fits[index]), key=fits.__getitem__):
            if count <= 0:
                return
            self._rows[index] = row = self._rows[index].copy()
            row.add(PodRequirements(self._pod.requests), min(fits[index], count) * self._batch)
            count -= fits[index]

    def _most_per_node(self, pods: PendingPods) -> Ints:
        """What labels, taints and the pods that cannot be victims let each node take."""
        template = pods.template
        most = self._table.masks.accepted(template.requirements.claim) * min(pods.count, MOST_PODS)
        if not self._has_filters:
            return most
        with self._cache.journal.transaction():
            for victim in self.victims:
                if victim.blocks:
                    self._cache.release(victim.owner)
            filters = InterPodFilters(self._table, self._cache.pod_index, template)
            return filters.upper_bound(most) * (filters.allowed() if pods.count == 1 else 1)

    def _find_blockers(self, template: PodTemplate) -> None:
        """For each node, the victims whose ports or anti-affinity keep the pod off it."""
        self._blockers: dict[int, list[_Victim]] = {}
        self._has_filters = bool(InterPodFilters.of(self._table, self._cache.pod_index, template))
        for victim in self.victims:
            victim.blocks = self._blocked_rows(template, victim) if self._has_filters else set()
            for index in sorted(victim.blocks):
                self._blockers.setdefault(index, []).append(victim)

    def _blocked_rows(self, pod: PodTemplate, victim: _Victim) -> set[int]:
        selects, table = self._cache.pod_index.selects, self._table
        rows: set[int] = set()
        for index, allocations in victim.allocations.items():
            for other in {each.template for each in allocations}:
                if any(ports_conflict(a, b) for a in pod.host_ports for b in other.host_ports):
                    rows.add(index)
                for key in {
                    term.topology_key
                    for one, two in ((pod, other), (other, pod))
                    for term in one.anti_affinity
                    if selects(term, two.namespace, two.labels)
                }:
                    if (value := table.nodes[index].labels.get(key)) is not None:
                        rows.update(table.masks.domains((key,))[value,].tolist())
        return rows


def _add_victim(row: NodeInfo, victim: _Victim, sign: int) -> None:
    for each in victim.allocations.get(row.index, ()):
        row.add(each.template.requirements, sign * each.count, each)
        if each.claims:
            row.try_claims(each.claims, sign * each.count)


def _lowest_first(victim: _Victim) -> tuple[int, int]:
    return victim.priority, victim.position
