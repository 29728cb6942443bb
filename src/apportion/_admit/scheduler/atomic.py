"""Atomic admission: finding flavors, a count and victims that give a real fit as well as quota."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.assigner import Bidder, cuts, reduced
from apportion._admit.flavors.nomination import CANNOT_FIT, FITS, PREEMPTS, Bid
from apportion._admit.preemption import Search, Victims
from apportion._admit.requests import Counts, Option
from apportion._admit.topology.assignment import Layout
from apportion._model.journal import Journal
from apportion._model.pauses import Pausing
from apportion._model.workloads import Assignment, Workload

_MOST_CHOICES = 64  # combinations of flavors that are tried for one count
# The room orders the cheapest candidates first, and eight times as many whenever those fail.
_FIRST_CANDIDATES = 128

# Whether a pending workload may fit once these have gone. It holds until a cycle decides anything.
Probes = dict[Entry, tuple[frozenset[Holding], bool]]


class Fitting:
    """The room during one cycle. What earlier preemptors count on is kept for them."""

    def __init__(self, journal: Journal, room: FitChecker, probes: Probes | None = None) -> None:
        self._journal = journal
        self._room = room
        self._probes = {} if probes is None else probes
        self._promises: list[Bid] = []

    def take(self, bid: Bid, *, keep: bool = True) -> Pausing[bool]:
        """Take room for a bid that needs no victims, unless that would break a promise."""
        if keep and not self._promises:
            return self._accepts(bid)
        with self._journal.transaction() as attempt:
            if not self._accepts(bid):
                return False
            with self._journal.transaction():
                if not (yield from self._keep_promises()):
                    return False
            if keep:
                attempt.commit()
        return True

    def promise(self, bid: Bid) -> None:
        self._promises.append(bid)

    def frees_enough(self, bid: Bid) -> Pausing[bool]:
        with self._journal.transaction():
            yield from self._keep_promises()
            yield from self._vacate(bid.victims)
            return self._accepts(bid)

    def rebid(self, bidder: Bidder, refused: Bid) -> Pausing[Bid | None]:
        """The best bid that has a real fit, now that the room has refused the queue's choice."""
        ask = bidder.entry.ask
        best = yield from self._bid_for(bidder, ask.counts, refused)
        low, high = 1, 0 if best else cuts(ask.counts, ask.least) + 1
        while low < high:
            middle = (low + high) // 2
            counts = reduced(ask.counts, ask.least, middle)
            if bid := (yield from self._bid_for(bidder, counts, refused)):
                best, high = bid, middle
            else:
                low = middle + 1
        return best

    def _bid_for(self, bidder: Bidder, counts: Counts, refused: Bid) -> Pausing[Bid | None]:
        at_once = bidder.queue.spec.fungibility.when_can_preempt == "MayStopSearch"
        later = []
        for bid in islice(_choices(bidder, counts), _MOST_CHOICES):
            tried = not refused.victims and (bid.counts, bid.choice) == (
                refused.counts,
                refused.choice,
            )
            has_quota = bid.verdict == FITS and not bid.short
            if has_quota and not tried and (yield from self.take(bid, keep=False)):
                return bid
            yield
            if not at_once:
                later.append(bid)
            elif (yield from self._find_victims(bidder, bid)):
                return bid
        for bid in later:
            if (yield from self._find_victims(bidder, bid)):
                return bid
        return None

    def _find_victims(self, bidder: Bidder, bid: Bid) -> Pausing[bool]:
        if not bidder.preempts or bid.verdict == CANNOT_FIT:
            return False
        # Work on any of its flavors may stand in its way, whatever quota is short.
        search = bidder.search_for(bid, bid.grant.usage, bid.grant.slots)
        with self._journal.transaction():
            yield from self._keep_promises()
            for borrow, rest in search.attempts():
                known = None if self._promises else self._probes.get(bid.entry)
                gone, may_fit = known or (frozenset(), True)
                candidates = rest if may_fit else list(rest)
                if not may_fit and gone.issuperset(candidates):
                    continue
                trial = _Trial(self._journal, self._room, bidder, bid, search, borrow)
                window: list[Holding] = []
                for window in _windows(candidates):
                    if victims := (yield from trial.run(window)):
                        bid.verdict, bid.victims = PREEMPTS, victims
                        if bid.order.placed:
                            bidder.lay_out(bid)
                        return True
                if not (self._promises or bid.queue.keeps_order or gone.issuperset(window)):
                    yield from self._probe(bid.queue, window)
        return False

    def _probe(self, queue: Queue, candidates: list[Holding]) -> Pausing[None]:
        """After a failed search, note which of the next heads cannot fit with all those gone.

        As many heads are tested as there are candidates, so this costs less than the search did.
        """
        gone = frozenset(candidates)
        with self._journal.transaction():
            yield from self._vacate(candidates)
            for batch in queue.line.ready[: len(candidates)]:
                entry = batch.members[0]
                self._probes[entry] = gone, _may_fit_on_any_flavor(self._room, entry, queue)
                yield

    def _accepts(self, bid: Bid) -> bool:
        return _takes(self._room, bid.entry.workload, bid.assignments)

    def _vacate(self, victims: Iterable[Holding]) -> Pausing[None]:
        for victim in victims:
            yield
            self._room.release(victim.entry.workload.key)

    def _keep_promises(self) -> Pausing[bool]:
        kept = True
        for bid in self._promises:
            yield from self._vacate(bid.victims)
            kept &= self._accepts(bid)
        return kept


