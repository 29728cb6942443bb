"""The work that competes with undecided work for quota.

Undecided work may take quota that the plan does not give it, or leave quota that the plan does.
Other work is affected only if that could change whether it has quota itself.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from math import inf

from msgspec import Struct

from apportion._analysis.undecided.entries import (
    FOR_QUOTA,
    PlanEntries,
    cause_of,
    cluster_of,
    is_open,
)
from apportion._analysis.undecided.findings import ADMIT, PLACE, Findings
from apportion._manifests.recorded import FlavorResource
from apportion._model.outcome import WorkloadOutcome
from apportion._model.quantities import PODS
from apportion._model.queues import ClusterQueue, Cohort, Quota
from apportion._model.undecided import Undecided

_Rank = tuple[float, float]
_FIRST: _Rank = (-inf, 0)


class Absent(Struct, frozen=True):
    """Quota that is held by work for which the plan has no Workload."""

    queue: str
    amounts: Mapping[FlavorResource, float] | None  # None if unknown, and empty if it only waits
    cause: Undecided


class _Demand(Struct):
    """What the undecided work of one queue may yet take of one flavor's resource."""

    cause: Undecided
    amount: float = 0
    rank: _Rank = (inf, 0)  # of its first Workload
    preemptor: float = -inf  # the highest priority among those that wait


def spread_through_quota(entries: PlanEntries, found: Findings, absent: Sequence[Absent]) -> None:
    touched = {entries.tree_of(each.queue) for each in absent}
    touched.update(
        entries.tree_of(key)
        for key, workloads in entries.by_queue.items()
        if any(each.work in found.undecided for each in workloads)
    )
    for name in sorted(touched & entries.trees.keys()):
        _Tree(entries, found, name).spread(
            each for each in absent if each.queue in entries.trees[name]
        )


