"""A workload as the admit stage keeps it, waiting or holding quota."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from apportion._admit.requests import Ask, Grant, Menu
from apportion._admit.topology.flavor import Claim
from apportion._model.workloads import Admission, Workload

if TYPE_CHECKING:
    from apportion._admit.cache.cluster_queue import Queue, Tree
    from apportion._admit.cache.pending import Batch

Starts = tuple[int, ...]  # for each need, the flavor at which its scan starts


class Scan(NamedTuple):
    """Where an unfinished scan of the flavors goes on, and what dates it."""

    starts: Starts
    menu: Menu
    cycle: int
    generation: int


class Entry:
    __slots__ = (
        "ask",
        "batch",
        "displacers",
        "episode",
        "holding",
        "likeness",
        "preempting",
        "queue",
        "rank",
        "retired",
        "rivals",
        "scan",
        "workload",
    )

    def __init__(self, workload: Workload, ask: Ask) -> None:
        self.workload = workload
        self.ask = ask
        since = workload.created if workload.queued_at is None else workload.queued_at
        self.rank = (-workload.priority, since, workload.uid, workload.key)
        self.queue: Queue | None = None  # where it counts as pending
        self.batch: Batch | None = None  # set while it stands in that queue's line
        self.holding: Holding | None = None
        self.retired = False  # evicted, and not to be queued again
        self.scan: Scan | None = None
        self.preempting = False  # its last turn ended in waiting for victims
        self.likeness: Hashable = None  # as the room sees it, once a room has been asked
        # What `feuds` remembers.
        self.displacers: tuple[str, ...] = ()
        self.episode: object = None
        self.rivals: tuple[Tree, frozenset[tuple[str, float]]] | None = None


class Holding:
    """Quota that a workload holds. It is replaced, never changed."""

    __slots__ = (
        "admission",
        "claims",
        "end",
        "entry",
        "evicting",
        "grant",
        "priority",
        "queue",
        "rank",
        "usage",
    )

    def __init__(
        self,
        entry: Entry,
        queue: "Queue",
        admission: Admission,
        grant: Grant,
        claims: tuple[Claim, ...],
        evicting: bool = False,
    ) -> None:
        workload = entry.workload
        self.entry = entry
        self.queue = queue
        self.admission = admission
        self.grant = grant  # shared by work that is alike
        self.usage = grant.usage
        self.claims = claims
        self.evicting = evicting
        self.priority = workload.priority
        # The order in which victims are taken.
        self.rank = (workload.priority, -admission.reserved_at, workload.uid, workload.key)
        limit = workload.max_run_time
        self.end = None if limit is None else (admission.reserved_at + limit, workload.key)
