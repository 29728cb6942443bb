"""A workload's quota figures, for `explain`. Fields are JSON keys; times are Unix seconds."""

from functools import partial
from heapq import nsmallest
from itertools import takewhile
from sys import float_info
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from apportion._admit.cache.admission_fair_sharing import UsageBasedQueue
from apportion._admit.cache.cache import Cache
from apportion._admit.cache.cluster_queue import ClusterQueueState, QuotaReservation
from apportion._admit.cache.workload import IN_QUEUE, WorkloadInfo
from apportion._admit.explain.holders import MAX_NAMED, WorkloadFacts, holder_facts
from apportion._admit.explain.preemption import NotPreempted, why_not_preempted
from apportion._admit.explain.shortages import usage_before
from apportion._admit.explain.topology import LeftOutNodes, left_out_nodes
from apportion._admit.flavors.assigner import FlavorAssigner
from apportion._admit.flavors.nomination import NO_CANDIDATES, PREEMPT, RECLAIM, Nomination
from apportion._admit.requests import FlavorOption, FlavorResource, GroupRequest
from apportion._model.quantities import format_amount
from apportion._model.workloads import assigned_counts

# From best to worst.
Verdict = Literal[
    "fits", "borrows", "reclaims", "preempts", "short", "exceeds", "uncovered", "mismatch"
]
_BY_MODE: dict[int, Verdict] = {NO_CANDIDATES: "short", PREEMPT: "preempts", RECLAIM: "reclaims"}


class ResourceFacts(Struct, frozen=True, rename="camel"):
    """For a workload that has quota reserved, the figures leave its own usage out."""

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
    holders: tuple[WorkloadFacts, ...] = ()  # the queue's, then borrowers, then the cohort's others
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
    not_preempted: tuple[NotPreempted, ...] = ()
    left_out_nodes: tuple[LeftOutNodes, ...] = ()
    local_queue_usage: float | None = None  # set if admission fair sharing orders its queue


def explain(cache: Cache, info: WorkloadInfo) -> QuotaFacts:
    name = cache.cluster_queue_name(info)
    names = ("/".join(info.local_queue), name, info.workload.priority)
    queue = cache.hierarchy.queues.get(name)
    if queue is None or queue.inactive:
        return QuotaFacts(*names)
    spec = queue.spec
    strategy = "Backfill" if spec.backfill else "StrictFIFO" if spec.strict else "BestEffortFIFO"
    builder = _FactsBuilder(cache, info, queue)
    facts = QuotaFacts(*names, spec.cohort, strategy, builder.pod_sets())
    facts = replace(
        facts, left_out_nodes=left_out_nodes(cache.topology, builder.assigner.candidates)
    )
    if isinstance(queue.pending, UsageBasedQueue):
        usage = queue.pending.ledger.usage(info.local_queue)
        facts = replace(facts, local_queue_usage=min(usage, float_info.max))  # JSON has no infinity
    if info.state not in IN_QUEUE:
        return facts
    ahead = list(takewhile(lambda each: each is not info, queue.pending))
    return replace(
        facts,
        ahead=tuple(WorkloadFacts(e.key, name, e.workload.priority) for e in ahead[:MAX_NAMED]),
        ahead_count=len(ahead),
        not_preempted=why_not_preempted(cache, builder.assigner),
    )


