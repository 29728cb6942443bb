"""Letting work pass a blocked head, where that cannot delay the head's reserved start."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

from apportion._admit.bid import Bid
from apportion._admit.books import Books
from apportion._admit.entries import Entry
from apportion._admit.fitting import Fitting
from apportion._admit.forecast import Forecast
from apportion._admit.line import RANK, Batch
from apportion._admit.queues import Queue, Tree
from apportion._admit.room import Room
from apportion._model.workloads import Admission


class Reservation(NamedTuple):
    head: Entry
    queue: Queue
    start: float | None  # None if work without a maximum run time stands in its way


def reservation(forecast: Forecast, queue: Queue) -> Reservation | None:
    """The first work in line that can ever start. Work that cannot has no start to delay."""
    for batch in sorted(queue.line.batches.values(), key=RANK):
        start = forecast.start(batch.members[0], queue)
        if start != inf:
            return Reservation(batch.members[0], queue, start)
    return None


def backfill(
    books: Books, tree: Tree, now: float, room: Room | None
) -> list[tuple[str, Admission]]:
    """Admit what may pass in a tree that is at rest."""
    admitted: list[tuple[str, Admission]] = []
    for _, queue in sorted(tree.queues.items()):
        head = queue.line.head()
        if queue.spec.backfill and head and not head.preempting:
            admitted += _Pass(books, queue, now, room).run()
    return admitted


class _Pass:
    def __init__(self, books: Books, queue: Queue, now: float, room: Room | None) -> None:
        self._books = books
        self._queue = queue
        self._now = now
        self._room = room
        self._forecast = Forecast(books, now, room)
        self._reservations: dict[Queue, Reservation | None] = {}

    def run(self) -> Iterator[tuple[str, Admission]]:
        queue, head = self._queue, self._queue.line.head()
        if self._room:
            self._sort_for(self._room)
        heap = [(batch.rank, batch.members[0], batch) for batch in queue.line.batches.values()]
        heapify(heap)
        while heap:
            _, entry, batch = heappop(heap)
            bid = self._forecast.fit(entry, queue)
            if bid is None:
                continue
            deadline = self._deadline(bid)
            first = next(
                (each for each in batch.members if self._passes(each, deadline, head)), None
            )
            if first is entry and self._take(bid):
                yield entry.workload.key, self._books.admit(bid, self._now).admission
                self._forget_if_head(entry)
                first = batch.members[0] if batch.members else None
            elif first is entry:
                continue
            if first:
                heappush(heap, (first.rank, first, batch))

    def _sort_for(self, room: Room) -> None:
        """Split the batches by what the room tells apart, as the scheduler does for heads."""
        line = self._queue.line
        unsorted: list[Batch] = [b for b in line.batches.values() if b.members[0].likeness is None]
        for entry in [entry for batch in unsorted for entry in batch.members]:
            line.regroup(entry, room)

    def _take(self, bid: Bid) -> bool:
        return self._room is None or Fitting(self._books.journal, self._room).take(bid)

    def _passes(self, entry: Entry, deadline: float, head: Entry | None) -> bool:
        limit = entry.workload.max_run_time
        if entry is head or (deadline != inf and (limit is None or self._now + limit > deadline)):
            return False
        return self._books.selects(self._queue, entry.workload.namespace)

    def _deadline(self, bid: Bid) -> float:
        """When work on this bid must end so as to delay nobody.

        A borrower must also keep clear of the blocked heads of the queues that it borrows from.
        """
        queues = self._queue.tree.queues.values() if bid.height else (self._queue,)
        deadline = inf
        for queue in queues:
            held = self._reservation(queue) if queue.keeps_order else None
            if held is None or held.head is bid.entry:
                continue
            if held.start is None:
                if _competes(bid, held):
                    return -inf
            elif held.start < deadline and not self._forecast.fits_at(
                held.start, held.head, queue, bid
            ):
                deadline = held.start
        return deadline

    def _reservation(self, queue: Queue) -> Reservation | None:
        if queue not in self._reservations:
            self._reservations[queue] = reservation(self._forecast, queue)
        return self._reservations[queue]

    def _forget_if_head(self, entry: Entry) -> None:
        held = self._reservations.get(self._queue)
        if held and held.head is entry:
            del self._reservations[self._queue]


def _competes(bid: Bid, held: Reservation) -> bool:
    needs = held.head.ask.order(held.queue.menu).needs
    charges = (charge for need in needs for option in need.options for charge in option.charges)
    return any(each and slot in bid.grant.usage for slot, each in charges)
