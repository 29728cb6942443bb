"""Why work waits, found by asking the rules again in the state that they settled in."""

from collections.abc import Hashable, Iterable

from apportion._admit import reasons
from apportion._admit.cache.cache import Books, failed_check
from apportion._admit.cache.cluster_queue import Queue, Tree
from apportion._admit.cache.pending import Batch
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.explain.shortages import plain_shortage, trouble
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.nomination import PREEMPTS, Bid
from apportion._admit.scheduler.forecast import Forecast
from apportion._model.pauses import run_to_end
from apportion._model.reasons import Reason
from apportion._model.workloads import Assignment

# No work ahead is to blame for these.
_LASTING = (reasons.ExceedsQuota, reasons.NoMatchingFlavor, reasons.ResourceNotCovered)


class Diagnosis:
    """It holds for one state, and remembers its answers."""

    def __init__(self, books: Books, now: float, room: FitChecker | None) -> None:
        self._books = books
        self._now = now
        self._room = room
        self._reasons: dict[tuple[Batch, bool, Hashable], Reason] = {}
        self._lacks: dict[object, Reason | Bid] = {}
        self._reserved: dict[Queue, Entry | None] = {}
        self._holders: dict[Tree, list[Bid]] = {}

    def why(self, entry: Entry) -> Reason:
        queue, batch = entry.queue, entry.batch
        if (
            queue is None
            or batch is None
            or queue.inactive
            or not self._books.selects(queue, entry.workload.namespace)
        ):
            return self._out_of_line(entry)
        head = queue.line.head()
        likeness = self._room.equivalence_key(entry.workload) if self._room else None
        key = (batch, entry is head, likeness)
        reason = self._reasons.get(key)
        if reason is None:
            ahead = None if entry is head or batch in queue.line.parked else head
            reason = self._reasons[key] = self._in_line(entry, queue, batch, ahead)
        return reason

    def _out_of_line(self, entry: Entry) -> Reason:
        workload, queue = entry.workload, entry.queue
        if entry.holding and not entry.holding.evicting:
            return reasons.AwaitingChecks(entry.holding.admission.awaited_checks)
        if workload.absent_pods:
            return reasons.IncompletePodGroup(workload.absent_pods)
        if not workload.active:
            return reasons.Deactivated()
        if failed := failed_check(workload):
            return reasons.CheckFailed(*failed)
        local = self._books.local_queues.get((workload.namespace, workload.queue))
        if local is None:
            return reasons.NoLocalQueue(workload.namespace, workload.queue)
        if local.stop_policy != "None":
            return reasons.LocalQueueStopped(f"{local.namespace}/{local.name}", local.stop_policy)
        if queue is None:
            return reasons.NotRequeued()
        if queue.inactive:
            return reasons.ClusterQueueInactive(queue.name, *queue.inactive)
        if not workload.managed:
            return reasons.NotManaged()
        selector = queue.spec.namespace_selector
        text = None if selector is None else str(selector)
        return reasons.NamespaceNotSelected(queue.name, workload.namespace, text)

    def _in_line(self, entry: Entry, queue: Queue, batch: Batch, ahead: Entry | None) -> Reason:
        found = self._lack(entry if entry is queue.line.front else batch.members[0], queue)
        if isinstance(found, Reason):
            if batch.cause == "scan":
                return reasons.FlavorScanLoops(queue.name)
            blocked = ahead and queue.spec.strict and not queue.spec.backfill
            if ahead and blocked and not isinstance(found, _LASTING):
                return reasons.BehindHead(queue.name, ahead.workload.key)
            if self._room and isinstance(found, reasons.ShortOfQuota):
                return self._with_room(entry, queue, found)
            return found
        if ahead and not queue.spec.backfill:
            return reasons.BehindHead(queue.name, ahead.workload.key)
        victims = tuple(sorted(victim.entry.workload.key for victim in found.victims))
        if victims and entry.preempting:
            return reasons.AwaitingVictims(victims)
        if victims and batch.cause == "feud":
            return reasons.PreemptionWouldLoop(victims)
        if refusal := self._refusal(entry, found.assignments, found.victims):
            return refusal
        if ahead:
            if victims:
                return reasons.BehindHead(queue.name, ahead.workload.key)
            return reasons.WouldDelayHead(queue.name, self._reserved_for(queue, ahead))
        return self._held_back(found)

    def _lack(self, entry: Entry, queue: Queue) -> Reason | Bid:
        """What the work lacks even with its queue to itself, or else the bid that it would make."""
        key = entry if queue.preempts else (queue, entry.ask)
        found = self._lacks.get(key)
        if found is None:
            found = self._lacks[key] = plain_shortage(entry, queue) or self._bid_or_lack(
                entry, queue
            )
        return found

    def _bid_or_lack(self, entry: Entry, queue: Queue) -> Reason | Bid:
        bidder = self._books.bidder(entry, queue)
        bidder.avoids_feuds = False
        bid, least = bidder.bid(), entry.ask.least
        if bid.succeeds and bid.has_quota():
            return bid
        return trouble(bid if bid.counts == least else bidder.assign(least)) or bid

    def _with_room(self, entry: Entry, queue: Queue, shortage: reasons.ShortOfQuota) -> Reason:
        """More quota would not help work that the room refuses, so that is said too."""
        order = entry.ask.order(queue.menu)
        if not all(need.options for need in order.needs):
            return shortage
        choice = tuple(
            next((o for o in need.options if o.flavor.name == shortage.flavor), need.options[0])
            for need in order.needs
        )
        refusal = self._refusal(entry, order.grant(entry.ask.least, choice).assignments, ())
        return reasons.NoCapacityOrQuota(refusal, shortage) if refusal else shortage

    def _refusal(
        self, entry: Entry, assignments: tuple[Assignment, ...], victims: Iterable[Holding]
    ) -> Reason | None:
        if self._room is None:
            return None
        with self._books.journal.transaction():
            for victim in victims:
                self._room.release(victim.entry.workload.key)
            return self._room.reserve(entry.workload, assignments)

    def _reserved_for(self, queue: Queue, head: Entry) -> str:
        if queue not in self._reserved:
            held = run_to_end(Forecast(self._books, self._now, self._room).reservation(queue))
            self._reserved[queue] = held.head if held else None
        return (self._reserved[queue] or head).workload.key

    def _held_back(self, bid: Bid) -> Reason:
        """Work that fits loses each cycle to a head which holds quota without being admitted."""
        tree = bid.queue.tree
        if tree not in self._holders:
            firsts = ((next(iter(queue.line), None), queue) for queue in tree.queues.values())
            bids = [self._books.bidder(entry, queue).bid() for entry, queue in firsts if entry]
            holders = [each for each in bids if each.verdict == PREEMPTS]
            self._holders[tree] = sorted(holders, key=lambda each: (each.height, each.entry.rank))
        others = [each for each in self._holders[tree] if each.queue is not bid.queue]
        rivals = [each for each in others if not each.grant.slots.isdisjoint(bid.grant.slots)]
        for holder in rivals or others:
            return reasons.QuotaSetAside(holder.entry.workload.key, holder.queue.name)
        return reasons.AwaitingTurn(bid.queue.name)
