"""Each queue's head: who it is, and what becomes of it when its turn does not admit it."""

from collections.abc import Iterator
from typing import NamedTuple

from apportion._admit.cache import preemption_history as feuds
from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import Queue, Tree
from apportion._admit.cache.pending import Cause
from apportion._admit.cache.workload import Entry, Scan, Starts
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.assigner import Bidder
from apportion._admit.flavors.nomination import CANNOT_FIT, Bid
from apportion._admit.scheduler.atomic import could_fit
from apportion._admit.scheduler.cycle import Turn
from apportion._model.pauses import Pausing

# Scans of different lengths can take very long to line up again.
_MOST_IDLE_CYCLES = 256
_NEVER_JUDGED = -1


class Head(NamedTuple):
    bidder: Bidder
    admissions: int  # of its tree, when it made its bid


class Heads:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._agenda = books.agenda
        self._journal = books.journal
        self.cycle = 0
        # From an eviction under a room until all is at rest. A search for victims that has failed
        # on the nodes is dear, so it is repeated once at the end and not after every eviction.
        self.patient = False

    def of(self, tree: Tree, room: FitChecker | None, moved: set[Tree]) -> Iterator[Head | None]:
        """A tree's heads, and None for a pause. A namespace mismatch adds it to `moved`."""
        books = self._books
        if tree.woken:
            self._journal.assign(tree, "woken", False)
            awake = {queue: None for queue in tree.queues.values() if queue.line.batches}
            self._journal.assign(tree, "awake", awake)
            for queue in awake:
                if room:
                    yield from self.wake(queue, room, only_refused=False)
                else:
                    queue.line.wake()
        for queue in list(tree.awake):
            while (entry := queue.line.head()) and self._passes_over(entry, queue, room):
                yield None
            if entry is None or (room and self.patient and self._stays_refused(entry, queue, room)):
                self._journal.pop(tree.awake, queue)
            elif not books.selects(queue, entry.workload.namespace):
                books.set_aside(entry, queue)  # and that was its queue's turn
                moved.add(tree)
            else:
                bidder = books.bidder(entry, queue)
                if entry.scan:
                    bidder.starts = self._starts(entry.scan, queue)
                yield Head(bidder, tree.admissions)

    def wake(self, queue: Queue, room: FitChecker | None, *, only_refused: bool) -> Pausing[None]:
        """Bring back parked work, except what the room is sure to refuse again."""
        for batch in list(queue.line.parked):
            if batch.cause != "room":
                if not only_refused:
                    queue.line.unpark(batch)
                continue
            if room is None or not self._stays_refused(batch.members[0], queue, room):
                queue.line.unpark(batch)
            yield

    def put_back(self, head: Head, bid: Bid, turn: Turn) -> bool:
        """Whether the tree's next cycle will differ from this one in more than flavor scans."""
        journal, entry, queue = self._journal, bid.entry, bid.queue
        starts = bid.starts if turn is Turn.SKIPPED or turn is Turn.FAILED else None
        if starts or entry.scan:
            scan = starts and Scan(starts, queue.menu, self.cycle, queue.generation)
            journal.assign(entry, "scan", scan)
        if turn is Turn.PREEMPTED:
            was_preempting = entry.preempting
            journal.assign(entry, "preempting", True)
            journal.put(self._agenda.preemptors, entry, None)
            if entry.batch and entry.batch.cause == "room":
                journal.assign(entry.batch, "cause", None)
            if not queue.keeps_order:
                journal.assign(queue.line, "front", entry)
            return not was_preempting or any(not victim.evicting for victim in bid.victims)
        if bid.order.placed:
            journal.put(self._agenda.short_of_nodes, queue, None)
        if turn is Turn.SKIPPED or starts:
            return False
        if entry.preempting:
            journal.assign(entry, "preempting", False)
        return self._give_up(head, bid, "room" if turn is Turn.REFUSED else "quota")

    def idle(self, tree: Tree, turns: list[tuple[Bidder, Turn]]) -> None:
        """Note a cycle that changed nothing but scans, and rest the tree if it will repeat."""
        journal = self._journal
        before = frozenset((bidder.entry, bidder.starts) for bidder, _ in turns)
        after = frozenset((b.entry, b.entry.scan and b.entry.scan.starts) for b, _ in turns)
        failed = frozenset(bidder.entry for bidder, turn in turns if turn is Turn.FAILED)
        idle = (*tree.idle, (before, failed))
        if len(idle) < _MOST_IDLE_CYCLES and all(after != heads for heads, _ in idle):
            journal.assign(tree, "idle", idle)
            return
        journal.assign(tree, "idle", ())
        at_rest = True
        for bidder, _ in turns:
            entry, queue = bidder.entry, bidder.queue
            journal.assign(entry, "scan", None)
            if entry.batch and not queue.keeps_order and all(entry in each for _, each in idle):
                # Kueue would scan for ever, and never get to the work behind.
                journal.assign(entry.batch, "cause", "scan")
                journal.assign(entry.batch, "judged", tree.admissions)
                queue.line.park(entry.batch)
                at_rest = False
        if at_rest:
            journal.pop(self._agenda.busy, tree)

    def _stays_refused(self, entry: Entry, queue: Queue, room: FitChecker) -> bool:
        if entry.batch is None or entry.batch.cause != "room" or entry.preempting:
            return False
        if (queue.preempts and not self.patient) or could_fit(room, entry, queue):
            return False
        if queue not in self._agenda.short_of_room:
            self._journal.put(self._agenda.short_of_room, queue, None)
        return True

    def _passes_over(self, entry: Entry, queue: Queue, room: FitChecker | None) -> bool:
        """Regroup, set aside or park a head that takes no turn as it is. Whether it was one."""
        assert entry.batch is not None
        if room and entry.likeness is None:
            queue.line.regroup(entry, room)
        elif (
            entry.batch.cause
            and not queue.keeps_order
            and not self._books.selects(queue, entry.workload.namespace)
        ):
            self._books.set_aside(entry, queue)  # Kueue never wakes it, so it takes no turn
        elif entry.batch.cause == "quota" and _fails_unnoticed(entry, queue):
            queue.line.park(entry.batch)
        else:
            return False
        return True

    def _starts(self, scan: Scan, queue: Queue) -> Starts | None:
        outdated = self.cycle - scan.cycle > 1 and scan.generation != queue.generation
        return None if outdated or scan.menu is not queue.menu else scan.starts

    def _give_up(self, head: Head, bid: Bid, cause: Cause) -> bool:
        journal, bidder, queue, batch = self._journal, head.bidder, bid.queue, bid.entry.batch
        assert batch is not None
        # More usage never helps one pod set that tried every flavor and may not preempt.
        certain = not (queue.preempts or bidder.starts or len(bid.counts) > 1)
        judged = _NEVER_JUDGED if bidder.starts else head.admissions
        if cause == "room":
            journal.put(self._agenda.short_of_room, queue, None)
        elif bidder.spared and self._is_in_feud(bid.entry, queue):
            cause = "feud"
        journal.assign(batch, "judged", None if certain else judged)
        journal.assign(batch, "cause", cause)
        if not queue.keeps_order:
            queue.line.park(batch)
            return True
        unseen = bid.verdict == CANNOT_FIT and not self._books.forest.settings.fair_sharing
        if cause == "room" or (certain and unseen and not bid.order.placed):
            journal.pop(queue.tree.awake, queue)  # it holds nothing, so its turns change nothing
        return False

    def _is_in_feud(self, entry: Entry, queue: Queue) -> bool:
        bidder = self._books.bidder(entry, queue)
        bidder.avoids_feuds = False
        spared = [v for v in bidder.bid().victims if feuds.spares(queue.tree, entry, v)]
        feuds.note_spared(self._journal, queue.tree, entry, spared)
        return bool(spared)


def _fails_unnoticed(entry: Entry, queue: Queue) -> bool:
    """Whether a head is sure to be parked again, in a turn that no other queue could tell of."""
    tree = queue.tree
    if len(tree.queues) > 1 or tree.has_topology or queue.preempts or queue.keeps_order:
        return False
    if entry.scan or entry.batch is None or entry.batch.judged is not None:
        return False
    accounts, least = queue.member.accounts, entry.ask.least
    for need in entry.ask.order(queue.menu).needs:
        count = least[need.pod_set]
        for option in need.options:
            for slot, each in option.charges:
                if each * count > max(accounts[slot].available(), 0):
                    break
            else:
                break  # this flavor has the quota
        else:
            return True
    return False
