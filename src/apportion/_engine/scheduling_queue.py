"""Work that is ready for clusters or nodes, in the order that it gets them.

What fails is parked with all that failed for the same want. When room grows only the first of
each group is tried, so a long queue of alike work costs one attempt.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeVar

from apportion._model.journal import Journal
from apportion._model.pods import PodRequirements

T = TypeVar("T", bound=Hashable)


class Tier(IntEnum):
    ALREADY_ADMITTED = 0
    ADMITTED = 1
    QUEUED_IN_MEMBERS = 2
    UNQUEUED = 3
    LOOSE = 4


# The tier, two numbers that order it, then names that make the order total.
Rank = tuple[Tier, float, float, str, str, str]


class Want(NamedTuple):
    """What an attempt lacked. Attempts with equal wants fail alike."""

    room: Hashable
    neighbours: bool = False  # other pods arriving could help, not only leaving
    # It cannot succeed until this cluster's nodes have room for so many pods of each shape.
    cluster: str = ""
    least: tuple[tuple[PodRequirements, int], ...] = ()


class Backlog(Generic[T]):
    def __init__(self, journal: Journal, may_fit: Callable[[Want], bool] = lambda _: True) -> None:
        self._journal = journal
        self._may_fit = may_fit
        self._due: dict[T, Rank] = {}
        self._parked: dict[T, tuple[Want, Rank]] = {}
        self._groups: dict[Want, list[tuple[Rank, T]]] = {}
        self._room_grew = False
        self._pods_arrived = False

    @property
    def is_settled(self) -> bool:
        return not self._due and not (self._groups and (self._room_grew or self._pods_arrived))

    def add(self, item: T, rank: Rank) -> None:
        self._unpark(item)
        self._journal.put(self._due, item, rank)

    def discard(self, item: T) -> None:
        self._unpark(item)
        self._journal.pop(self._due, item)

    def park(self, item: T, rank: Rank, want: Want) -> None:
        if self._parked.get(item) == (want, rank):
            return
        self._unpark(item)
        self._journal.put(self._parked, item, (want, rank))
        self._enter(want, rank, item)
        self._journal.on_undo(self._leave, want, rank)

    def wake(self) -> None:
        if self._groups and not self._room_grew:
            self._journal.assign(self, "_room_grew", True)

    def pods_arrived(self) -> None:
        if self._groups and not self._pods_arrived:
            self._journal.assign(self, "_pods_arrived", True)

    def drain(self, last: Tier, attempt: Callable[[T, Rank], Want | None]) -> Iterator[T]:
        """Attempt what is due, up to and including a tier. Yields each item after its turn."""
        self._recall()
        turns = [(rank, item) for item, rank in self._due.items() if rank[0] <= last]
        heapify(turns)
        while turns:
            rank, item = heappop(turns)
            if self._journal.pop(self._due, item) is None:
                continue
            before = self._parked.get(item)
            want = attempt(item, rank)
            if want is None:
                self._unpark(item)
            else:
                self.park(item, rank, want)
            # It left its group, so the next there may succeed too.
            turn = self._recall_first(before[0]) if before and before[0] != want else None
            if turn and turn[0][0] <= last:
                heappush(turns, turn)
            yield item

    def _recall(self) -> None:
        if self._room_grew or self._pods_arrived:
            for want in self._groups:
                if (self._room_grew or want.neighbours) and self._may_fit(want):
                    self._recall_first(want)
            self._journal.assign(self, "_room_grew", False)
            self._journal.assign(self, "_pods_arrived", False)

    def _recall_first(self, want: Want) -> tuple[Rank, T] | None:
        group = self._groups.get(want)
        if not group or group[0][1] in self._due:
            return None
        rank, item = group[0]
        self._journal.put(self._due, item, rank)
        return rank, item

    def _unpark(self, item: T) -> None:
        if parked := self._journal.pop(self._parked, item):
            self._leave(*parked)
            self._journal.on_undo(self._enter, *parked, item)
            # It may have been about to take the turn of its whole group.
            if item in self._due:
                self._recall_first(parked[0])

    def _enter(self, want: Want, rank: Rank, item: T) -> None:
        insort(self._groups.setdefault(want, []), (rank, item), key=_rank)

    def _leave(self, want: Want, rank: Rank) -> None:
        group = self._groups[want]
        del group[bisect_left(group, rank, key=_rank)]
        if not group:
            del self._groups[want]


def _rank(turn: tuple[Rank, object]) -> Rank:
    return turn[0]
