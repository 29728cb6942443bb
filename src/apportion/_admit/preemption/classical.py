"""Preemption without fair sharing: from queues over their quota first, then from one's own."""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Member
from apportion._admit.cache.workload import Holding
from apportion._admit.preemption.preemptor import (
    RECLAMATION,
    WHILE_BORROWING,
    WITHIN_QUEUE,
    Search,
    Victims,
)

# Candidates come in this order. The preemptor has a claim on a neighbour if, below their common
# cohort, the preemptor's side stays within its quota.
_CLAIMED, _UNCLAIMED, _OWN = range(3)
_Sources = dict[Queue, tuple[int, Member | None]]  # each queue's tier, and that common cohort


class Classic(Search):
    _sources: _Sources
    _spares_neighbours = False

    def victims(self) -> Victims:
        for borrow in self._passes():
            victims: Victims = {}
            self._spares_neighbours = False
            for holding in self._candidates(borrow):
                victims[holding] = self._reason(holding)
                self.count(holding, -1)
                if self.fits(borrow):
                    return self.trimmed(victims, borrow)
                if not borrow and self._only_own_work_helps():
                    self._spares_neighbours = True
            self.restore(victims)
        return {}

    def attempts(self) -> Iterator[tuple[bool, Iterable[Holding]]]:
        return ((borrow, self._candidates(borrow)) for borrow in self._passes())

    def permit(self, holding: Holding) -> str:
        return self._reason(holding) if self._is_exposed(holding.queue) else ""

    def _passes(self) -> Iterator[bool]:
        """Gather the sources, and say for each pass whether the preemptor may borrow in it."""
        queue, accounts = self.queue, self.queue.member.accounts
        self._sources = {queue: (_OWN, None)} if self.lanes(queue) else {}
        if self.policy.reclaim == "Never" or not self._is_anyone_over():
            yield from (True,) if self._sources else ()
        elif self.policy.while_borrowing != "Never":
            self._add_neighbours(unclaimed=True)
            yield True
            if self._offers(_UNCLAIMED) and self._could_stay_within_quota():
                yield False
        else:
            under = all(accounts[slot].used < accounts[slot].quota for slot in self.short)
            stays_within = under and self._could_stay_within_quota()
            self._add_neighbours(unclaimed=stays_within)
            if stays_within and self._offers(_UNCLAIMED):
                yield from (True, False) if self._offers(_CLAIMED) else (False, True)
            elif self._sources:
                yield True

    def _only_own_work_helps(self) -> bool:
        """Once only borrowing is in the way, further neighbours would all be put back."""
        return self.has_place is None and self.fits(True)

    def _is_anyone_over(self) -> bool:
        for slot in self.short:
            account = self.queue.member.accounts[slot]
            while (parent := account.parent) is not None:
                if len(parent.over) > (account.member in parent.over):
                    return True
                account = parent
        return False

    def _could_stay_within_quota(self) -> bool:
        """Whether the queue's own candidates hold enough to spare the preemptor from borrowing."""
        queue = self.queue
        for slot, amount in self.usage.items():
            account = queue.member.accounts[slot]
            excess = account.used + amount - account.quota
            for _, lane in self.lanes(queue) if excess > 0 else ():
                for holding in self.allowed(lane, self.bound(queue)):
                    excess -= holding.usage.get(slot, 0)
                    if excess <= 0:
                        break
            if excess > 0:
                return False
        return True

    def _add_neighbours(self, *, unclaimed: bool) -> None:
        side, rest, claim = self.queue.member, self.usage, False
        while (cohort := side.parent) is not None:
            if not claim:
                accounts = side.accounts
                claim = all(accounts[s].used + n <= accounts[s].quota for s, n in rest.items())
                if not claim and cohort.parent:
                    rest = {slot: accounts[slot].passed_up(n) for slot, n in rest.items()}
            if claim or unclaimed:
                source = (_CLAIMED if claim else _UNCLAIMED, cohort)
                for queue in self._borrowers(cohort, side):
                    self._sources[queue] = source
            side = cohort

    def _borrowers(self, cohort: Member, side: Member) -> Iterator[Queue]:
        """The queues under a cohort that are over quota, as is each cohort between."""
        queues = self.queue.tree.queues
        members = [member for member in self._over(cohort) if member is not side]
        for member in members:
            queue = queues.get(member.name)
            if queue is not None and queue.member is member:
                yield queue
            else:
                members += self._over(member)

    def _over(self, cohort: Member) -> set[Member]:
        accounts = cohort.accounts
        return set().union(*[accounts[slot].over for slot in self.short if slot in accounts])

    def _offers(self, tier: int) -> bool:
        """Whether a tier has any candidate."""
        return any(
            next(self.allowed(lane, self.bound(queue)), None)
            for queue, source in self._sources.items()
            if source[0] == tier
            for _, lane in self.lanes(queue)
        )

    def _candidates(self, borrow: bool) -> Iterator[Holding]:
        """The lanes merged. A queue drops out once the victims taken have ended its borrowing."""
        heap = []
        for queue, (tier, _) in self._sources.items():
            bound = self.bound(queue)
            if borrow and tier == _UNCLAIMED:
                bound = min(bound, self._borrowing_bound())
            for evicting, lane in self.lanes(queue):
                rest = self.allowed(lane, bound)
                if first := next(rest, None):
                    heap.append((not evicting, tier, first.rank, first, rest))
        heapify(heap)
        while heap:
            running, tier, _, holding, rest = heap[0]
            if self._is_exposed(holding.queue):
                yield holding
                if following := next(rest, None):
                    heapreplace(heap, (running, tier, following.rank, following, rest))
                    continue
            heappop(heap)

    def _is_exposed(self, queue: Queue) -> bool:
        common = self._sources[queue][1]
        if common and self._spares_neighbours:
            return False
        member = queue.member if common else None
        while member is not None and member is not common:
            if not member.borrows(self.short):
                return False
            member = member.parent
        return True

    def _borrowing_bound(self) -> float:
        """The priority that a preemptor which borrows keeps its neighbours' victims under."""
        if self.policy.while_borrowing == "Never":
            return -inf
        priority, most = self.entry.workload.priority, self.policy.max_priority_while_borrowing
        return priority if most is None else min(priority, most + 1)

    def _reason(self, holding: Holding) -> str:
        tier = self._sources[holding.queue][0]
        if tier == _OWN:
            return WITHIN_QUEUE
        if tier == _UNCLAIMED and holding.priority < self._borrowing_bound():
            return WHILE_BORROWING
        return RECLAMATION
