"""Why work waits, found by asking the rules again in the state that they settled in."""

from apportion._admit import reasons
from apportion._admit.accounts import Slot, Usage
from apportion._admit.asks import Need
from apportion._admit.backfill import reservation
from apportion._admit.bidder import CANNOT_FIT, PREEMPTS, Bid
from apportion._admit.books import Books, failed_check
from apportion._admit.entries import Entry
from apportion._admit.forecast import Forecast
from apportion._admit.line import Batch
from apportion._admit.queues import Queue, Tree
from apportion._admit.room import Room
from apportion._model.quantities import format_amount
from apportion._model.reasons import Reason

# No work ahead is to blame for these.
_LASTING = (reasons.ExceedsQuota, reasons.NoMatchingFlavor, reasons.ResourceNotCovered)


class Diagnosis:
    """It holds for one state, and remembers its answers."""

    def __init__(self, books: Books, now: float, room: Room | None) -> None:
        self._books = books
        self._now = now
        self._room = room
        self._reasons: dict[tuple[Batch, bool], Reason] = {}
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
        key = (batch, entry is head)
        reason = self._reasons.get(key)
        if reason is None:
            first = entry if entry is head else batch.members[0]
            ahead = None if entry is head or batch in queue.line.parked else head
            reason = self._reasons[key] = self._in_line(first, queue, batch, ahead)
        return reason

    def _out_of_line(self, entry: Entry) -> Reason:
        workload, queue = entry.workload, entry.queue
        if entry.holding and not entry.holding.evicting:
            return reasons.AwaitingChecks(entry.holding.admission.awaited_checks)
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
            return reasons.Evicted()
        if queue.inactive:
            return reasons.ClusterQueueInactive(queue.name, *queue.inactive)
        if not workload.managed:
            return reasons.NotManaged()
        selector = queue.spec.namespace_selector
        text = None if selector is None else str(selector)
        return reasons.NamespaceNotSelected(queue.name, workload.namespace, text)

    def _in_line(self, entry: Entry, queue: Queue, batch: Batch, ahead: Entry | None) -> Reason:
        found = self._lack(entry, queue)
        if isinstance(found, Reason):
            if batch.cause == "scan":
                return reasons.FlavorScanLoops(queue.name)
            blocked = ahead and queue.spec.strict and not queue.spec.backfill
            if ahead and blocked and not isinstance(found, _LASTING):
                return reasons.BehindHead(queue.name, ahead.workload.key)
            return found
        if ahead and not queue.spec.backfill:
            return reasons.BehindHead(queue.name, ahead.workload.key)
        victims = tuple(sorted(victim.entry.workload.key for victim in found.victims))
        if victims and entry.preempting:
            return reasons.AwaitingVictims(victims)
        if victims and batch.cause == "feud":
            return reasons.PreemptionWouldLoop(victims)
        if refusal := self._refusal(entry, found):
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
            bidder = self._books.bidder(entry, queue)
            bidder.avoids_feuds = False
            bid = bidder.bid()
            if bid.succeeds and bid.has_quota():
                found = bid
            else:
                least = entry.ask.least
                found = _trouble(bid if bid.counts == least else bidder.assign(least)) or bid
            self._lacks[key] = found
        return found

    def _refusal(self, entry: Entry, bid: Bid) -> Reason | None:
        if self._room is None:
            return None
        with self._books.journal.transaction():
            for victim in bid.victims:
                self._room.vacate(victim.entry.workload.key)
            return self._room.take(entry.workload, bid.assignments)

    def _reserved_for(self, queue: Queue, head: Entry) -> str:
        if queue not in self._reserved:
            held = reservation(Forecast(self._books, self._now, self._room), queue)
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
            return reasons.QuotaHeldBack(holder.entry.workload.key, holder.queue.name)
        return reasons.AwaitingTurn(bid.queue.name)


def taken_before(bid: Bid, need: Need) -> Usage:
    """What the pod sets before this need's use."""
    if not need.pod_set:
        return {}
    earlier = sum(each.pod_set < need.pod_set for each in bid.order.needs)
    return bid.order.grant(bid.counts, bid.choice[:earlier]).usage


def _trouble(bid: Bid) -> Reason | None:
    pod_sets, queue, need = bid.order.pod_sets, bid.queue.name, bid.stuck
    if misfit := bid.misfit:
        pod_set, pods = pod_sets[misfit.pod_set], bid.counts[misfit.pod_set]
        if len(misfit.flavors) != 1:
            return reasons.NoSingleTopology(pod_set.name, misfit.flavors)
        request, empty = pod_set.topology, bid.verdict == CANNOT_FIT
        level = request.level if request and request.mode == "required" else ""
        return reasons.NoTopologyFit(
            pod_set.name, misfit.flavors[0], level, pods, misfit.most, empty
        )
    if need is None:
        return None
    name = pod_sets[need.pod_set].name
    if not need.flavors:
        return reasons.ResourceNotCovered(queue, name, need.resources)
    if not need.options:
        obstacles = tuple((option.flavor.name, option.obstacle) for option in need.flavors)
        return reasons.NoMatchingFlavor(queue, name, obstacles)
    return _nearest_miss(bid, need)


def _nearest_miss(bid: Bid, need: Need) -> Reason | None:
    accounts, count = bid.queue.member.accounts, bid.counts[need.pod_set]
    taken = taken_before(bid, need)
    misses = []
    for option in need.options:
        # Whether it can never fit, the part that is missing, and the figures.
        worst: tuple[bool, float, Slot, int, int] | None = None
        for slot, each in option.charges:
            account, amount = accounts[slot], each * count + taken.get(slot, 0)
            never = amount > account.most
            available = account.most if never else max(account.available(), 0)
            if amount > available:
                miss = (never, 1 - available / amount, slot, amount, available)
                if worst is None or miss[:2] > worst[:2]:
                    worst = miss
        if worst:
            misses.append(worst)
    if not misses:
        return None
    never, _, (flavor, resource), amount, available = min(misses, key=lambda miss: miss[:2])
    return (reasons.ExceedsQuota if never else reasons.ShortOfQuota)(
        bid.queue.name,
        bid.order.pod_sets[need.pod_set].name,
        flavor,
        resource,
        format_amount(resource, amount),
        format_amount(resource, available),
        len(need.options) - 1,
    )
