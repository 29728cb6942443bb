"""The workloads that wait in one queue. Those that are alike are tried, and parked, as one."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from heapq import merge
from operator import attrgetter
from typing import Literal

from apportion._admit.cache.workload import Entry
from apportion._admit.fit_checker import FitChecker
from apportion._model.journal import Journal

Cause = Literal["quota", "room", "feud", "scan"]
RANK = attrgetter("rank")


class Batch:
    """Waiting workloads of one priority and shape, in queue order."""

    __slots__ = ("cause", "judged", "key", "members", "rank")

    def __init__(self, key: Hashable, first: Entry) -> None:
        self.key = key
        self.members: list[Entry] = []
        self.rank = first.rank
        self.cause: Cause | None = None  # what stopped it when it last failed
        # The tree's `admissions` at that time, or None if no admission can change the verdict.
        self.judged: int | None = None


class Line:
    __slots__ = ("_journal", "batches", "front", "parked", "ready")

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.batches: dict[Hashable, Batch] = {}
        self.ready: list[Batch] = []  # by rank
        self.parked: dict[Batch, None] = {}
        self.front: Entry | None = None  # a preemptor, which goes first whatever its rank

    def __iter__(self) -> Iterator[Entry]:
        """Everything that waits, parked or not, in the order of its turn."""
        if self.front:
            yield self.front
        entries = merge(*(batch.members for batch in self.batches.values()), key=RANK)
        yield from (entry for entry in entries if entry is not self.front)

    def head(self) -> Entry | None:
        front = self.front
        if front is not None and front.batch not in self.parked:
            return front
        return self.ready[0].members[0] if self.ready else None

    def add(self, entry: Entry) -> None:
        """Join the entry's like, and stay parked with them unless it is now their first."""
        key = (entry.ask, entry.rank[0], entry.likeness)
        batch = self.batches.get(key)
        if batch is None:
            batch = Batch(key, entry)
        elif entry.rank < batch.rank and batch in self.parked:
            self.unpark(batch)
        self._insert(batch, entry, False)

    def remove(self, entry: Entry) -> None:
        batch = entry.batch
        assert batch is not None
        if self.front is entry:
            self._journal.assign(self, "front", None)
        members, parked = batch.members, batch in self.parked
        entry.batch = None
        if members[0] is not entry:
            del members[bisect_left(members, entry.rank, key=RANK)]
        else:
            del members[0]
            if not parked:
                self._leave_ready(batch)
            if members:
                batch.rank = members[0].rank
                if not parked:
                    insort(self.ready, batch, key=RANK)
            else:
                del self.batches[batch.key]
                self.parked.pop(batch, None)
        self._journal.on_undo(self._insert, batch, entry, parked)

    def regroup(self, entry: Entry, room: FitChecker) -> None:
        """Move an entry to those that are like it to the room too."""
        front = self.front
        self.remove(entry)
        self._journal.assign(entry, "likeness", (room.equivalence_key(entry.workload),))
        self.add(entry)
        if front is entry:
            self._journal.assign(self, "front", entry)

    def park(self, batch: Batch) -> None:
        self._leave_ready(batch)
        self.parked[batch] = None
        self._journal.on_undo(self.unpark, batch)

    def wake(self) -> None:
        if self.parked:
            self._journal.assign(self, "ready", sorted(self.batches.values(), key=RANK))
            self._journal.assign(self, "parked", {})

    def unpark(self, batch: Batch) -> None:
        del self.parked[batch]
        insort(self.ready, batch, key=RANK)
        self._journal.on_undo(self.park, batch)

    def _insert(self, batch: Batch, entry: Entry, parked: bool) -> None:
        members = batch.members
        entry.batch = batch
        if not members:
            self.batches[batch.key] = batch
            members.append(entry)
            batch.rank = entry.rank
            if parked:
                self.parked[batch] = None
            else:
                insort(self.ready, batch, key=RANK)
        elif entry.rank > batch.rank:
            insort(members, entry, key=RANK)
        else:
            members.insert(0, entry)
            if batch in self.parked:
                batch.rank = entry.rank
            else:
                self._leave_ready(batch)
                batch.rank = entry.rank
                insort(self.ready, batch, key=RANK)
        self._journal.on_undo(self.remove, entry)

    def _leave_ready(self, batch: Batch) -> None:
        ready = self.ready
        del ready[0 if ready[0] is batch else bisect_left(ready, batch.rank, key=RANK)]
