"""Why a pending workload does not preempt those that use what it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from msgspec import Struct

from apportion._admit.cache.cache import Cache
from apportion._admit.cache.cluster_queue import QuotaReservation
from apportion._admit.cache.quota import ResourceNode
from apportion._admit.cache.workload import BY_RANK
from apportion._admit.explain.holders import MAX_NAMED, WorkloadFacts, holder_facts
from apportion._admit.explain.shortages import usage_before
from apportion._admit.flavors.assigner import FlavorAssigner
from apportion._admit.flavors.nomination import FIT, PREEMPT, Nomination
from apportion._admit.preemption.preemptor import Preemptor
from apportion._admit.requests import FlavorResource, Usage
from apportion._model.quantities import readable_amount

_Cause = tuple[str, str]  # a rule's name, and a clause that explains it
_NOT_ENOUGH = "not-enough", "preempting all that it may would not free enough"
_MISJUDGED = (
    "flavorFungibility",
    "under the preference PreemptionOverBorrowing, Kueue judges the flavor by a resource that it"
    " can borrow, and so looks for no victims",
)


class NotPreempted(Struct, frozen=True, rename="camel"):
    """The workloads that one rule keeps it from preempting."""

    rule: str
    message: str
    workloads: tuple[WorkloadFacts, ...]  # the first few, lowest priority first
    count: int


def why_not_preempted(cache: Cache, assigner: FlavorAssigner) -> tuple[NotPreempted, ...]:
    """Empty if the workload fits, finds victims or can use no flavor."""
    nomination = assigner.assign()
    prefers = assigner.queue.spec.fungibility.preference == "PreemptionOverBorrowing"
    is_misjudged = prefers and nomination.mode is FIT and not nomination.has_quota()
    has_flavors = all(group.options for group in assigner.candidates.groups)
    if (nomination.succeeds and not is_misjudged) or not has_flavors:
        return ()
    least = assigner.assign_flavors(assigner.info.requests.min_counts)
    groups: defaultdict[_Cause, dict[QuotaReservation, None]] = defaultdict(dict)
    for usage, lacking, whole in _shortages(least):
        rules = _Rules(cache, assigner, assigner.preemptor(usage, lacking, whole))
        if is_misjudged or not rules.finds_victims():
            for holder in rules.holders(in_topology=whole is not None):
                if holder.info.key == assigner.info.workload.replaces:
                    continue  # its own earlier slice
                cause = rules.cause(holder)
                groups[_MISJUDGED if is_misjudged and cause == _NOT_ENOUGH else cause][holder] = (
                    None
                )
    return tuple(
        NotPreempted(
            *cause, tuple(map(holder_facts, nsmallest(MAX_NAMED, each, key=BY_RANK))), len(each)
        )
        for cause, each in sorted(groups.items())
    )


def _shortages(
    nomination: Nomination,
) -> Iterator[tuple[Usage, list[FlavorResource], Nomination | None]]:
    """What it would use and lack on each flavor, with the nomination if its topology counts."""
    node = nomination.queue.node
    chosen = nomination.quota.usage if nomination.flavors else {}
    if nomination.topology_failure:
        if nomination.mode is PREEMPT:
            yield chosen, sorted(nomination.lacking), nomination
        return
    for group in nomination.candidates.groups:
        count, found = nomination.counts[group.pod_set], []
        is_reached = len(nomination.flavors) >= nomination.candidates.groups_before(group.pod_set)
        earlier = usage_before(nomination, group) if is_reached else {}
        for option in group.options:
            own = {fr: each * count + earlier.get(fr, 0) for fr, each in option.per_pod}
            others = {fr: n for fr, n in chosen.items() if fr[1] not in group.resources}
            lacking = [fr for fr, n in own.items() if n and n > node.quotas[fr].available()]
            found.append((others | own, lacking, None))
        if all(lacking for _, lacking, _ in found):
            yield from found


class _Rules:
    """Asks the real search whom it may evict, and words why it may not evict the rest."""

    def __init__(self, cache: Cache, assigner: FlavorAssigner, preemptor: Preemptor) -> None:
        self._cache, self._assigner, self._preemptor = cache, assigner, preemptor
        self._queue, self._policy = preemptor.queue, preemptor.policy
        self._priority = preemptor.info.workload.priority
        self._is_fair = cache.hierarchy.settings.fair_sharing
        self._barred = self._barred_altogether()
        self._causes: dict[tuple[object, int], _Cause] = {}  # by queue and priority
        self._allowed = {
            each
            for _, candidates in (preemptor.attempts() if assigner.may_preempt else ())
            for each in candidates
            if preemptor.reason_to_evict(each)
        }

    def finds_victims(self) -> bool:
        return self._assigner.may_preempt and not self._barred and bool(self._preemptor.victims())

    def holders(self, *, in_topology: bool) -> Iterator[QuotaReservation]:
        lacking = self._preemptor.lacking
        queues = self._cache.hierarchy.queues.values() if in_topology else self._queue.tree.queues
        for queue in queues:
            for each in queue.reservations.values():
                if any(each.usage.get(fr) for fr in lacking):
                    yield each

    def cause(self, holder: QuotaReservation) -> _Cause:
        if self._barred:
            return self._barred
        if holder in self._allowed:
            return _NOT_ENOUGH
        if not holder.info.workload.managed:
            return "not-managed", "apportion cannot stop work of that kind"
        if (key := (holder.queue, holder.priority)) not in self._causes:
            is_own = holder.queue is self._queue
            own = ("withinClusterQueue", self._within_queue()) if is_own else None
            self._causes[key] = own or self._out_of_reach(holder) or self._in_cohort(holder)
        return self._causes[key]

    def _barred_altogether(self) -> _Cause | None:
        """Set if it is too large to preempt anything, whoever uses the quota."""
        for fr in self._preemptor.lacking:
            amount, quota = self._preemptor.usage[fr], self._queue.node.quotas[fr]
            needs = f"it needs {_amount(fr, amount)} in flavor {fr[0]}"
            if amount > (most := quota.potential_available):
                limit = f"{self._queue.name} can never get more than {readable_amount(fr[1], most)}"
                return "exceeds-quota", f"{needs}, and {limit}, so no preemption would help"
            is_above = amount > quota.subtree_quota and amount > quota.available()
            if is_above and not self._assigner.may_preempt_above_quota(fr, amount):
                nominal = readable_amount(fr[1], quota.subtree_quota)
                rule = "reclaimWithinCohort" if self._is_fair else "borrowWithinCohort"
                return rule, (
                    f"{needs}, more than the nominal quota of {nominal}, and work that must"
                    f" borrow preempts nothing while {self._setting(rule, 'Never')}"
                )
        return None

    def _within_queue(self) -> str:
        policy = self._policy.within_queue
        setting = self._setting("withinClusterQueue", policy)
        if policy == "Never":
            return f"{setting}, which is the default"
        newer = ", or equal and newer" if policy == "LowerOrNewerEqualPriority" else ""
        return f"{setting}, which preempts only priorities below {self._priority}{newer}"

    def _out_of_reach(self, holder: QuotaReservation) -> _Cause | None:
        """Set if no policy would let it preempt this workload of another queue."""
        other = holder.queue
        if other.tree is not self._queue.tree:
            return "other-cohort", f"ClusterQueue {other.name} shares no cohort with its own"
        if other.inactive:
            return "inactive", f"ClusterQueue {other.name} is inactive"
        own, node = set[ResourceNode](), self._queue.node
        while node.parent:
            node = node.parent
            own.add(node)
        node = other.node
        while node not in own and node.parent:
            if not node.is_borrowing(self._preemptor.lacking):
                kind = "ClusterQueue" if node is other.node else "cohort"
                within = f"{kind} {node.name} is within its own quota"
                return "within-quota", f"{within}, and only what is borrowed can be reclaimed"
            node = node.parent
        return None

    def _in_cohort(self, holder: QuotaReservation) -> _Cause:
        policy, rule = self._policy, "reclaimWithinCohort"
        below = f"which preempts only priorities below {self._priority}"
        if policy.reclaim == "Never":
            return rule, f"{self._setting(rule, 'Never')}, which is the default"
        if policy.reclaim == "LowerPriority" and holder.priority >= self._priority:
            return rule, f"{self._setting(rule, policy.reclaim)}, {below}"
        if self._is_fair:
            return "fair-sharing", (
                f"under fair sharing, {self._queue.name} would then have too high a share beside"
                f" {holder.queue.name}"
            )
        rule, threshold = "borrowWithinCohort", policy.max_priority_while_borrowing
        setting = f"{self._borrows()}, and {self._setting(rule, policy.while_borrowing)}"
        if policy.while_borrowing == "Never":
            return rule, f"{setting}, so reclaimWithinCohort does not apply"
        if holder.priority < self._priority and threshold is not None:
            return rule, f"{setting}, with a maxPriorityThreshold of {threshold}"
        return rule, f"{setting}, {below}"

    def _borrows(self) -> str:
        quotas, usage = self._queue.node.quotas, self._preemptor.usage
        over = {fr[1] for fr, n in usage.items() if quotas[fr].used + n > quotas[fr].subtree_quota}
        return f"it would have to borrow {', '.join(sorted(over)) or 'quota'}"

    def _setting(self, name: str, value: str) -> str:
        return f"ClusterQueue {self._queue.name} has {name}: {value}"


def _amount(fr: FlavorResource, amount: int) -> str:
    return f"{readable_amount(fr[1], amount)} {fr[1]}"
