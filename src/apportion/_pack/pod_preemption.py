"""kube-scheduler's preemption: the node, and the pods of lower priority that must leave it.

In a plan, a reservation is a pod that has no node yet. kube-scheduler would have taken the
preemptor before it, so it yields first, to a pod that never preempts too, and is no victim.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from math import inf
from operator import attrgetter

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Mask, lru_method
from apportion._capacity.node_info import NodeInfo
from apportion._model.pods import PodRequirements, PodTemplate
from apportion._pack.cache import NodeCache, Resident
from apportion._pack.filters.inter_pod import InterPodFilters

_MOST_CANDIDATES = 100  # kube-scheduler looks no further either
_COST = attrgetter("cost")


class Candidate(Struct, frozen=True):
    index: int
    victims: list[Resident]
    cost: tuple[float, ...]  # the lowest is chosen


class _ByResources(Struct, eq=False):
    """For one kind of pod, the candidate on each node if requests alone mattered."""

    candidates: dict[int, Candidate] = {}
    version: int = -1


class PodPreemptor:
    """For one list of nodes. Candidates are kept, and sought again on the nodes that changed."""

    def __init__(self, cache: NodeCache) -> None:
        self.nodes, self.settings = cache.table.nodes, cache.settings
        self.bound_by_now = cache.bound_by_now
        self._cache, self._table = cache, cache.table
        self._by_resources = lru_method(self._unsearched, 16 * len(self.nodes))

    def choose(
        self, pod: PodTemplate, owner: str, among: Mask | None, *, evicts: bool
    ) -> Candidate | None:
        """The cheapest way to fit a pod that fits nowhere. Unless it `evicts`, no pod may stop."""
        table, index = self._table, self._cache.pod_index
        filters = InterPodFilters.of(table, index, pod)
        is_read = cache(filters.reads) if filters else None
        if (row := table.row(pod.nominated)) and (among is None or among[row.index]):
            held = [each for each in self._cache.residents(row.name) if self._is_held(pod, each)]
            if found := self._filtered(pod, row.index, held, owner):
                return found
        by_resources = self._current(pod.requirements, pod.priority, evicts=evicts)
        candidates: Iterable[Candidate] = by_resources.values()
        if among is not None:
            candidates = [each for each in candidates if among[each.index]]
        if not (filters and is_read):
            best = min(candidates, key=_COST, default=None)
            if best is None or not any(_is_own(each, owner) for each in best.victims):
                return best
        allowed = filters.allowed() if filters else np.ones(len(table), np.bool_)
        passed: list[Candidate] = []
        for each in sorted(candidates, key=_COST):
            lower = self._lower(each.index, pod.priority, evicts=evicts)
            if any(_is_own(r, owner) or (is_read and is_read(r.template)) for r in lower):
                passed += filter(None, [self._filtered(pod, each.index, lower, owner)])
            elif allowed[each.index]:
                passed.append(each)
            if len(passed) >= _MOST_CANDIDATES:
                break
        return min(passed, key=_COST, default=None)

    def _is_held(self, pod: PodTemplate, other: Resident) -> bool:
        """Whether another pod's room on the nominated node is kept for this one."""
        if other.pod:
            return other.pod.terminating and other.template.priority < pod.priority
        is_later = other.template.priority <= pod.priority and not other.template.nominated
        return is_later and other.is_planned

    def _unsearched(self, _pod: PodRequirements, _priority: int, _evicts: bool) -> _ByResources:
        return _ByResources()

    def _current(
        self, pod: PodRequirements, priority: int, *, evicts: bool
    ) -> dict[int, Candidate]:
        table, found = self._table, self._by_resources(pod, priority, evicts)
        version, changed = table.sync(), table.changed_since(found.version)
        if changed is None:
            rows = map(table.row, self._cache.pod_index.nodes_below(priority))
            found.candidates, changed = {}, {row.index for row in rows if row}
        for index in changed:
            lower = self._lower(index, priority, evicts=evicts)
            if candidate := self._candidate(pod, index, lower, lambda _: True):
                found.candidates[index] = candidate
            else:
                found.candidates.pop(index, None)
        found.version = version
        return found.candidates

    def _lower(self, index: int, priority: int, *, evicts: bool) -> list[Resident]:
        residents = self._cache.residents(self.nodes[index].name)
        return [r for r in residents if r.template.priority < priority and (evicts or r.is_planned)]

    def _filtered(
        self, pod: PodTemplate, index: int, lower: Sequence[Resident], owner: str
    ) -> Candidate | None:
        """The candidate on one node, under the filters that depend on other pods too."""
        table, pod_index, node = self._table, self._cache.pod_index, self.nodes[index].name
        lower = [each for each in lower if not _is_own(each, owner)]
        away: set[Resident] = set()

        def move(each: Resident, change: int) -> None:
            (away.add if change < 0 else away.remove)(each)
            pod_index.add(each.template, node, change, bool(each.pod and each.pod.terminating))

        def passes_with(each: Resident) -> bool:
            if each not in away:
                return True
            move(each, 1)
            if InterPodFilters(table, pod_index, pod).allowed()[index]:
                return True
            move(each, -1)
            return False

        filters = InterPodFilters(table, pod_index, pod)
        try:
            for each in lower:
                if filters.reads(each.template):
                    move(each, -1)
            if not InterPodFilters(table, pod_index, pod).allowed()[index]:
                return None
            return self._candidate(pod.requirements, index, lower, passes_with)
        finally:
            for each in list(away):
                move(each, 1)

    def _candidate(
        self,
        pod: PodRequirements,
        index: int,
        lower: Sequence[Resident],
        passes_with: Callable[[Resident], bool],
    ) -> Candidate | None:
        """Take all of `lower` away, and put back each that the pod still fits beside."""
        if not (lower and self._table.masks.accepted(pod.claim)[index]):
            return None
        row = self._table.rows[index].copy()
        for each in lower:
            _add(row, each, -1)
        if not row.fit(pod):
            return None
        over_budget = set(self._over_budget(lower))
        victims = []
        for each in sorted(lower, key=lambda r: r not in over_budget) if over_budget else lower:
            _add(row, each, 1)
            if not (row.fit(pod) and passes_with(each)):
                _add(row, each, -1)
                victims.append(each)
        return Candidate(index, victims, (*_cost(victims, over_budget), index))

    def _over_budget(self, pods: Sequence[Resident]) -> Iterator[Resident]:
        """The pods that a disruption budget would not allow, were all of them to go in order."""
        taken: Counter[tuple[str, str]] = Counter()
        for each in pods if self.settings.budgets else ():
            template, name = each.template, each.pod.key.partition("/")[2] if each.pod else ""
            is_counted = template.labels and not each.is_planned
            for budget in self.settings.budgets.get(template.namespace, ()) if is_counted else ():
                selector = budget.selector
                is_selected = (
                    selector and selector.requirements and selector.matches(template.labels)
                )
                if is_selected and name not in budget.disrupted:
                    taken[budget.namespace, budget.name] += 1
                    if taken[budget.namespace, budget.name] > budget.allowed:
                        yield each


def _add(row: NodeInfo, resident: Resident, count: int) -> None:
    """kube-scheduler preempts no pod for its claims' devices, but a planned one has none yet."""
    row.add(resident.template.requirements, count, resident.devices)
    if resident.is_planned and resident.devices.claims:
        row.try_claims(resident.devices.claims, count)


def _is_own(resident: Resident, owner: str) -> bool:
    """Pods that are packed together never displace each other."""
    return resident.pod is None and resident.owner == owner


def _cost(victims: Sequence[Resident], over_budget: set[Resident]) -> tuple[float, ...]:
    """Few over budget, then low priorities, then few victims, then those that started last."""
    running = [each for each in victims if not each.is_planned]
    priorities = [each.template.priority for each in running]
    highest = max(priorities, default=-inf)
    return (
        len(over_budget.intersection(running)),
        highest,
        sum(priorities) + 2**31 * len(running),
        len(running),
        -min((each.started for each in running if each.template.priority == highest), default=0),
        max((each.template.priority for each in victims if each.is_planned), default=-inf),
        len(victims),
    )
