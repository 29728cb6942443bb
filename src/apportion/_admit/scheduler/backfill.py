"""Letting work pass a blocked head, where that cannot delay the head's reserved start."""

from bisect import bisect_right
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf

from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import Queue, Reservation, Tree
from apportion._admit.cache.pending import RANK, Batch
from apportion._admit.cache.workload import Entry
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.nomination import Bid
from apportion._admit.scheduler.atomic import Fitting, could_fit
from apportion._admit.scheduler.forecast import Forecast
from apportion._model.pauses import Pausing, run_to_end
from apportion._model.workloads import Admission


def backfill(
    books: Books, tree: Tree, now: float, room: FitChecker | None
) -> Pausing[list[tuple[str, Admission]]]:
    """Admit what may pass in a tree that is at rest."""
    admitted: list[tuple[str, Admission]] = []
    for _, queue in sorted(tree.queues.items()):
        head = queue.line.head()
        if queue.spec.backfill and head and not head.preempting:
            admitted += yield from _Pass(books, queue, now, room).run()
    return admitted


class _Pass:
    def __init__(self, books: Books, queue: Queue, now: float, room: FitChecker | None) -> None:
        self._books = books
        self._queue = queue
        self._now = now
        self._room = room
        self._forecast = Forecast(books, now, room)
        self._reservations: dict[Queue, Reservation | None] = {}

    def run(self) -> Pausing[list[tuple[str, Admission]]]:
        queue, room = self._queue, self._room
        if room:
            yield from self._sort_for(room)
        admitted, heap = [], []
        for batch in queue.line.batches.values():
            if room:
                yield
            if not room or could_fit(room, batch.members[0], queue):
                heap.append((batch.rank, batch.members[0], batch))
        heapify(heap)
        head = queue.line.head()
        while heap:
            yield
            _, entry, batch = heappop(heap)
            if (bid := self._forecast.fit(entry, queue)) is None:
                continue
            deadline = yield from self._deadline(bid)
            selected = self._books.selects(queue, entry.workload.namespace)
            if self._end(entry) <= deadline and selected and entry is not head and self._take(bid):
                admitted.append((entry.workload.key, self._books.admit(bid, self._now).admission))
                self._note_admission(entry)
            behind = islice(batch.members, bisect_right(batch.members, entry.rank, key=RANK), None)
            for each in behind if deadline >= self._now else ():
                if self._end(each) <= deadline:
                    heappush(heap, (each.rank, each, batch))
                    break
        return admitted

    def _sort_for(self, room: FitChecker) -> Pausing[None]:
        """Split the batches by what the room tells apart, as the scheduler does for heads."""
        line = self._queue.line
        unsorted: list[Batch] = [b for b in line.batches.values() if b.members[0].likeness is None]
        for entry in [entry for batch in unsorted for entry in batch.members]:
            line.regroup(entry, room)
            yield

    def _take(self, bid: Bid) -> bool:
        return self._room is None or run_to_end(Fitting(self._books.journal, self._room).take(bid))

    def _end(self, entry: Entry) -> float:
        limit = entry.workload.max_run_time
        return inf if limit is None else self._now + limit

    def _deadline(self, bid: Bid) -> Pausing[float]:
        """The first reserved start that the bid would delay by running as long as it may."""
        deadline = end = self._end(bid.entry)
        for queue, shares_quota in self._protected(bid):
            yield
            if queue not in self._reservations:
                self._keep(queue, (yield from self._forecast.reservation(queue)))
            held = self._reservations[queue]
            if held is None or held.head is bid.entry:
                continue
            if held.start is None:
                if shares_quota and _competes(bid, held):
                    return -inf
            elif held.start < deadline and not self._forecast.stands(held, bid):
                deadline = held.start
        return inf if deadline == end else deadline

    def _protected(self, bid: Bid) -> Iterator[tuple[Queue, bool]]:
        """The queues whose heads it must keep clear of: for their quota, or for their nodes."""
        own = self._queue
        shares_nodes = self._room is not None or bid.layout is not None
        queues = self._books.forest.queues if shares_nodes else own.tree.queues
        for queue in (
            map(queues.__getitem__, sorted(queues)) if shares_nodes or bid.height else (own,)
        ):
            if queue.inactive or not queue.line.batches:
                continue
            if queue is own or (bid.height and queue.tree is own.tree and queue.keeps_order):
                yield queue, True
            elif shares_nodes and queue.spec.backfill:
                yield queue, False

    def _note_admission(self, entry: Entry) -> None:
        for queue, held in list(self._reservations.items()):
            if held and held.head is entry:
                del self._reservations[queue]
            elif held and self._room and held.start is not None and self._end(entry) <= held.start:
                self._keep(queue, held._replace(passers=(*held.passers, entry.workload.key)))

    def _keep(self, queue: Queue, held: Reservation | None) -> None:
        self._reservations[queue] = held
        self._books.journal.assign(queue, "reservation", held if held and held.blockers else None)


def _competes(bid: Bid, held: Reservation) -> bool:
    needs = held.head.ask.order(held.queue.menu).needs
    charges = (charge for need in needs for option in need.options for charge in option.charges)
    return any(each and slot in bid.grant.usage for slot, each in charges)