class _FactsBuilder:
    """Compares one workload's requests with each flavor's quota."""

    def __init__(self, cache: Cache, info: WorkloadInfo, queue: ClusterQueueState) -> None:
        reservation = cache.reservations.get(info.key)
        self._info, self._queue = info, queue
        self._assigned = reservation.admission.assignments if reservation else ()
        self._own_usage = reservation.usage if reservation else {}
        self.assigner = FlavorAssigner(cache, info, queue)
        self.assigner.avoids_loops = False
        self.assigner.may_preempt &= reservation is None

    def pod_sets(self) -> tuple[PodSetQuotaFacts, ...]:
        pod_sets = self._info.workload.pod_sets
        assigned = assigned_counts(self._assigned)
        pairs = zip(pod_sets, self._info.requests.counts, strict=True)
        counts = tuple(min(count, assigned.get(each.name, count)) for each, count in pairs)
        self._queue.node.add_usage(self._own_usage, -1)
        nomination = self.assigner.assign_flavors(counts)
        facts = tuple(
            PodSetQuotaFacts(each.name, counts[at], each.min_count, self._flavors(nomination, at))
            for at, each in enumerate(pod_sets)
        )
        self._queue.node.add_usage(self._own_usage, 1)
        return facts

    def _flavors(self, nomination: Nomination, pod_set: int) -> tuple[FlavorFacts, ...]:
        facts = []
        for group in nomination.candidates.groups:
            if pod_set in (group.pod_set, group.leader):
                facts += [self._flavor(nomination, group, option) for option in group.flavors]
                if not group.flavors:
                    facts.append(_uncovered(nomination, group))
        return tuple(facts)

    def _flavor(
        self, nomination: Nomination, group: GroupRequest, option: FlavorOption
    ) -> FlavorFacts:
        name, pod_sets = option.flavor.name, nomination.candidates.pod_sets
        members = [pod_sets[at].name for at in (group.pod_set, group.leader) if at is not None]
        count, earlier = nomination.counts[group.pod_set], usage_before(nomination, group)
        resources = tuple(
            self._resource(fr, each * count + earlier.get(fr, 0)) for fr, each in option.per_pod
        )
        worst = max((each.verdict for each in resources), key=get_args(Verdict).index)
        chosen = any(
            each.pod_set in members and each.flavors.get(group.resources[0]) == name
            for each in self._assigned
        )
        verdict: Verdict = "mismatch" if option.mismatch else worst
        return FlavorFacts(name, verdict, resources, chosen, option.mismatch)

    def _resource(self, fr: FlavorResource, needed: int) -> ResourceFacts:
        quota, text = self._queue.node.quotas[fr], partial(format_amount, fr[1])
        nominal, available = quota.subtree_quota, quota.available()
        unused = max(nominal - quota.used, 0)
        shortfall = max(needed - available, 0) if needed else 0
        verdict: Verdict = "fits" if needed <= unused else "borrows"
        if needed > quota.potential_available:
            verdict = "exceeds"
        elif shortfall:
            verdict = "short"
            if needed <= nominal or self.assigner.may_preempt_above_quota(fr, needed):
                verdict = _BY_MODE[self.assigner.simulate_preemption(fr, needed)[0]]
        users = self._users(fr, must_borrow=needed > unused)
        first = nsmallest(MAX_NAMED, users, key=lambda r: (self._distance(r.queue, fr), r.rank))
        return ResourceFacts(
            fr[1],
            verdict,
            needed=text(needed),
            quota=text(nominal),
            used=text(max(quota.used, 0)),
            borrowable=text(max(available - unused, 0)),
            available=text(max(available, 0)),
            shortfall=text(shortfall),
            needed_amount=needed,
            quota_amount=nominal,
            shortfall_amount=shortfall,
            holders=tuple(holder_facts(each, text(each.usage[fr])) for each in first),
            holder_count=len(users),
        )

    def _users(self, fr: FlavorResource, *, must_borrow: bool) -> list[QuotaReservation]:
        """The other workloads that use quota which this one could have."""
        return [
            reservation
            for queue in self._queue.tree.queues
            if must_borrow or self._distance(queue, fr) < 2
            for reservation in queue.reservations.values()
            if reservation.usage.get(fr) and reservation.info is not self._info
        ]

    def _distance(self, queue: ClusterQueueState, fr: FlavorResource) -> int:
        """0 for its own queue, 1 for one that borrows, and 2 for the cohort's others."""
        return 0 if queue is self._queue else 1 if queue.node.is_borrowing([fr]) else 2


def _uncovered(nomination: Nomination, group: GroupRequest) -> FlavorFacts:
    charge, rows = nomination.candidates.pod_sets[group.pod_set].charge, []
    for resource in group.resources:
        amount = charge[resource] * nomination.counts[group.pod_set]
        text = format_amount(resource, amount)
        rows.append(
            ResourceFacts(resource, "uncovered", text, "0", "0", "0", "0", text, amount, 0, amount)
        )
    return FlavorFacts("", "uncovered", tuple(rows))