class _Tree:
    """The ClusterQueues under one root cohort, or one that has no cohort."""

    def __init__(self, entries: PlanEntries, found: Findings, name: str) -> None:
        self._entries, self._found = entries, found
        self._queues = {key: entries.queues[key] for key in entries.trees[name]}
        self._quotas = {key: dict(_quotas(queue)) for key, queue in self._queues.items()}
        usage = entries.outcome.cluster_queues
        self._unused = {
            key: {(row.flavor, row.resource): row.nominal - row.reserved for row in usage[key].rows}
            for key in self._queues
        }
        self._is_fair = any(usage[key].weighted_share is not None for key in self._queues)
        self._lent: Counter[FlavorResource] = Counter()  # what is free for any queue
        for key, quotas in self._quotas.items():
            for at, quota in quotas.items():
                unused, limit = self._unused[key].get(at, 0), quota.lending_limit
                self._lent[at] += unused if limit is None else min(unused, limit)
        self._has_limits = False  # whether a cohort limits what those under it may borrow
        for key, cohort in entries.cohorts.items():
            if entries.root_of(cluster_of(key, cohort.name), cohort.name) == name:
                for at, quota in _quotas(cohort):
                    self._lent[at] += quota.nominal
                    self._has_limits |= quota != Quota(quota.nominal)
        evictions = (
            e.eviction or e.restarted_after for q in self._queues for e in entries.by_queue[q]
        )
        self._preemptors = {each.preemptor for each in evictions if each}
        self._given = cache(self._find_given)
        self._given_in_all = cache(lambda at: sum(self._given(q, at)[1][-1] for q in self._queues))
        self._wanted: dict[FlavorResource, dict[str, _Demand]] = defaultdict(dict)  # by queue
        self._held: dict[FlavorResource, _Demand] = {}  # what may be given back
        self._heads: dict[str, _Demand] = {}  # by StrictFIFO queue, the first that may block it

    def spread(self, absent: Iterable[Absent]) -> None:
        for each in absent:
            unknown = dict.fromkeys(self._quotas[each.queue], inf)
            for at, amount in (unknown if each.amounts is None else each.amounts).items():
                self._want(each.queue, at, amount, _FIRST, each.cause)
            if not each.amounts and self._queues[each.queue].strict:
                self._heads[each.queue] = _Demand(each.cause, rank=_FIRST)
        rest = [(key, each) for key in self._queues for each in self._entries.by_queue.get(key, ())]
        rivals = [pair for pair in rest if self._is_rival(pair[1])]
        rest = [pair for pair in rest if not self._is_rival(pair[1])]
        while True:
            for queue, entry in rivals:
                self._count(queue, entry)
            causes = [self._cause(queue, entry) for queue, entry in rest]
            affected = [(pair, cause) for pair, cause in zip(rest, causes, strict=True) if cause]
            if not affected:
                return
            for (_, entry), cause in affected:
                self._found.add_competitor(entry.work, cause, ADMIT)
            if self._entries.engine.options.isolated:
                return
            # What a running victim frees goes to its preemptor.
            rivals = [pair for pair, _ in affected if is_open(pair[1])]
            rest = [pair for pair, cause in zip(rest, causes, strict=True) if not cause]

    def _is_rival(self, entry: WorkloadOutcome) -> bool:
        """A member admits propagated work only after it has been placed."""
        if self._entries.engine.options.isolated:
            return False
        is_placed = entry.cluster and self._entries.work[entry.work].binding
        if not self._found.is_undecided_by(entry.work, PLACE if is_placed else ADMIT):
            return False
        return is_open(entry) or any(not c.stage for c in self._found.undecided[entry.work].causes)

    def _count(self, queue: str, entry: WorkloadOutcome) -> None:
        cause, held = self._found.through(entry.work, ADMIT), _usage(entry)
        # In another order it may choose other victims, however little it asks for.
        causes = self._found.undecided[entry.work].causes
        is_reordered = entry.workload.key in self._preemptors and any(
            c.stage == "order" for c in causes
        )
        is_unsized = entry.work in self._found.unsized or is_reordered
        for at, amount in held.items():
            self._held.setdefault(at, _Demand(cause)).amount += amount
        if not (is_open(entry) or is_unsized):
            return
        requests, rank = _requests(entry), self._earliest_rank(queue, entry)
        # Work that may lose its quota to a competitor may then preempt, as waiting work may.
        may_preempt = is_unsized or not entry.admission or self._found.undecided[entry.work].shared
        for at in self._quotas[queue]:
            more = inf if is_unsized else 0 if at in held else requests.get(at[1], 0)
            if more or (may_preempt and at in held):
                demand = self._want(queue, at, more, rank, cause)
                if may_preempt:
                    demand.preemptor = max(demand.preemptor, entry.workload.priority)
        if self._queues[queue].strict:
            head = self._heads.setdefault(queue, _Demand(cause))
            head.rank = min(head.rank, rank)

    def _earliest_rank(self, queue: str, entry: WorkloadOutcome) -> _Rank:
        """Under admission fair sharing, any Workload may come first."""
        return _FIRST if self._queues[queue].is_usage_based else _rank(entry)

    def _want(
        self, queue: str, at: FlavorResource, amount: float, rank: _Rank, cause: Undecided
    ) -> _Demand:
        demand = self._wanted[at].setdefault(queue, _Demand(cause))
        if self._found.over_time:
            self._held.setdefault(at, _Demand(cause)).amount = inf
        demand.amount, demand.rank = demand.amount + amount, min(demand.rank, rank)
        return demand

    def _cause(self, queue: str, entry: WorkloadOutcome) -> Undecided | None:
        """Why this Workload could fare otherwise, if it could."""
        if eviction := entry.eviction or entry.restarted_after:
            by = self._entries.outcome.workloads.get(eviction.preemptor)
            if by and self._found.is_undecided_by(by.work, ADMIT):
                return self._found.through(by.work, ADMIT)
            if by and (held := next(filter(None, map(self._held.get, _usage(by))), None)):
                return held.cause  # its preemptor may find room without it
        if entry.admission and not entry.is_new:
            return self._preemptor_of(queue, entry)
        if not entry.admission and cause_of(entry.reason) not in FOR_QUOTA:
            return None
        if (head := self._heads.get(queue)) and head.rank <= _rank(entry):
            return head.cause
        return self._taken_from(queue, entry) if entry.admission else self._freed_for(queue, entry)

    def _free(self, queue: str, at: FlavorResource) -> float:
        """How much more the queue could take, or somewhat less."""
        unused, quota = self._unused[queue].get(at, 0), self._quotas[queue].get(at)
        if quota is None or not self._queues[queue].cohort:
            return unused
        limit = 0 if self._has_limits else quota.borrowing_limit
        kept = 0 if quota.lending_limit is None else max(unused - quota.lending_limit, 0)
        return min(self._lent[at] + kept, inf if limit is None else unused + limit)

    def _taken_from(self, queue: str, entry: WorkloadOutcome) -> Undecided | None:
        is_counted = not self._entries.engine.options.isolated  # in its queue's usage
        for at, amount in _usage(entry).items():
            free = self._free(queue, at) - (0 if is_counted else amount)
            wanted = self._wanted.get(at, {}).items()
            ahead = [each for key, each in wanted if key != queue or each.rank <= _rank(entry)]
            if ahead and sum(each.amount for each in ahead) > free:
                return ahead[0].cause
        return None

    def _freed_for(self, queue: str, entry: WorkloadOutcome) -> Undecided | None:
        requests, quotas, held = _requests(entry), self._quotas[queue], self._held
        cause = next((held[at].cause for at in quotas if at in held and at[1] in requests), None)
        policy = self._queues[queue].preemption
        if (
            cause is None
            or self._found.over_time
            or policy.within_queue != "Never"
            or policy.reclaim != "Never"
        ):
            return cause
        most: dict[str, float] = {}
        for at in quotas:
            free: float = self._unused[queue].get(at, 0)
            free += max(self._lent[at], 0) + max(-free, 0) if self._queues[queue].cohort else 0
            free += self._admitted_after(queue, at, self._earliest_rank(queue, entry))
            most[at[1]] = max(most.get(at[1], 0), free + (held[at].amount if at in held else 0))
        return cause if all(n <= most.get(name, inf) for name, n in requests.items()) else None

    def _admitted_after(self, queue: str, at: FlavorResource, rank: _Rank) -> float:
        """What the plan gives to work that may come after this rank of a queue."""
        ranks, totals = self._given(queue, at)
        return self._given_in_all(at) - totals[bisect_left(ranks, rank)]

    def _find_given(self, queue: str, at: FlavorResource) -> tuple[list[_Rank], list[int]]:
        """The ranks of a queue's new admissions in order, and the running total of their usage."""
        new = (each for each in self._entries.by_queue[queue] if each.is_new)
        given = sorted((_rank(e), _usage(e)[at]) for e in new if not self._is_rival(e))
        return [rank for rank, _ in given], [*accumulate((n for _, n in given), initial=0)]

    def _preemptor_of(self, queue: str, entry: WorkloadOutcome) -> Undecided | None:
        priority = entry.workload.priority
        for at in _usage(entry):
            wanted = self._wanted.get(at, {})
            total = sum(each.amount for each in wanted.values())
            for key, each in wanted.items():
                if each.preemptor == -inf or total <= self._free(key, at):
                    continue
                policy = self._queues[key].preemption
                rule: str = policy.within_queue if key == queue else policy.reclaim
                if key != queue:
                    may_borrow = self._is_fair or policy.while_borrowing != "Never"
                    may_reclaim = may_borrow or self._unused[key].get(at, 0) > 0
                    rule = rule if may_reclaim and self._unused[queue].get(at, 0) < 0 else "Never"
                is_newer = rule == "LowerOrNewerEqualPriority" and each.rank < _rank(entry)
                if rule == "Any" or is_newer or (rule != "Never" and each.preemptor > priority):
                    return each.cause
        return None


def _quotas(owner: ClusterQueue | Cohort) -> Iterator[tuple[FlavorResource, Quota]]:
    for group in owner.resource_groups:
        for flavor in group.flavors:
            yield from (((flavor.name, name), quota) for name, quota in flavor.quotas.items())


def _rank(entry: WorkloadOutcome) -> _Rank:
    return -entry.workload.priority, entry.workload.created


def _requests(entry: WorkloadOutcome) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in entry.workload.pod_sets:
        count = each.count - each.reclaimable
        total.update({PODS: count, **{name: n * count for name, n in each.charge.items() if n}})
    return total


def _usage(entry: WorkloadOutcome) -> Counter[FlavorResource]:
    total: Counter[FlavorResource] = Counter()
    for each in entry.admission.assignments if entry.admission else ():
        total.update({(each.flavors.get(name, ""), name): n for name, n in each.usage.items() if n})
    return total
