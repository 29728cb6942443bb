"""Guesses at changes that would help work that waits. A guess may be wrong, so each is tried."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from math import gcd

from msgspec.structs import astuple

from apportion._admit.explain.facts import FlavorFacts, QuotaFacts
from apportion._admit.reasons import BehindHead, QuotaSetAside, WouldDelayHead
from apportion._analysis.changes import (
    Activate,
    ChangeSet,
    FewerReplicas,
    HigherPriority,
    MoreQuota,
    ResumeQueue,
    Tolerate,
)
from apportion._analysis.edited_input import IndexedInput
from apportion._analysis.node_candidates import NodeCandidates
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._engine import UnitView
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.packing import PendingPods
from apportion._model.pods import Pod
from apportion._model.quantities import CPU, is_bytes
from apportion._model.queues import AdmitSettings, ClusterQueue, Cohort, LocalQueue
from apportion._model.selectors import untolerated
from apportion._model.work import Work
from apportion._model.workloads import PodSetAssignment, Workload
from apportion._pack.reasons import UnevenDivision

_MOST_CANDIDATES = 4
_HIGHEST_PRIORITY = 1_000_000_000  # that a user's PriorityClass may have
_LACKS_QUOTA = ("short", "exceeds", "reclaims", "preempts")  # verdicts on a flavor


class Candidates:
    """Proposes changes from what the work lacks in a trial plan."""

    def __init__(self, original: IndexedInput) -> None:
        self._original = original
        self._nodes = NodeCandidates(original)
        self._divisor = cache(self._common_divisor)

    def for_blocker(self, trial: TrialPlan) -> list[ChangeSet]:
        """Ways to supply what the work lacks at the stage that stops it, the likeliest first."""
        stage, unit = trial.blocker()
        if stage is BlockedAt.NOTHING:
            return []
        if unit is None:
            found = self._for_clusters(trial, trial.work.pods())
        elif stage is BlockedAt.PACK:
            for_nodes = self._nodes.for_pods([unit.cluster], unit.missing_pods())
            found = chain(_for_even_division(unit), for_nodes)
        else:
            found = self._for_admission(trial, unit)
        return list(islice(dict.fromkeys(found), _MOST_CANDIDATES))

    def fallbacks(self, trial: TrialPlan) -> Iterator[ChangeSet]:
        """A higher priority, and fewer replicas, each at the size most likely to work."""
        spec = trial.work.spec
        own = next((unit.workload.priority for unit in trial.units if unit.workload), spec.priority)
        of_pods = not any(unit.workload for unit in trial.units)
        ahead = {each for each in self._priorities(spec.key, of_pods=of_pods) if each >= own}
        steps = (ahead | {priority + 1 for priority in ahead}) - {own}
        if allowed := sorted(each for each in steps if each <= _HIGHEST_PRIORITY or not of_pods):
            yield (HigherPriority(own, tuple(allowed), of_pods, size=len(allowed)),)
        largest = max(spec.pod_sets, key=lambda pod_set: pod_set.count, default=None)
        count = largest.count if largest else spec.binding.replicas if spec.binding else 0
        if count > 1 and not trial.target.workload:
            name = largest.name if largest and len(spec.pod_sets) > 1 else ""
            yield (FewerReplicas(name, count, size=count - 1),)

    def _priorities(self, key: str, *, of_pods: bool) -> Iterator[int]:
        """Those of all other work."""
        for event in self._original.events:
            if isinstance(other := event.value, Work) and other.key != key:
                yield from [each.priority for each in _workloads(other)] or [other.priority]
            elif of_pods and isinstance(other, Pod) and other.owner != key:
                yield other.template.priority

    def _common_divisor(self, resource: str) -> int:
        """Of all quotas and requests. Quota between two multiples of it does as the lower does."""
        amounts: set[int] = set()
        for event in self._original.events:
            if isinstance(value := event.value, Work):
                amounts.update(_amounts(value, resource))
            elif isinstance(value, ClusterQueue | Cohort):
                flavors = (each for group in value.resource_groups for each in group.flavors)
                for quota in (each.quotas[resource] for each in flavors if resource in each.quotas):
                    amounts.update(filter(None, astuple(quota)))
            elif isinstance(value, AdmitSettings) and value.fair_sharing:
                return 1  # any amount changes the shares
        return gcd(*amounts)

    def _for_admission(self, trial: TrialPlan, unit: UnitView) -> Iterator[ChangeSet]:
        cluster, admitter = unit.cluster, unit.cluster.admitter
        facts = admitter.explain(unit.key)
        if changes := tuple(self._for_stopped(unit, facts)):
            yield changes
            return
        if found := list(self._for_quota(unit, facts)):
            yield from found
            return
        reason = admitter.why(unit.key)
        if isinstance(reason, BehindHead | WouldDelayHead | QuotaSetAside):
            head = reason.holder if isinstance(reason, QuotaSetAside) else reason.head
            for each in self._for_quota(cluster.units[head], admitter.explain(head)):
                if isinstance(each[0], MoreQuota):
                    yield each
        elif facts.pod_sets:
            # There is quota, so it lacks a topology domain or, under `atomic`, clusters or nodes.
            pods = unit.pods_with(likely_assignments(facts))
            if unit.is_propagated:
                yield from self._for_clusters(trial, pods)
            else:
                yield from self._nodes.for_pods([cluster], pods)

    def _for_stopped(self, unit: UnitView, facts: QuotaFacts) -> Iterator[Activate | ResumeQueue]:
        """Activate a deactivated Workload, and resume the queues that are still stopped."""
        if unit.workload and not unit.workload.active:
            yield Activate()
        cluster, admitter = unit.cluster.name, unit.cluster.admitter
        local = self._original.get(LocalQueue, cluster, facts.local_queue)
        shared = self._original.get(ClusterQueue, cluster, facts.cluster_queue)
        for queue, name, read_usage in (
            (local, facts.local_queue, admitter.local_queue_usage),
            (shared, facts.cluster_queue, admitter.cluster_queue_usage),
        ):
            if queue and queue.stop_policy != "None":
                usage = read_usage(name)
                if usage is None or usage.inactive is not None:
                    yield ResumeQueue(cluster, name, type(queue))

    def _for_quota(self, unit: UnitView, facts: QuotaFacts) -> Iterator[ChangeSet]:
        """For the first resource group that no flavor supplies, a candidate for each flavor."""
        assert unit.workload is not None
        cluster = unit.cluster
        for pod_set, given in zip(facts.pod_sets, unit.workload.pod_sets, strict=False):
            for flavors in _by_resource_group(pod_set.flavors):
                if any(flavor.verdict in ("fits", "borrows") for flavor in flavors):
                    continue
                tolerations = given.template.requirements.claim.tolerations
                for flavor in sorted(flavors, key=_shortfall):
                    spec = cluster.admitter.flavor(flavor.flavor)
                    taint = spec and untolerated(spec.node_taints, tolerations + spec.tolerations)
                    if flavor.verdict in _LACKS_QUOTA:
                        yield tuple(self._more_quota(cluster.name, facts.cluster_queue, flavor))
                    elif taint:
                        yield (Tolerate(taint),)
                return

    def _more_quota(self, cluster: str, queue: str, flavor: FlavorFacts) -> Iterator[MoreQuota]:
        spec = self._original.get(ClusterQueue, cluster, queue)
        assert spec is not None
        (quotas,) = {
            each.quotas
            for group in spec.resource_groups
            for each in group.flavors
            if each.name == flavor.flavor and flavor.resources[0].resource in each.quotas
        }
        for each in flavor.resources:
            if each.shortfall_amount:
                name = each.resource
                # Whole cores and GiB, unless the request itself is finer.
                round_unit = 1000 if name == CPU else 2**30 if is_bytes(name) else 1
                step = gcd(each.needed_amount, round_unit)
                size, nominal = -(-each.shortfall_amount // step), quotas[name].nominal
                divisor = self._divisor(name)
                yield MoreQuota(
                    cluster, queue, flavor.flavor, name, nominal, step, divisor, size=size
                )

    def _for_clusters(self, trial: TrialPlan, pods: Sequence[PendingPods]) -> Iterator[ChangeSet]:
        binding = trial.work.scheduled_binding or trial.work.binding
        assert binding is not None
        facts = trial.engine.explain_placement(binding)
        yield from self._nodes.for_pods(trial.feasible_clusters(facts), pods)
        for each in facts.clusters:
            if each.taint:
                yield (Tolerate(each.taint, in_policy=True),)


def likely_assignments(facts: QuotaFacts) -> tuple[PodSetAssignment, ...]:
    """The flavors that a pending Workload is closest to getting, to ask which nodes it needs."""
    assignments = []
    for pod_set in facts.pod_sets:
        flavors = {}
        for group in _by_resource_group(pod_set.flavors):
            suited = (each for each in group if each.verdict not in ("mismatch", "uncovered"))
            if flavor := min(suited, key=_shortfall, default=None):
                flavors[flavor.resources[0].resource] = flavor.flavor
        assignments.append(PodSetAssignment(pod_set.name, pod_set.count, FrozenMap(flavors), EMPTY))
    return tuple(assignments)


def _workloads(work: Work) -> Iterator[Workload]:
    """Its own, and those that its copies have in the members."""
    return chain(work.workloads, *(work.copies.existing.values() if work.copies else ()))


def _amounts(work: Work, resource: str) -> Iterator[int]:
    if work.copies and work.copies.queued:
        yield from (each.template.requirements.requests.get(resource, 0) for each in work.pod_sets)
    for workload in _workloads(work):
        yield from (each.charge.get(resource, 0) for each in workload.pod_sets)
        assignments = workload.admission.assignments if workload.admission else ()
        yield from (each.usage.get(resource, 0) for each in assignments)


def _for_even_division(unit: UnitView) -> Iterator[ChangeSet]:
    """Fewer replicas, where `fill` or `each` cannot divide them over the nodes."""
    reason, pod_sets = unit.packing and unit.packing.reason, unit.work.spec.pod_sets
    if isinstance(reason, UnevenDivision) and reason.replicas > reason.nodes > 0:
        for each in pod_sets:
            if each.name == reason.pod_set:
                name = each.name if len(pod_sets) > 1 else ""
                yield (FewerReplicas(name, each.count, size=reason.replicas % reason.nodes),)


def _by_resource_group(flavors: Sequence[FlavorFacts]) -> list[list[FlavorFacts]]:
    groups: dict[frozenset[str], list[FlavorFacts]] = {}
    for flavor in flavors:
        names = frozenset(each.resource for each in flavor.resources)
        groups.setdefault(names, []).append(flavor)
    return list(groups.values())


def _shortfall(flavor: FlavorFacts) -> float:
    """The fraction of each resource that is lacking, summed."""
    return sum(each.shortfall_amount / (each.needed_amount or 1) for each in flavor.resources)
