"""Preemption under fair sharing: from whoever has borrowed most, while that evens the shares."""

from collections.abc import Iterable, Iterator
from heapq import merge

from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.fair_sharing import NOTHING, Share, share_of
from apportion._admit.cache.quota import Member, Usage
from apportion._admit.cache.workload import Holding
from apportion._admit.preemption.preemptor import (
    FAIR_SHARING,
    RECLAMATION,
    WITHIN_QUEUE,
    Search,
    Victims,
)
from apportion._model.queues import ShareStrategy

_Heads = dict[Member, Holding]  # each queue's next candidate


class Fair(Search):
    """Shares are taken as they would be with the preemptor admitted."""

    strategies: tuple[ShareStrategy, ...]
    _extras: dict[Member, Usage]  # the preemptor's queue and cohorts, and what it adds to each
    _shares: dict[Member, Share | None]
    _ours: dict[Member | None, Member]  # for each of those cohorts, its child on that path
    _evictions = 0

    def victims(self) -> Victims:
        streams = {queue.member: self._candidates(queue) for queue in self._sources()}
        heads = {member: first for member, rest in streams.items() if (first := next(rest, None))}
        if not heads:
            return {}
        self._measure()
        victims: Victims = {}
        refused: _Heads = {}
        if self._first_pass(heads, streams, victims, refused) or (
            len(self.strategies) > 1 and self._second_pass(refused, victims)
        ):
            return self.trimmed(victims, True)
        self.restore(victims)
        return {}

    def attempts(self) -> Iterator[tuple[bool, Iterable[Holding]]]:
        yield True, merge(*map(self._candidates, self._sources()), key=self._order)

    def permit(self, holding: Holding) -> str:
        if holding.queue is self.queue:
            return WITHIN_QUEUE
        self._measure()
        member = holding.queue.member
        while member not in self._extras:
            if self._share(member) is None or member.parent is None:
                return ""
            member = member.parent
        if self._reclaims():
            return RECLAMATION
        return FAIR_SHARING if any(self._passes(s, holding) for s in self.strategies) else ""

    def _sources(self) -> list[Queue]:
        reclaims = self.policy.reclaim != "Never"
        queues = self.queue.tree.queues.values() if reclaims else (self.queue,)
        return [each for each in queues if each is self.queue or each.member.borrows(self.short)]

    def _candidates(self, queue: Queue) -> Iterator[Holding]:
        lanes = [self.allowed(lane, self.bound(queue)) for _, lane in self.lanes(queue)]
        return lanes[0] if len(lanes) == 1 else iter(merge(*lanes, key=self._order))

    def _order(self, holding: Holding) -> tuple[bool, bool, tuple[int, float, str, str]]:
        return not holding.evicting, holding.queue is self.queue, holding.rank

    def _first_pass(
        self,
        heads: _Heads,
        streams: dict[Member, Iterator[Holding]],
        victims: Victims,
        refused: _Heads,
    ) -> bool:
        reclaims = self._reclaims()
        for member in self._targets(heads):
            holding: Holding | None = heads.pop(member)
            reason = WITHIN_QUEUE if member is self.queue.member else RECLAMATION
            if holding and reason == RECLAMATION and not reclaims:
                reason = FAIR_SHARING
                holding = self._first_to_pass(holding, streams[member], refused)
            if holding:
                if self._evict(holding, reason, victims):
                    return True
                if following := next(streams[member], None):
                    heads[member] = following
        return False

    def _first_to_pass(
        self, first: Holding, rest: Iterator[Holding], refused: _Heads
    ) -> Holding | None:
        member, strategy = first.queue.member, self.strategies[0]
        if self._passes(strategy, first):
            return first
        refused.setdefault(member, first)
        ours, theirs = self._sides(member)
        if strategy == "LessThanInitialShare" or self._level(ours) > self._level(theirs):
            return None  # the verdict does not depend on the candidate
        failed = first.usage
        for holding in rest:
            if holding.usage != failed and self._passes(strategy, holding):
                return holding
            failed = holding.usage
        return None

    def _second_pass(self, heads: _Heads, victims: Victims) -> bool:
        """Each queue may lose one more, if it is still better off than the preemptor's."""
        for member in self._targets(heads):
            holding = heads.pop(member)
            passes = self._passes("LessThanInitialShare", holding)
            if passes and self._evict(holding, FAIR_SHARING, victims):
                return True
        return False

    def _evict(self, holding: Holding, reason: str, victims: Victims) -> bool:
        victims[holding] = reason
        self._evictions += 1
        self.count(holding, -1)
        member: Member | None = holding.queue.member
        while member is not None:
            self._shares.pop(member, None)
            member = member.parent
        self._trace_preemptor()
        return self.fits(True)

    def _targets(self, heads: _Heads) -> Iterator[Member]:
        """Again and again, the queue reached by going down to the highest share."""
        path = [next(reversed(self._extras))]
        if path[0] is self.queue.member:
            while heads:
                yield path[0]
            return
        spent: set[Member] = set()
        while path and heads:
            queue, cohort = self._highest(path[-1], heads, spent)
            if cohort and not (queue and self._level(queue) > self._level(cohort)):
                path.append(cohort)
                continue
            if not queue:
                spent.add(path.pop())
                continue
            evictions = self._evictions
            yield queue
            if self._evictions != evictions:  # or else the shares on the way down still stand
                del path[1:]

    def _highest(
        self, parent: Member, heads: _Heads, spent: set[Member]
    ) -> tuple[Member | None, Member | None]:
        queues = [each for each in parent.queues if each in heads and self._is_exposed(each)]
        cohorts = [each for each in parent.cohorts if each not in spent and self._is_exposed(each)]
        top = max(map(self._level, queues), default=NOTHING)
        tied = (each for each in queues if self._level(each) == top)
        queue = min(tied, key=lambda each: self._order(heads[each]), default=None)
        return queue, max(cohorts, key=self._level, default=None)

    def _is_exposed(self, member: Member) -> bool:
        return member in self._extras or self._share(member) is not None

    def _passes(self, strategy: ShareStrategy, holding: Holding) -> bool:
        ours, theirs = self._sides(holding.queue.member)
        share = self._level(ours)
        if strategy == "LessThanInitialShare":
            return share < self._level(theirs)
        holding.queue.member.charge(holding.usage, -1)
        final = share_of(theirs) or NOTHING
        holding.queue.member.charge(holding.usage, 1)
        return share <= final

    def _sides(self, theirs: Member) -> tuple[Member, Member]:
        """The preemptor's and another queue's ancestors just below their common cohort."""
        while theirs.parent is not None and theirs.parent not in self._extras:
            theirs = theirs.parent
        return self._ours[theirs.parent], theirs

    def _reclaims(self) -> bool:
        accounts = self.queue.member.accounts
        return all(accounts[s].used + self.usage.get(s, 0) <= accounts[s].quota for s in self.short)

    def _measure(self) -> None:
        self._shares = {}
        self._trace_preemptor()
        self._ours = {member.parent: member for member in self._extras}

    def _trace_preemptor(self) -> None:
        member: Member | None = self.queue.member
        extra, self._extras = self.usage, {}
        while member is not None:
            self._extras[member] = extra
            extra = {slot: member.accounts[slot].passed_up(n) for slot, n in extra.items()}
            member = member.parent

    def _share(self, member: Member) -> Share | None:
        if member not in self._shares:
            self._shares[member] = share_of(member, self._extras.get(member))
        return self._shares[member]

    def _level(self, member: Member) -> Share:
        return self._share(member) or NOTHING
