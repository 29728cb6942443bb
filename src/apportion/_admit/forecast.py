"""When waiting work will have room, if running work ends at its declared maximum run time."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush, merge
from itertools import groupby
from math import inf

from apportion._admit.accounts import Member, Usage
from apportion._admit.bid import FITS, Bid
from apportion._admit.books import Books
from apportion._admit.entries import Entry, Holding
from apportion._admit.fitting import Fitting
from apportion._admit.queues import END, Queue
from apportion._admit.room import Room
from apportion._admit.topology import Claim

_MOST_AHEAD = 2000  # further back in the line than this, no estimate is made


class Forecast:
    """It tries the future out in transactions, and leaves everything as it was."""

    def __init__(self, books: Books, now: float, room: Room | None) -> None:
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
        if self._fitting is None or self._fitting.take(bid, keep=False):
            return bid
        return self._fitting.rebid(bidder, bid)

    def start(self, entry: Entry, queue: Queue) -> float | None:
        """When it fits if nothing else is admitted: None if unknown, and infinity if never."""
        if self.fit(entry, queue):
            return self._now
        if self._exceeds_quota(entry, queue):
            return inf
        with self._books.journal.transaction():
            for end, holdings in self._endings(queue):
                self._end(holdings)
                if self.fit(entry, queue):
                    return end
        known = all(len(each.endings) == len(each.holdings) for each in self._neighbours(queue))
        return inf if known else None

    def fits_at(self, time: float, entry: Entry, queue: Queue, beside: Bid) -> bool:
        """Whether it fits at that time although other work, admitted now, is still running."""
        with self._books.journal.transaction():
            self._occupy(beside)
            for end, holdings in self._endings(queue):
                if end > time:
                    break
                self._end(holdings)
            return self.fit(entry, queue) is not None

    def estimate(self, entry: Entry, queue: Queue, ahead: list[Entry]) -> float | None:
        """When it starts if its queue is served in order and no other queue admits anything."""
        if len(ahead) > _MOST_AHEAD:
            return None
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
        queues = self._books.forest.queues.values()
        if self._room or queue.menu.has_topology:
            return list(queues)
        return (
            [each for each in queues if each.tree is queue.tree] if queue.member.parent else [queue]
        )

    def _endings(self, queue: Queue) -> Iterator[tuple[float, Iterable[Holding]]]:
        """Running work by the time it ends. What has overrun is taken to end now."""
        holdings = merge(*(each.endings for each in self._neighbours(queue)), key=END)
        return groupby(holdings, key=lambda each: max(END(each)[0], self._now))

    def _end(self, holdings: Iterable[Holding]) -> None:
        for each in holdings:
            self._vacate(each.entry.workload.key, each.queue.member, each.usage, each.claims)

    def _vacate(self, key: str, member: Member, usage: Usage, claims: tuple[Claim, ...]) -> None:
        self._shift(member, usage, claims, -1)
        if self._room:
            self._room.vacate(key)

    def _occupy(self, bid: Bid) -> None:
        self._shift(bid.queue.member, bid.grant.usage, bid.claims, 1)
        if self._fitting:
            self._fitting.take(bid)

    def _shift(self, member: Member, usage: Usage, claims: tuple[Claim, ...], sign: int) -> None:
        member.charge(usage, sign)
        self._books.floor.count(claims, sign)
        self._books.journal.on_undo(self._shift, member, usage, claims, -sign)
