"""The second half of a cycle: the bids are visited in order, each seeing what earlier ones took."""

from enum import Enum, auto

from msgspec import Struct

from apportion._admit.cache import preemption_history as feuds
from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import add_usage
from apportion._admit.cache.quota import Member, Usage
from apportion._admit.cache.workload import Holding
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.nomination import CANNOT_FIT, FITS, Bid
from apportion._admit.preemption import policy_text
from apportion._admit.scheduler.atomic import Fitting, Probes
from apportion._admit.topology.flavor import Claim
from apportion._model.pauses import Pausing
from apportion._model.workloads import Admission, Eviction

# Each preemption under a room makes every later visit dearer, so the cycle ends after this many.
_MOST_PROMISES = 8


class CycleResult(Struct):
    """What one scheduling cycle decided."""

    admitted: list[tuple[str, Admission]]
    evicted: list[Eviction]


class Turn(Enum):
    """How a head's turn ended."""

    ADMITTED = auto()
    PREEMPTED = auto()  # it waits for victims
    SKIPPED = auto()  # others took what it had counted on
    FAILED = auto()
    REFUSED = auto()  # by the room


class Round:
    """Quota that is only held, and victims that have only been chosen, last until `close`."""

    def __init__(self, books: Books, now: float, room: FitChecker | None, probes: Probes) -> None:
        self._books = books
        self._now = now
        self._fitting = Fitting(books.journal, room, probes) if room else None
        self.cycle = CycleResult([], [])
        self.is_full = False
        self._preemptors: list[Bid] = []
        self._holds: list[tuple[Member, Usage, tuple[Claim, ...]]] = []
        self._admitted: set[Holding] = set()
        self._victims: set[Holding] = set()
        self._untouchable: set[Holding] = set()  # both of those
        self._leaving: dict[Member, Usage] = {}  # what the victims use
        self._leaving_claims: list[Claim] = []
        self._victims_count = True

    def visit(self, bid: Bid) -> Pausing[tuple[Bid, Turn]]:
        """The bid as it finally stood, and what came of it."""
        if bid.verdict == CANNOT_FIT:
            return bid, Turn.FAILED
        if bid.victims and not self._victims.isdisjoint(bid.victims):
            bid = self._rebid(bid, self._untouchable, victims_count=False)
            if bid.verdict == FITS:
                self._hold(bid, bid.grant.usage)
                return bid, Turn.PREEMPTED
        elif bid.layout and self._has_quota(bid) and not self._has_place(bid):
            bid = self._rebid(bid, self._admitted, victims_count=True)
        if not bid.succeeds:
            self._reserve(bid)
            return bid, Turn.FAILED
        if not self._still_fits(bid):
            return bid, Turn.SKIPPED
        if self._fitting is None:
            return bid, self._preempt(bid) if bid.victims else self._admit(bid)
        return (yield from self._fit(bid, self._fitting))

    def count_victims(self, counted: bool) -> None:
        """Put the usage of this round's victims back into the accounts, or take it out."""
        if counted != self._victims_count:
            self._victims_count = counted
            for member, usage in self._leaving.items():
                member.charge(usage, 1 if counted else -1)
            self._books.floor.count(self._leaving_claims, 1 if counted else -1)

    def close(self) -> CycleResult:
        books = self._books
        self.count_victims(True)
        for member, usage, claims in self._holds:
            member.charge(usage, -1)
            if claims:
                books.floor.count(claims, -1)
        for bid in self._preemptors:
            for victim, reason in bid.victims.items():
                if not victim.evicting:
                    self._evict(bid, victim, reason)
        return self.cycle

    def _rebid(self, bid: Bid, excluded: set[Holding], *, victims_count: bool) -> Bid:
        self.count_victims(victims_count)
        bidder = self._books.bidder(bid.entry, bid.queue)
        bidder.keep_to(bid.choice)
        bidder.excluded = excluded
        return bidder.bid()

    def _fit(self, bid: Bid, fitting: Fitting) -> Pausing[tuple[Bid, Turn]]:
        if bid.victims and (yield from fitting.frees_enough(bid)):
            return bid, self._preempt(bid)
        if not bid.victims and (yield from fitting.take(bid)):
            return bid, self._admit(bid)
        bidder = self._books.bidder(bid.entry, bid.queue)
        bidder.excluded = self._untouchable
        other = yield from fitting.rebid(bidder, bid)
        if other is None:
            return bid, Turn.REFUSED
        if other.victims:
            return other, self._preempt(other)
        return other, self._admit(other) if (yield from fitting.take(other)) else Turn.REFUSED

    @property
    def _evicts(self) -> int:
        return sum(any(not each.evicting for each in bid.victims) for bid in self._preemptors)

    def _still_fits(self, bid: Bid) -> bool:
        if bid.victims and not self._victims.isdisjoint(bid.victims):
            return False
        return self._has_quota(bid) and (bid.layout is None or self._has_place(bid))

    def _has_quota(self, bid: Bid) -> bool:
        if self._leaving:
            self.count_victims(False)
        return bid.has_quota()

    def _has_place(self, bid: Bid) -> bool:
        assert bid.layout is not None
        self.count_victims(False)
        claims = [claim for victim in bid.victims for claim in victim.claims]
        self._books.floor.count(claims, -1)
        holds = bid.layout.still_holds()
        self._books.floor.count(claims, 1)
        return holds

    def _admit(self, bid: Bid) -> Turn:
        holding = self._books.admit(bid, self._now)
        self._admitted.add(holding)
        self._untouchable.add(holding)
        self.cycle.admitted.append((bid.entry.workload.key, holding.admission))
        return Turn.ADMITTED

    def _preempt(self, bid: Bid) -> Turn:
        self.count_victims(False)
        for victim in bid.victims:
            victim.queue.member.charge(victim.usage, -1)
            add_usage(self._leaving.setdefault(victim.queue.member, {}), victim.usage, 1)
            if victim.claims:
                self._books.floor.count(victim.claims, -1)
                self._leaving_claims += victim.claims
        self._victims.update(bid.victims)
        self._untouchable.update(bid.victims)
        self._preemptors.append(bid)
        self._hold(bid, bid.grant.usage)
        if self._fitting:
            self._fitting.promise(bid)
            self.is_full = self._evicts >= _MOST_PROMISES
        return Turn.PREEMPTED

    def _reserve(self, bid: Bid) -> None:
        """A head that could not take quota back from borrowers keeps them off it meanwhile."""
        queue = bid.queue
        if bid.verdict == CANNOT_FIT or queue.spec.preemption.reclaim == "Any":
            return
        leaving = {} if self._victims_count else self._leaving.get(queue.member, {})
        usage = {}
        for slot, amount in bid.grant.usage.items():
            account = queue.member.accounts[slot]
            limit = account.ceiling if bid.height else account.quota
            left = amount if limit is None else limit - account.used - leaving.get(slot, 0)
            if left > 0:
                usage[slot] = min(amount, left)
        self._hold(bid, usage)

    def _hold(self, bid: Bid, usage: Usage) -> None:
        claims = bid.claims
        if usage or claims:
            bid.queue.member.charge(usage, 1)
            if claims:
                self._books.floor.count(claims, 1)
            self._holds.append((bid.queue.member, usage, claims))

    def _evict(self, bid: Bid, victim: Holding, reason: str) -> None:
        books, entry = self._books, victim.entry
        books.amend(victim, victim.admission, evicting=True)
        feuds.note_eviction(books.journal, bid.queue.tree, bid.entry, entry)
        policy = policy_text(bid.queue.spec.preemption, reason)
        keys = entry.workload.key, bid.entry.workload.key
        self.cycle.evicted.append(
            Eviction(keys[0], victim.queue.name, reason, keys[1], policy, self._now)
        )
