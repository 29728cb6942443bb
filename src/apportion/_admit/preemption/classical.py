"""Classical preemption: first from ClusterQueues that borrow, then from the preemptor's own."""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

from apportion._admit.cache.cluster_queue import ClusterQueueState, QuotaReservation
from apportion._admit.cache.quota import ResourceNode
from apportion._admit.preemption.preemptor import PreemptionReason, Preemptor, Victims

# Kueue's classes of candidates, in order. Another queue's are of the first class if, below the
# common cohort, the preemptor's side of the tree stays within its quota.
_HIERARCHY, _PRIORITY, _SAME_QUEUE = range(3)


class ClassicalPreemptor(Preemptor):
    # The queues with candidates: the class of those, and the cohort in common with the preemptor.
    _sources: dict[ClusterQueueState, tuple[int, ResourceNode | None]]
    _skips_other_queues = False

    def victims(self) -> Victims:
        for may_borrow, candidates in self.attempts():
            victims: Victims = {}
            self._skips_other_queues = False
            for candidate in candidates:
                victims[candidate] = self._reason(candidate)
                self.add_usage(candidate, -1)
                if self.fits(may_borrow):
                    return self.fill_back(victims, may_borrow)
                if not may_borrow and self._only_own_queue_helps():
                    self._skips_other_queues = True
            self.restore(victims)
        return {}

    def attempts(self) -> Iterator[tuple[bool, Iterable[QuotaReservation]]]:
        return ((may_borrow, self._candidates(may_borrow)) for may_borrow in self._plan_attempts())

    def reason_to_evict(self, candidate: QuotaReservation) -> PreemptionReason | None:
        return self._reason(candidate) if self._is_preemptible(candidate.queue) else None

    def _plan_attempts(self) -> Iterator[bool]:
        """Find the sources, and yield for each attempt whether the preemptor may borrow in it."""
        queue, quotas = self.queue, self.queue.node.quotas
        self._sources = {queue: (_SAME_QUEUE, None)} if self.candidates_in(queue) else {}
        if self.policy.reclaim == "Never" or not self._has_other_borrowers():
            yield from (True,) if self._sources else ()
        elif self.policy.while_borrowing != "Never":
            self._add_other_queues(by_priority=True)
            yield True
            if self._has_candidates(_PRIORITY) and self._could_avoid_borrowing():
                yield False
        else:
            is_under_quota = all(quotas[fr].used < quotas[fr].subtree_quota for fr in self.lacking)
            avoids_borrowing = is_under_quota and self._could_avoid_borrowing()
            self._add_other_queues(by_priority=avoids_borrowing)
            if avoids_borrowing and self._has_candidates(_PRIORITY):
                yield from (True, False) if self._has_candidates(_HIERARCHY) else (False, True)
            elif self._sources:
                yield True

    def _only_own_queue_helps(self) -> bool:
        """Once it would fit by borrowing, victims from other queues would all be filled back."""
        return self.fits_topology is None and self.fits(True)

    def _has_other_borrowers(self) -> bool:
        for fr in self.lacking:
            quota = self.queue.node.quotas[fr]
            while (parent := quota.parent) is not None:
                if len(parent.borrowers) > (quota.node in parent.borrowers):
                    return True
                quota = parent
        return False

    def _could_avoid_borrowing(self) -> bool:
        """Whether evicting all candidates of its own queue would bring that within its quota."""
        for fr, amount in self.usage.items():
            quota = self.queue.node.quotas[fr]
            excess = quota.used + amount - quota.subtree_quota
            for run in self.candidates_in(self.queue) if excess > 0 else ():
                for candidate in run:
                    excess -= candidate.usage.get(fr, 0)
                    if excess <= 0:
                        break
            if excess > 0:
                return False
        return True

    def _add_other_queues(self, *, by_priority: bool) -> None:
        side, usage, is_within_quota = self.queue.node, self.usage, False
        while (cohort := side.parent) is not None:
            if not is_within_quota:
                is_within_quota = not side.would_borrow(usage)
                if not is_within_quota and cohort.parent:
                    usage = side.usage_in_parent(usage)
            if is_within_quota or by_priority:
                source = (_HIERARCHY if is_within_quota else _PRIORITY, cohort)
                for queue in self._borrowing_queues(cohort, side):
                    self._sources[queue] = source
            side = cohort

    def _borrowing_queues(
        self, cohort: ResourceNode, side: ResourceNode
    ) -> Iterator[ClusterQueueState]:
        """The queues under a cohort's other children that borrow, as does each cohort between."""
        nodes = [node for node in self._borrowers(cohort) if node is not side]
        for node in nodes:
            queue = self.queue.tree.active_queues.get(node.name)
            if queue is not None and queue.node is node:
                yield queue
            else:
                nodes += self._borrowers(node)

    def _borrowers(self, cohort: ResourceNode) -> set[ResourceNode]:
        quotas = cohort.quotas
        return set().union(*[quotas[fr].borrowers for fr in self.lacking if fr in quotas])

    def _has_candidates(self, kind: int) -> bool:
        queues = (queue for queue, source in self._sources.items() if source[0] == kind)
        return any(next(run, None) for queue in queues for run in self.candidates_in(queue))

    def _candidates(self, may_borrow: bool) -> Iterator[QuotaReservation]:
        """All candidates in order. A queue drops out once its victims have ended its borrowing."""
        heap = []
        for queue, (kind, _) in self._sources.items():
            limit = self._limit_while_borrowing() if may_borrow and kind == _PRIORITY else inf
            for run in self.candidates_in(queue, limit):
                if first := next(run, None):
                    heap.append((not first.is_evicting, kind, first.rank, first, run))
        heapify(heap)
        while heap:
            is_running, kind, _, candidate, run = heap[0]
            if self._is_preemptible(candidate.queue):
                yield candidate
                if following := next(run, None):
                    heapreplace(heap, (is_running, kind, following.rank, following, run))
                    continue
            heappop(heap)

    def _is_preemptible(self, queue: ClusterQueueState) -> bool:
        common = self._sources[queue][1]
        if common and self._skips_other_queues:
            return False
        node = queue.node if common else None
        while node is not None and node is not common:
            if not node.is_borrowing(self.lacking):
                return False
            node = node.parent
        return True

    def _limit_while_borrowing(self) -> float:
        """A preemptor that borrows may evict from other queues only under this priority."""
        if self.policy.while_borrowing == "Never":
            return -inf
        priority, threshold = self.info.workload.priority, self.policy.max_priority_while_borrowing
        return priority if threshold is None else min(priority, threshold + 1)

    def _reason(self, candidate: QuotaReservation) -> PreemptionReason:
        kind = self._sources[candidate.queue][0]
        if kind == _SAME_QUEUE:
            return "InClusterQueue"
        if kind == _PRIORITY and candidate.priority < self._limit_while_borrowing():
            return "InCohortReclaimWhileBorrowing"
        return "InCohortReclamation"
