"""What both kinds of preemption share: taking work away on paper until the preemptor fits."""

from collections.abc import Callable, Collection, Iterable, Iterator
from math import inf

from apportion._admit.cache import preemption_history as feuds
from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Slot, Usage
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.topology.flavor import Floor
from apportion._model.queues import Preemption

WITHIN_QUEUE = "InClusterQueue"
RECLAMATION = "InCohortReclamation"
WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"

Victims = dict[Holding, str]  # the reason for each, in the order that they were chosen


def policy_text(policy: Preemption, reason: str) -> str:
    """The setting of the preemptor's queue that allows an eviction for this reason."""
    if reason == WITHIN_QUEUE:
        return f"withinClusterQueue: {policy.within_queue}"
    if reason == WHILE_BORROWING:
        return f"borrowWithinCohort: {policy.while_borrowing}"
    fair = " with fair sharing" if reason == FAIR_SHARING else ""
    return f"reclaimWithinCohort: {policy.reclaim}{fair}"


class Search:
    """One search for one preemptor. It leaves the accounts as it found them."""

    def __init__(
        self, entry: Entry, queue: Queue, usage: Usage, short: Collection[Slot], floor: Floor
    ) -> None:
        self.entry = entry
        self.queue = queue
        self.usage = usage
        self.short = short  # only work that uses one of these is a candidate
        self.floor = floor
        self.policy = queue.spec.preemption
        self.excluded: Collection[Holding] = ()
        self.has_place: Callable[[], bool] | None = None  # in a topology
        self.avoids_feuds = True
        self.spared = False  # a feud has kept a candidate out

    def victims(self) -> Victims:
        """Those that Kueue would evict. None if no allowed set makes room."""
        raise NotImplementedError

    def attempts(self) -> Iterator[tuple[bool, Iterable[Holding]]]:
        """For a search in another order: whether it may borrow, and its candidates."""
        raise NotImplementedError

    def permit(self, holding: Holding) -> str:
        """The reason for which a candidate may be evicted as things now stand, or ""."""
        raise NotImplementedError

    def fits(self, borrow: bool) -> bool:
        accounts = self.queue.member.accounts
        for slot, amount in self.usage.items():
            account = accounts[slot]
            if amount > account.available():
                return False
            if not borrow and account.used + amount > account.quota:
                return False
        return self.has_place is None or self.has_place()

    def count(self, holding: Holding, sign: int) -> None:
        holding.queue.member.charge(holding.usage, sign)
        if holding.claims and self.has_place:
            self.floor.count(holding.claims, sign)

    def restore(self, victims: Iterable[Holding]) -> None:
        for holding in victims:
            self.count(holding, 1)

    def trimmed(self, victims: Victims, borrow: bool) -> Victims:
        """Put all back, and keep as victims only those that are needed, latest spared first."""
        for holding in list(victims)[-2::-1]:
            self.count(holding, 1)
            if self.fits(borrow):
                del victims[holding]
            else:
                self.count(holding, -1)
        self.restore(victims)
        return victims

    def lanes(self, queue: Queue) -> list[tuple[bool, list[Holding]]]:
        """A queue's lanes that may hold candidates, and whether each is being evicted."""
        bound, short = self.bound(queue), self.short
        return [
            (evicting, lane)
            for (evicting, slots), lane in queue.lanes.items()
            if lane[0].priority < bound and not slots.isdisjoint(short)
        ]

    def bound(self, queue: Queue) -> float:
        """The priority that the policy keeps a queue's candidates under."""
        policy = self.policy.within_queue if queue is self.queue else self.policy.reclaim
        priority = self.entry.workload.priority
        if policy == "LowerPriority":
            return priority
        if policy == "LowerOrNewerEqualPriority":
            return priority + 1
        return inf if policy == "Any" else -inf

    def allowed(self, lane: list[Holding], bound: float) -> Iterator[Holding]:
        entry, tree = self.entry, self.queue.tree
        priority, since, own = entry.workload.priority, entry.rank[1], lane[0].queue is self.queue
        wary = bool(entry.displacers)
        for holding in lane:
            if holding.priority >= bound:
                return
            if holding in self.excluded:
                continue
            if own and holding.priority == priority and holding.entry.rank[1] <= since:
                continue
            involved = wary or holding.entry.displacers
            if involved and self.avoids_feuds and feuds.spares(tree, entry, holding):
                self.spared = True
            else:
                yield holding
