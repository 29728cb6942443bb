"""Everything about one workload's quota, for `explain`. Times are Unix seconds."""

from heapq import nsmallest
from itertools import islice, takewhile
from typing import Literal

from msgspec import Struct

from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Slot, Usage
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.explain.shortages import taken_before
from apportion._admit.fit_checker import FitChecker
from apportion._admit.flavors.assigner import Bidder
from apportion._admit.flavors.nomination import NO_VICTIMS, PREEMPTS, RECLAIMS, Bid
from apportion._admit.requests import Need, Option
from apportion._admit.scheduler.forecast import Forecast
from apportion._model.quantities import format_amount

# From best to worst.
Verdict = Literal[
    "fits", "borrows", "reclaims", "preempts", "short", "exceeds", "uncovered", "mismatch"
]
_VERDICTS: tuple[Verdict, ...] = ("fits", "borrows", "reclaims", "preempts", "short", "exceeds")
_OUTLOOKS: dict[int, Verdict] = {NO_VICTIMS: "short", PREEMPTS: "preempts", RECLAIMS: "reclaims"}
_MOST_NAMED = 10


class WorkloadFacts(Struct, frozen=True, rename="camel"):
    workload: str
    cluster_queue: str
    priority: int
    amount: str = ""  # of the resource that it is listed under


class ResourceFacts(Struct, frozen=True, rename="camel"):
    """For work that holds quota, the figures leave that work out."""

    resource: str
    verdict: Verdict
    needed: str  # with what its earlier pod sets take from the same flavor
    quota: str  # the queue's nominal quota
    used: str
    borrowable: str  # from the cohort, now
    available: str  # unused quota that is not lent out, and what is borrowable
    shortfall: str
    needed_amount: int
    quota_amount: int
    shortfall_amount: int  # with this much more nominal quota, it would fit
    holders: tuple[WorkloadFacts, ...] = ()  # of the queue, then borrowers; lowest priority first
    holder_count: int = 0


class FlavorFacts(Struct, frozen=True, rename="camel"):
    flavor: str  # empty for resources that the queue does not cover
    verdict: Verdict  # that of its worst resource
    resources: tuple[ResourceFacts, ...]
    chosen: bool = False
    obstacle: str = ""  # for a mismatch, what follows the flavor's name in a sentence


class PodSetQuotaFacts(Struct, frozen=True, rename="camel"):
    name: str
    count: int
    min_count: int | None
    flavors: tuple[FlavorFacts, ...]


class QuotaFacts(Struct, frozen=True, rename="camel"):
    local_queue: str
    cluster_queue: str
    priority: int
    cohort: str = ""
    strategy: str = ""  # StrictFIFO, BestEffortFIFO or Backfill
    pod_sets: tuple[PodSetQuotaFacts, ...] = ()  # none if the queue is missing or inactive
    ahead: tuple[WorkloadFacts, ...] = ()
    ahead_count: int = 0
    estimated_start: float | None = None


def explain(books: Books, entry: Entry, now: float, room: FitChecker | None) -> QuotaFacts:
    workload, holding = entry.workload, entry.holding
    local = books.local_queues.get((workload.namespace, workload.queue))
    name = holding.queue.name if holding else local.cluster_queue if local else ""
    names = (f"{workload.namespace}/{workload.queue}", name, workload.priority)
    queue = books.forest.queues.get(name)
    if queue is None or queue.inactive:
        return QuotaFacts(*names)
    spec = queue.spec
    strategy = "Backfill" if spec.backfill else "StrictFIFO" if spec.strict else "BestEffortFIFO"
    pod_sets = _Ledger(books, entry, queue).pod_sets()
    if entry.batch is None:
        return QuotaFacts(*names, spec.cohort, strategy, pod_sets)
    ahead = list(takewhile(lambda each: each is not entry, queue.line))
    named = (
        WorkloadFacts(e.workload.key, name, e.workload.priority) for e in islice(ahead, _MOST_NAMED)
    )
    start = Forecast(books, now, room).estimate(entry, queue, ahead)
    return QuotaFacts(*names, spec.cohort, strategy, pod_sets, tuple(named), len(ahead), start)