def could_fit(room: FitChecker, entry: Entry, queue: Queue) -> bool:
    """False only if the room is sure to refuse the work unless it preempts."""
    order = entry.ask.order(queue.menu)
    if any(len(need.options) != 1 for need in order.needs):
        return True
    grant = order.grant(entry.ask.least, tuple([need.options[0] for need in order.needs]))
    return room.may_fit(entry.workload, grant.assignments)


def _may_fit_on_any_flavor(room: FitChecker, entry: Entry, queue: Queue) -> bool:
    order = entry.ask.order(queue.menu)
    return any(
        tried == _MOST_CHOICES
        or room.may_fit(entry.workload, order.grant(entry.ask.least, choice).assignments)
        for tried, choice in enumerate(product(*(need.options for need in order.needs)))
    )


def _takes(room: FitChecker, workload: Workload, assignments: tuple[Assignment, ...]) -> bool:
    return room.may_fit(workload, assignments) and room.reserve(workload, assignments) is None


def _choices(bidder: Bidder, counts: Counts) -> Iterator[Bid]:
    """The queue's choice of flavors, then its choices with one more of those ruled out."""
    bans: list[frozenset[Option]] = [frozenset()]
    seen = set()
    for banned in bans:
        bidder.banned = banned
        bid = bidder.assign(counts)
        if len(bid.choice) < len(bid.order.needs) or bid.choice in seen:
            continue
        seen.add(bid.choice)
        yield bid
        pairs = zip(bid.order.needs, bid.choice, strict=True)
        bans += [banned | {option} for need, option in pairs if len(need.options) > 1]


def _windows(candidates: Iterable[Holding]) -> Iterator[list[Holding]]:
    rest, size = iter(candidates), _FIRST_CANDIDATES
    window: list[Holding] = []
    while more := list(islice(rest, size - len(window))):
        window = window + more
        size *= 8
        yield window


class _Trial:
    """One search for victims, in the order that suits the room."""

    def __init__(
        self,
        journal: Journal,
        room: FitChecker,
        bidder: Bidder,
        bid: Bid,
        search: Search,
        borrow: bool,
    ) -> None:
        self._journal = journal
        self._room = room
        self._bidder = bidder
        self._bid = bid
        self._search = search
        self._borrow = borrow

    def run(self, candidates: list[Holding]) -> Pausing[Victims]:
        workloads = [each.entry.workload for each in candidates]
        first = yield from self._room.order_victims(
            self._bid.entry.workload, self._bid.grant.assignments, workloads
        )
        turn = {workload.key: at for at, workload in enumerate(first)}
        # Work that is already on its way out costs nothing more.
        order = sorted(
            candidates, key=lambda c: (not c.evicting, turn.get(c.entry.workload.key, len(turn)))
        )
        victims = yield from self._enough(order)
        needed = (yield from self._needed(list(victims))) if victims else []
        return {each: victims[each] for each in needed}

    def _enough(self, order: list[Holding]) -> Pausing[Victims]:
        """Evict in order until the bid fits. The room is asked at ever longer steps."""
        victims: Victims = {}
        due = 1
        with self._journal.transaction():
            for holding in order:
                if reason := self._search.permit(holding):
                    victims[holding] = reason
                    yield from self._evict([holding])
                    if len(victims) >= due and self._search.fits(self._borrow):
                        if self._has_room():
                            return victims
                        due = len(victims) * 5 // 4 + 1
            return victims if victims and self._fits() else {}

    def _needed(self, victims: list[Holding]) -> Pausing[list[Holding]]:
        """Those that cannot be put back, the last tried first.

        An undo cannot put back one victim alone, so each half is judged with the other evicted.
        """
        if self._fits():
            return []
        if len(victims) == 1:
            return victims
        early, late = victims[: len(victims) // 2], victims[len(victims) // 2 :]
        late = yield from self._needed_after(early, late)
        return (yield from self._needed_after(late, early)) + late

    def _needed_after(self, gone: list[Holding], rest: list[Holding]) -> Pausing[list[Holding]]:
        with self._journal.transaction():
            yield from self._evict(gone)
            return (yield from self._needed(rest))

    def _evict(self, victims: list[Holding]) -> Pausing[None]:
        for holding in victims:
            yield
            self._search.count(holding, -1)
            self._journal.on_undo(self._search.count, holding, 1)
            self._room.release(holding.entry.workload.key)

    def _fits(self) -> bool:
        return self._search.fits(self._borrow) and self._has_room()

    def _has_room(self) -> bool:
        bid = self._bid
        assignments = bid.grant.assignments
        if bid.order.placed and isinstance(layout := self._bidder.place(bid), Layout):
            assignments = layout.applied_to(assignments)
        with self._journal.transaction():
            return _takes(self._room, bid.entry.workload, assignments)
