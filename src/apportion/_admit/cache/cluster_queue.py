"""A ClusterQueue's live state, and that of the tree of cohorts which it shares quota in."""

from bisect import bisect_left, insort
from operator import attrgetter
from typing import NamedTuple

from apportion._admit.cache.pending import RANK, Line
from apportion._admit.cache.quota import Member, Slot, Usage
from apportion._admit.cache.workload import Entry, Holding, Starts
from apportion._admit.requests import Menu
from apportion._model.journal import Journal
from apportion._model.queues import ClusterQueue

LocalKey = tuple[str, str]  # namespace, LocalQueue
Heads = frozenset[tuple[Entry, Starts | None]]
END = attrgetter("end")
_NO_MENU = Menu(())


class Tally:
    """One LocalQueue's part in a ClusterQueue."""

    __slots__ = ("pending", "reserved", "reserving", "unready", "unready_usage")

    def __init__(self) -> None:
        self.pending = 0
        self.reserving = 0
        self.unready = 0  # of those reserving, the ones that await admission checks
        self.reserved: Usage = {}
        self.unready_usage: Usage = {}

    def count(self, holding: Holding, sign: int) -> None:
        self.reserving += sign
        add_usage(self.reserved, holding.usage, sign)
        if holding.admission.awaited_checks:
            self.unready += sign
            add_usage(self.unready_usage, holding.usage, sign)

    def include(self, other: "Tally") -> None:
        self.pending += other.pending
        self.reserving += other.reserving
        self.unready += other.unready
        add_usage(self.reserved, other.reserved, 1)
        add_usage(self.unready_usage, other.unready_usage, 1)


def add_usage(total: Usage, usage: Usage, times: int) -> None:
    for slot, amount in usage.items():
        total[slot] = total.get(slot, 0) + times * amount


class Reservation(NamedTuple):
    """A blocked head's start."""

    head: Entry
    queue: "Queue"
    start: float | None  # None if work without a maximum run time stands in its way
    # Under a room: work that ends by then, and whose going is enough to give the head a fit.
    blockers: tuple[str, ...] = ()
    passers: tuple[str, ...] = ()  # admitted since, and ending by then too


class Tree:
    """The queues under one root cohort, or one queue that has no cohort."""

    __slots__ = (
        "admissions",
        "all_queues",
        "awake",
        "backfills",
        "episode",
        "has_topology",
        "idle",
        "queues",
        "woken",
    )

    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}  # the active ones
        self.all_queues: list[Queue] = []
        self.backfills = False
        self.has_topology = False
        self.awake: dict[Queue, None] = {}  # those whose heads take part in its cycles
        self.woken = True  # its parked work returns before the next cycle
        self.admissions = 0
        # Its cycles since the last that changed anything: the heads, and those that failed.
        self.idle: tuple[tuple[Heads, frozenset[Entry]], ...] = ()
        self.episode: object = None  # begins with an eviction; ends when work arrives or ends


class Queue:
    """It exists as soon as anything names it. Until its ClusterQueue is known it is inactive."""

    __slots__ = (
        "endings",
        "generation",
        "holdings",
        "inactive",
        "lanes",
        "line",
        "member",
        "menu",
        "name",
        "preempts",
        "reservation",
        "spec",
        "tallies",
        "tree",
    )

    def __init__(self, name: str, journal: Journal) -> None:
        self.name = name
        self.spec = ClusterQueue(name)
        self.inactive: tuple[str, str] | None = ("NotFound", "does not exist")
        self.preempts = False
        self.menu = _NO_MENU
        self.member = Member(name)
        self.tree = Tree()
        self.line = Line(journal)
        self.generation = 0  # counts its admissions and releases, which outdate a flavor scan
        self.holdings: dict[str, Holding] = {}
        # Possible victims in order, by whether they are being evicted and by what they use.
        self.lanes: dict[tuple[bool, frozenset[Slot]], list[Holding]] = {}
        self.endings: list[Holding] = []  # those with a maximum run time, soonest first
        self.reservation: Reservation | None = None  # kept only under a room, where it is dear
        self.tallies: dict[LocalKey, Tally] = {}

    @property
    def keeps_order(self) -> bool:
        """Whether a head that fails stays the head."""
        return self.spec.strict or self.spec.backfill

    def tally(self, entry: Entry) -> Tally:
        key = (entry.workload.namespace, entry.workload.queue)
        tally = self.tallies.get(key)
        if tally is None:
            tally = self.tallies[key] = Tally()
        return tally

    def count(self, holding: Holding, sign: int) -> None:
        """Add a holding, or with -1 take it away. Each undoes the other."""
        entry = holding.entry
        self.member.charge(holding.usage, sign)
        self.tally(entry).count(holding, sign)
        lane = (holding.evicting, holding.grant.slots)
        if sign > 0:
            self.holdings[entry.workload.key] = holding
            if entry.workload.managed:
                insort(self.lanes.setdefault(lane, []), holding, key=RANK)
            if holding.end:
                insort(self.endings, holding, key=END)
            return
        del self.holdings[entry.workload.key]
        if entry.workload.managed:
            victims = self.lanes[lane]
            del victims[bisect_left(victims, holding.rank, key=RANK)]
            if not victims:
                del self.lanes[lane]
        if holding.end:
            del self.endings[bisect_left(self.endings, holding.end, key=END)]


def may_preempt(spec: ClusterQueue) -> bool:
    policy = spec.preemption
    return policy.within_queue != "Never" or (policy.reclaim != "Never" and bool(spec.cohort))