class _Ledger:
    """One workload's needs against each flavor."""

    def __init__(self, books: Books, entry: Entry, queue: Queue) -> None:
        self._entry = entry
        self._queue = queue
        self._bidder: Bidder = books.bidder(entry, queue)
        self._bidder.avoids_feuds = False
        self._given = entry.holding.admission.assignments if entry.holding else ()

    def pod_sets(self) -> tuple[PodSetQuotaFacts, ...]:
        entry, holding = self._entry, self._entry.holding
        given = {each.pod_set: each.count for each in self._given}
        pod_sets = entry.workload.pod_sets
        counts = tuple(
            min(n, given.get(s.name, n)) for s, n in zip(pod_sets, entry.ask.counts, strict=True)
        )
        if holding:
            self._queue.member.charge(holding.usage, -1)
            self._bidder.preempts = False
        bid = self._bidder.assign(counts)
        facts = tuple(
            PodSetQuotaFacts(each.name, counts[at], each.min_count, self._flavors(bid, at))
            for at, each in enumerate(pod_sets)
        )
        if holding:
            self._queue.member.charge(holding.usage, 1)
        return facts

    def _flavors(self, bid: Bid, pod_set: int) -> tuple[FlavorFacts, ...]:
        facts = []
        for need in bid.order.needs:
            if need.pod_set == pod_set:
                facts += [self._flavor(bid, need, option) for option in need.flavors]
                if not need.flavors:
                    facts.append(_uncovered(bid, need))
        return tuple(facts)

    def _flavor(self, bid: Bid, need: Need, option: Option) -> FlavorFacts:
        name, pod_set = option.flavor.name, bid.order.pod_sets[need.pod_set].name
        count, taken = bid.counts[need.pod_set], taken_before(bid, need)
        resources = tuple(
            self._resource(slot, each * count, taken) for slot, each in option.charges
        )
        worst = max((each.verdict for each in resources), key=_VERDICTS.index)
        chosen = any(
            each.pod_set == pod_set and each.flavors.get(need.resources[0]) == name
            for each in self._given
        )
        verdict: Verdict = "mismatch" if option.obstacle else worst
        return FlavorFacts(name, verdict, resources, chosen, option.obstacle)

    def _resource(self, slot: Slot, own: int, taken: Usage) -> ResourceFacts:
        account, resource = self._queue.member.accounts[slot], slot[1]
        needed, available = own + taken.get(slot, 0), account.available()
        unused = max(account.quota - account.used, 0)
        shortfall = max(needed - available, 0) if needed else 0
        verdict: Verdict = "fits" if needed <= unused else "borrows"
        if needed > account.most:
            verdict = "exceeds"
        elif shortfall:
            may_preempt = needed <= account.quota or self._bidder.may_preempt_for(slot, needed)
            verdict = _OUTLOOKS[self._bidder.outlook(slot, needed)[0]] if may_preempt else "short"
        amounts = (needed, account.quota, account.used, available - unused, available, shortfall)
        texts = [format_amount(resource, max(amount, 0)) for amount in amounts]
        holdings = self._holdings(slot)
        first = nsmallest(_MOST_NAMED, holdings, key=lambda h: (h.queue is not self._queue, h.rank))
        holders = tuple(
            WorkloadFacts(
                h.entry.workload.key,
                h.queue.name,
                h.priority,
                format_amount(resource, h.usage[slot]),
            )
            for h in first
        )
        return ResourceFacts(
            resource,
            verdict,
            needed=texts[0],
            quota=texts[1],
            used=texts[2],
            borrowable=texts[3],
            available=texts[4],
            shortfall=texts[5],
            needed_amount=needed,
            quota_amount=account.quota,
            shortfall_amount=shortfall,
            holders=holders,
            holder_count=len(holdings),
        )

    def _holdings(self, slot: Slot) -> list[Holding]:
        return [
            holding
            for queue in self._queue.tree.all_queues
            if queue is self._queue or queue.member.borrows([slot])
            for holding in queue.holdings.values()
            if slot in holding.usage and holding.entry is not self._entry
        ]


def _uncovered(bid: Bid, need: Need) -> FlavorFacts:
    charge, count = bid.order.pod_sets[need.pod_set].charge, bid.counts[need.pod_set]
    rows = []
    for resource in need.resources:
        amount = charge[resource] * count
        text = format_amount(resource, amount)
        rows.append(
            ResourceFacts(resource, "uncovered", text, "0", "0", "0", "0", text, amount, 0, amount)
        )
    return FlavorFacts("", "uncovered", tuple(rows))
