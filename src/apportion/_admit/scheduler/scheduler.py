"""Kueue's scheduling cycle, run only over the trees in which something has changed.

A cycle takes the head of each queue, works out all their bids against the same state, and visits
them in order. A tree rests once its heads and their flavor scans repeat with nothing decided.
"""

from collections.abc import Generator, Iterator

from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import Tree
from apportion._admit.cache.workload import Entry
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.assigner import Bidder
from apportion._admit.flavors.nomination import Bid
from apportion._admit.scheduler.atomic import Probes
from apportion._admit.scheduler.backfill import backfill
from apportion._admit.scheduler.cycle import CycleResult, Round, Turn
from apportion._admit.scheduler.evictions import inspect_holders
from apportion._admit.scheduler.heads import Head, Heads
from apportion._admit.scheduler.order import by_share
from apportion._model.pauses import Pausing


class Scheduler:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._agenda = books.agenda
        self._journal = books.journal
        self._heads = Heads(books)

    def cycle(
        self, now: float, room: FitChecker | None
    ) -> Generator[CycleResult | None, None, CycleResult | None]:
        """Run cycles until one decides something, or all is at rest."""
        agenda = self._agenda
        self._books.refresh()
        probes: Probes = {}
        while agenda or self._heads.patient:
            if agenda.room_grew:
                yield from self._retry_room(room)
            if agenda.holders:
                cycle = yield from inspect_holders(self._books, now)
            elif agenda.busy:
                cycle = yield from self._run(now, room, probes)
            else:
                cycle = yield from self._review(now, room)
            if cycle.admitted or cycle.evicted:
                return cycle
            if room and not self._can_skip_a_search(probes):
                yield cycle
        return None

    @property
    def has_work(self) -> bool:
        return bool(self._agenda or self._books.forest.stale or self._heads.patient)

    def _can_skip_a_search(self, probes: Probes) -> bool:
        """Whether the next cycle has a use for the probes, which a caller that stops would lose."""
        heads = (queue.line.head() for tree in self._agenda.busy for queue in tree.awake)
        return bool(probes) and any(head in probes and not probes[head][1] for head in heads)

    def _run(self, now: float, room: FitChecker | None, probes: Probes) -> Pausing[CycleResult]:
        self._journal.assign(self._heads, "cycle", self._heads.cycle + 1)
        for entry in self._agenda.preemptors if room else ():
            if entry.preempting and entry.queue and not entry.queue.inactive:
                # Its turn is what keeps the room that it counts on from other trees.
                self._journal.put(self._agenda.busy, entry.queue.tree, None)
        busy = list(self._agenda.busy)
        moved: set[Tree] = set()  # those in which this cycle changes something
        heads, bids = {}, []
        for tree in busy:
            for head in self._heads.of(tree, room, moved):
                if head:
                    heads[head.bidder.entry] = head
                    bids.append(head.bidder.bid())
                yield
        round_ = Round(self._books, now, room, probes)
        turns = []
        for bid in self._ordered(bids, round_, room is not None):
            turns.append((yield from round_.visit(bid)))
            yield
            if round_.is_full:
                break
        cycle = round_.close()
        if room and cycle.evicted:
            moved.update(busy)  # all trees share the room
            self._journal.assign(self._heads, "patient", True)
        yield from self._requeue(turns, heads, busy, moved)
        return cycle

    def _requeue(
        self,
        turns: list[tuple[Bid, Turn]],
        heads: dict[Entry, Head],
        busy: list[Tree],
        moved: set[Tree],
    ) -> Pausing[None]:
        stayed: dict[Tree, list[tuple[Bidder, Turn]]] = {}
        for bid, turn in turns:
            tree = bid.queue.tree
            if turn is Turn.ADMITTED or self._heads.put_back(heads[bid.entry], bid, turn):
                moved.add(tree)
            else:
                stayed.setdefault(tree, []).append((heads[bid.entry].bidder, turn))
            if turn is not Turn.ADMITTED:
                yield
        self._couple(moved)
        for tree in busy:
            if tree not in moved:
                self._heads.idle(tree, stayed.get(tree, []))
            elif tree.idle:
                self._journal.assign(tree, "idle", ())

    def _couple(self, moved: set[Tree]) -> None:
        """Trees share the nodes of a topology, so a head that holds some back rests last."""
        agenda = self._agenda
        if agenda.short_of_nodes and any(tree.has_topology for tree in moved):
            for queue in agenda.short_of_nodes:
                if queue in queue.tree.awake:
                    self._journal.put(agenda.busy, queue.tree, None)
                    moved.add(queue.tree)

    def _ordered(self, bids: list[Bid], round_: Round, atomic: bool) -> Iterator[Bid]:
        """In Kueue's order, but a victim never takes its room back before its preemptor's turn."""
        waiting = {bid.entry.workload.key for bid in bids if bid.entry.preempting}
        if not waiting:
            yield from self._by_rule(bids, round_)
            return
        # Under a room, what the victims left is all that is sure to fit their preemptor.
        first = [bid for bid in bids if atomic and bid.entry.preempting]
        last = [bid for bid in bids if not waiting.isdisjoint(bid.entry.displacers[-1:])]
        last = [bid for bid in last if bid not in first]
        apart = {*first, *last}
        for group in (first, [bid for bid in bids if bid not in apart], last):
            yield from self._by_rule(group, round_)

    def _by_rule(self, bids: list[Bid], round_: Round) -> Iterator[Bid]:
        if not self._books.forest.settings.fair_sharing:
            yield from sorted(bids, key=lambda bid: (bid.height, bid.entry.rank))
            return
        trees: dict[Tree, list[Bid]] = {}
        for bid in sorted(bids, key=lambda bid: bid.entry.rank):
            trees.setdefault(bid.queue.tree, []).append(bid)
        for rivals in trees.values():
            # Shares are taken with the victims still there.
            yield from by_share(rivals, lambda: round_.count_victims(True))

    def _retry_room(self, room: FitChecker | None) -> Pausing[None]:
        agenda = self._agenda
        queues = agenda.short_of_room
        self._journal.assign(agenda, "short_of_room", {})
        self._journal.assign(agenda, "room_grew", False)
        for queue in queues:
            if not queue.inactive:
                if not queue.tree.woken:
                    yield from self._heads.wake(queue, room, only_refused=True)
                agenda.stir(queue)

    def _review(self, now: float, room: FitChecker | None) -> Pausing[CycleResult]:
        """With every tree at rest: backfill, or wake work that later decisions made way for."""
        agenda, journal = self._agenda, self._journal
        cycle = CycleResult([], [])
        if self._heads.patient:
            journal.assign(self._heads, "patient", False)
            agenda.room_freed()
            return cycle
        if agenda.nodes_grew:
            queues = agenda.short_of_nodes
            journal.assign(agenda, "short_of_nodes", {})
            journal.assign(agenda, "nodes_grew", False)
            for queue in queues:
                agenda.wake(queue.tree)
            return cycle
        trees = agenda.unreviewed
        journal.assign(agenda, "unreviewed", {})
        for tree in sorted(trees, key=lambda tree: min(tree.queues, default="")):
            if tree.backfills and (passed := (yield from backfill(self._books, tree, now, room))):
                cycle.admitted += passed
                agenda.resume(tree)
            elif (yield from self._has_second_chance(tree)):
                # It is not reviewed again unless this admits something.
                journal.assign(tree, "woken", True)
                journal.put(agenda.busy, tree, None)
        return cycle

    def _has_second_chance(self, tree: Tree) -> Pausing[bool]:
        for queue in tree.queues.values():
            # A head that the room refused takes no more turns, so it is as good as parked.
            head = queue.line.ready[:1] if queue not in tree.awake else ()
            for batch in (*queue.line.parked, *head):
                if batch.judged is not None and batch.judged != tree.admissions:
                    bid = self._books.bidder(batch.members[0], queue).bid()
                    if bid.succeeds or bid.starts:
                        return True
                    self._journal.assign(batch, "judged", tree.admissions)
                    yield
        return False
