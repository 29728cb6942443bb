"""Kueue's scheduling cycle, run only over the trees in which something has changed.

A cycle takes the head of each queue, works out all their bids against the same state, and visits
them in order. A tree rests once its heads and their flavor scans repeat with nothing decided.
"""

from collections.abc import Iterator

from apportion._admit import feuds
from apportion._admit.backfill import backfill
from apportion._admit.bidder import CANNOT_FIT, Bid, Bidder
from apportion._admit.books import Books
from apportion._admit.entries import Entry, Scan, Starts
from apportion._admit.line import Cause
from apportion._admit.queues import Queue, Tree
from apportion._admit.room import Room, likeness
from apportion._admit.round import Cycle, Round, Turn
from apportion._admit.tournament import by_share
from apportion._admit.upkeep import inspect_holders

# Scans of different lengths can take very long to line up again.
_MOST_IDLE_CYCLES = 256


class Scheduler:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._agenda = books.agenda
        self._journal = books.journal
        self._cycles = 0

    def cycle(self, now: float, room: Room | None) -> Cycle | None:
        """Run cycles until one decides something, or all is at rest."""
        agenda = self._agenda
        self._books.refresh()
        while agenda:
            if agenda.room_grew:
                self._retry_room()
            if agenda.holders:
                cycle = inspect_holders(self._books, now)
            elif agenda.busy:
                cycle = self._run(now, room)
            else:
                cycle = self._review(now, room)
            if cycle.admitted or cycle.evicted:
                return cycle
        return None

    def _run(self, now: float, room: Room | None) -> Cycle:
        self._journal.assign(self, "_cycles", self._cycles + 1)
        moved: set[Tree] = set()  # those in which this cycle changes something
        bidders = {
            bidder.entry: bidder
            for tree in self._agenda.busy
            for bidder in self._heads(tree, room, moved)
        }
        bids = [bidder.bid() for bidder in bidders.values()]
        round_ = Round(self._books, now, room)
        turns = []
        for bid in self._ordered(bids, round_, room is not None):
            turns.append(round_.visit(bid))
            if round_.is_full:
                moved.update(self._agenda.busy)
                break
        cycle = round_.close()
        stayed: dict[Tree, list[tuple[Bidder, Turn]]] = {}
        for bid, turn in turns:
            tree = bid.queue.tree
            if turn is Turn.ADMITTED:
                self._agenda.resume(tree)
                moved.add(tree)
            elif self._requeue(bidders[bid.entry], bid, turn):
                moved.add(tree)
            else:
                stayed.setdefault(tree, []).append((bidders[bid.entry], turn))
        for tree in list(self._agenda.busy):
            if tree not in moved and not (cycle.evicted and room):
                self._idle(tree, stayed.get(tree, []))
            elif tree.idle:
                self._journal.assign(tree, "idle", ())
        return cycle

    def _heads(self, tree: Tree, room: Room | None, moved: set[Tree]) -> Iterator[Bidder]:
        books = self._books
        if tree.woken:
            self._journal.assign(tree, "woken", False)
            awake = {queue: None for queue in tree.queues.values() if queue.line.batches}
            self._journal.assign(tree, "awake", awake)
            for queue in awake:
                queue.line.wake()
        for queue in list(tree.awake):
            entry = self._head(queue, room)
            if entry is None:
                self._journal.pop(tree.awake, queue)
            elif not books.selects(queue, entry.workload.namespace):
                books.set_aside(entry, queue)  # and that was its queue's turn
                moved.add(tree)
            else:
                bidder = books.bidder(entry, queue)
                if entry.scan:
                    bidder.starts = self._starts(entry.scan, queue)
                yield bidder

    def _head(self, queue: Queue, room: Room | None) -> Entry | None:
        line = queue.line
        while (entry := line.head()) is not None:
            assert entry.batch is not None
            if room and entry.likeness is None and entry is not line.front:
                # Work that is alike to the queue may still differ to the room.
                line.remove(entry)
                self._journal.assign(entry, "likeness", likeness(room, entry.workload))
                line.add(entry)
            elif (
                entry.batch.cause
                and not queue.keeps_order
                and not self._books.selects(queue, entry.workload.namespace)
            ):
                self._books.set_aside(entry, queue)  # Kueue never wakes it, so it takes no turn
            else:
                break
        return entry

    def _starts(self, scan: Scan, queue: Queue) -> Starts | None:
        outdated = self._cycles - scan.cycle > 1 and scan.generation != queue.generation
        return None if outdated or scan.menu is not queue.menu else scan.starts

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
            round_.count_victims(True)
            for bid in by_share(rivals):
                yield bid
                round_.count_victims(True)

    def _requeue(self, bidder: Bidder, bid: Bid, turn: Turn) -> bool:
        """Put back a head that was not admitted. Whether that changed what the tree will do."""
        journal, entry, queue = self._journal, bid.entry, bid.queue
        starts = bid.starts if turn is Turn.SKIPPED or turn is Turn.FAILED else None
        if starts or entry.scan:
            scan = starts and Scan(starts, queue.menu, self._cycles, queue.generation)
            journal.assign(entry, "scan", scan)
        if turn is Turn.PREEMPTED:
            was_preempting = entry.preempting
            journal.assign(entry, "preempting", True)
            if not queue.keeps_order:
                journal.assign(queue.line, "front", entry)
            return not was_preempting or any(not victim.evicting for victim in bid.victims)
        if bid.order.placed:
            journal.put(self._agenda.short_of_nodes, queue, None)
        if turn is Turn.SKIPPED or starts:
            return False
        if entry.preempting:
            journal.assign(entry, "preempting", False)
        return self._give_up(bidder, bid, "room" if turn is Turn.REFUSED else "quota")

    def _give_up(self, bidder: Bidder, bid: Bid, cause: Cause) -> bool:
        journal, entry, queue = self._journal, bid.entry, bid.queue
        batch, tree = entry.batch, queue.tree
        assert batch is not None
        if cause == "room":
            journal.put(self._agenda.short_of_room, queue, None)
        elif bidder.spared and self._is_in_feud(entry, queue):
            cause = "feud"
        # More usage never helps one pod set that tried every flavor and may not preempt.
        certain = not (queue.preempts or bidder.starts or len(bid.counts) > 1)
        judged = -1 if bidder.starts else tree.admissions
        journal.assign(batch, "judged", None if certain or cause == "room" else judged)
        journal.assign(batch, "cause", cause)
        if not queue.keeps_order:
            queue.line.park(batch)
            return True
        unseen = bid.verdict == CANNOT_FIT and not self._books.forest.settings.fair_sharing
        if cause == "room" or (certain and unseen and not bid.order.placed):
            journal.pop(tree.awake, queue)  # it holds nothing, so its turns would change nothing
        return False

    def _is_in_feud(self, entry: Entry, queue: Queue) -> bool:
        bidder = self._books.bidder(entry, queue)
        bidder.avoids_feuds = False
        spared = [v for v in bidder.bid().victims if feuds.spares(queue.tree, entry, v)]
        feuds.note_spared(self._journal, queue.tree, entry, spared)
        return bool(spared)

    def _idle(self, tree: Tree, stayed: list[tuple[Bidder, Turn]]) -> None:
        """Note a cycle that changed nothing but scans, and rest the tree if it will repeat."""
        journal = self._journal
        before = frozenset((bidder.entry, bidder.starts) for bidder, _ in stayed)
        after = frozenset((b.entry, b.entry.scan and b.entry.scan.starts) for b, _ in stayed)
        failed = frozenset(bidder.entry for bidder, turn in stayed if turn is Turn.FAILED)
        idle = (*tree.idle, (before, failed))
        if len(idle) < _MOST_IDLE_CYCLES and all(after != heads for heads, _ in idle):
            journal.assign(tree, "idle", idle)
            return
        journal.assign(tree, "idle", ())
        endless = [
            bidder
            for bidder, _ in stayed
            if not bidder.queue.keeps_order and all(bidder.entry in each for _, each in idle)
        ]
        for bidder, _ in stayed:
            if bidder.entry.scan:
                journal.assign(bidder.entry, "scan", None)
        for bidder in endless:
            batch = bidder.entry.batch
            assert batch is not None
            journal.assign(batch, "cause", "scan")
            journal.assign(batch, "judged", tree.admissions)
            bidder.queue.line.park(batch)
        if not endless:
            journal.pop(self._agenda.busy, tree)

    def _retry_room(self) -> None:
        agenda = self._agenda
        queues = agenda.short_of_room
        self._journal.assign(agenda, "short_of_room", {})
        self._journal.assign(agenda, "room_grew", False)
        for queue in queues:
            if not queue.inactive:
                queue.line.wake("room")
                agenda.stir(queue)

    def _review(self, now: float, room: Room | None) -> Cycle:
        """With every tree at rest: backfill, or wake work that later decisions made way for."""
        agenda, journal = self._agenda, self._journal
        cycle = Cycle([], [])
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
            if tree.backfills and (passed := backfill(self._books, tree, now, room)):
                cycle.admitted += passed
                agenda.resume(tree)
            elif self._has_second_chance(tree):
                # It is not reviewed again unless this admits something.
                journal.assign(tree, "woken", True)
                journal.put(agenda.busy, tree, None)
        return cycle

    def _has_second_chance(self, tree: Tree) -> bool:
        for queue in tree.queues.values():
            for batch in queue.line.parked:
                if batch.judged is not None and batch.judged != tree.admissions:
                    bid = self._books.bidder(batch.members[0], queue).bid()
                    if bid.succeeds or bid.starts:
                        return True
                    self._journal.assign(batch, "judged", tree.admissions)
        return False
