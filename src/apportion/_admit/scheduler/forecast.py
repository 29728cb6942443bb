"""When waiting work will have room, if running work ends at its declared maximum run time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush, merge
from itertools import chain, groupby
from math import inf
from operator import attrgetter

from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import END, Queue, Reservation, add_usage
from apportion._admit.cache.pending import RANK
from apportion._admit.cache.quota import Member, Usage
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.nomination import FITS, Bid
from apportion._admit.scheduler.atomic import Fitting
from apportion._admit.topology.flavor import Claim
from apportion._model.pauses import Pausing, run_to_end

_GRANT, _CLAIMS = attrgetter("grant"), attrgetter("claims")
_MOST_AHEAD = 2000  # further back in the line than this, no estimate is made
_MOST_PASSERS = 8  # with this many noted, those that are not in the head's way are dropped


class Forecast:
    """It tries the future out in transactions, and leaves everything as it was."""

    def __init__(self, books: Books, now: float, room: FitChecker | None) -> None:
        self._books = books
        self._now = now
        self._room = room
        self._fitting = Fitting(books.journal, room) if room else None

    def fit(self, entry: Entry, queue: Queue) -> Bid | None:
        """What the work would get now without preempting. Nothing is taken."""
        bidder = self._books.bidder(entry, queue)
        bidder.preempts = False
        bid = bidder.bid()
        if bid.verdict != FITS:
            return None
        if self._fitting is None or run_to_end(self._fitting.take(bid, keep=False)):
            return bid
        return run_to_end(self._fitting.rebid(bidder, bid))

    def reservation(self, queue: Queue) -> Pausing[Reservation | None]:
        """For the first work in line that can ever start. The rest has no start to delay."""
        for batch in sorted(queue.line.batches.values(), key=RANK):
            head = batch.members[0]
            yield
            held = (yield from self._kept(head, queue)) or (yield from self._reserve(head, queue))
            if held.start != inf:
                return held
        return None

    def stands(self, held: Reservation, beside: Bid | None = None) -> Bid | None:
        """What the head gets at its start, even if other work that is admitted now runs on."""
        assert held.start is not None
        with self._books.journal.transaction():
            if beside:
                self._occupy(beside)
            self._free_quota(held.queue, held.start)
            for key in (*held.blockers, *held.passers):
                if self._room and self._ends_by(key, held.start):
                    self._room.release(key)
            return self.fit(held.head, held.queue)

    def estimate(self, entry: Entry, queue: Queue, ahead: list[Entry]) -> float | None:
        """When it starts if its queue is served in order and no other queue admits anything."""
        if len(ahead) > _MOST_AHEAD:
            return None
        if kept := run_to_end(self._kept(entry, queue)):
            return kept.start
        ends: list[tuple[float, str, Member, Usage, tuple[Claim, ...]]] = [
            (end, each.entry.workload.key, each.queue.member, each.usage, each.claims)
            for end, holdings in self._endings(queue)
            for each in holdings
        ]
        ends.sort(key=lambda each: each[:2])
        time = self._now
        with self._books.journal.transaction():
            for each in (*ahead, entry):
                if self._exceeds_quota(each, queue):
                    if each is entry or (queue.spec.strict and not queue.spec.backfill):
                        return None
                    continue
                while (bid := self.fit(each, queue)) is None:
                    if not ends:
                        return None
                    time, key, member, usage, claims = heappop(ends)
                    self._vacate(key, member, usage, claims)
                self._occupy(bid)
                if (limit := each.workload.max_run_time) is not None:
                    key = each.workload.key
                    heappush(ends, (time + limit, key, queue.member, bid.grant.usage, bid.claims))
        return time

    def _kept(self, head: Entry, queue: Queue) -> Pausing[Reservation | None]:
        """An earlier reservation, unless it has lapsed or the work that set its time has gone."""
        held = queue.reservation
        if held is None or held.head is not head or held.start is None or held.start < self._now:
            return None
        bid = self.stands(held) if self._ends_by(held.blockers[0], held.start) else None
        if bid is None or len(held.passers) < _MOST_PASSERS:
            return held if bid else None
        keys = [key for key in (*held.blockers, *held.passers) if self._ends_by(key, held.start)]
        blockers = yield from self._blockers(bid, keys, held.start)
        return Reservation(head, queue, held.start, blockers)

    def _reserve(self, head: Entry, queue: Queue) -> Pausing[Reservation]:
        """When it fits if nothing else is admitted. The start is infinity if it never will."""
        if self.fit(head, queue):
            return Reservation(head, queue, self._now)
        if self._exceeds_quota(head, queue):
            return Reservation(head, queue, inf)
        gone: list[str] = []
        with self._books.journal.transaction():
            for start, holdings in self._endings(queue):  # noqa: B007 - read after the loop
                for each in holdings:
                    self._vacate(
                        each.entry.workload.key, each.queue.member, each.usage, each.claims
                    )
                    gone.append(each.entry.workload.key)
                    yield
                if bid := self.fit(head, queue):
                    break
            else:
                known = all(len(q.endings) == len(q.holdings) for q in self._neighbours(queue))
                return Reservation(head, queue, inf if known else None)
        return Reservation(head, queue, start, (yield from self._blockers(bid, gone[::-1], start)))

    def _blockers(self, bid: Bid, gone: list[str], start: float) -> Pausing[tuple[str, ...]]:
        """The first of this work, whose end set the start, and as little else as gives a fit."""
        if self._room is None:
            return ()
        workloads = [self._books.entries[key].workload for key in gone]
        others = yield from self._room.order_victims(bid.entry.workload, bid.assignments, workloads)
        keys = list(dict.fromkeys(each.key for each in (workloads[0], *others)))
        with self._books.journal.transaction():
            self._free_quota(bid.queue, start)
            for count, key in enumerate(keys, 1):
                yield
                self._room.release(key)
                if self.fit(bid.entry, bid.queue):
                    return tuple(keys[:count])
        return tuple(keys)

    def _ends_by(self, key: str, time: float) -> bool:
        entry = self._books.entries.get(key)
        end = entry.holding.end if entry and entry.holding else None
        return end is not None and end[0] <= time

    def _free_quota(self, queue: Queue, time: float) -> None:
        """Of all the work that ends by then."""
        for each in self._neighbours(queue):
            ending = each.endings[: bisect_right(each.endings, time, key=lambda h: END(h)[0])]
            usage: Usage = {}
            for grant, holders in Counter(map(_GRANT, ending)).items():
                add_usage(usage, grant.usage, holders)
            claims = tuple(chain.from_iterable(filter(None, map(_CLAIMS, ending))))
            if usage or claims:
                self._shift(each.member, usage, claims, -1)

    def _exceeds_quota(self, entry: Entry, queue: Queue) -> bool:
        """Whether it could not fit even if nothing ran."""
        accounts, counts = queue.member.accounts, entry.ask.least
        return any(
            all(
                any(
                    each * counts[need.pod_set] > accounts[slot].most
                    for slot, each in option.charges
                )
                for option in need.options
            )
            for need in entry.ask.order(queue.menu).needs
        )

    def _neighbours(self, queue: Queue) -> list[Queue]:
        """The queues whose running work can be in the way."""
        if self._room or queue.menu.has_topology:
            return list(self._books.forest.queues.values())
        return queue.tree.all_queues

    def _endings(self, queue: Queue) -> Iterator[tuple[float, Iterable[Holding]]]:
        """Running work by the time it ends. What has overrun is taken to end now."""
        holdings = merge(*(each.endings for each in self._neighbours(queue)), key=END)
        return groupby(holdings, key=lambda each: max(END(each)[0], self._now))

    def _vacate(self, key: str, member: Member, usage: Usage, claims: tuple[Claim, ...]) -> None:
        self._shift(member, usage, claims, -1)
        if self._room:
            self._room.release(key)

    def _occupy(self, bid: Bid) -> None:
        self._shift(bid.queue.member, bid.grant.usage, bid.claims, 1)
        if self._fitting:
            run_to_end(self._fitting.take(bid))

    def _shift(self, member: Member, usage: Usage, claims: tuple[Claim, ...], sign: int) -> None:
        member.charge(usage, sign)
        self._books.floor.count(claims, sign)
        self._books.journal.on_undo(self._shift, member, usage, claims, -sign)
