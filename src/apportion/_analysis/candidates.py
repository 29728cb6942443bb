"""Guesses at what would help work that waits. A guess may be wrong: each is tried."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import gcd

from apportion._admit import FlavorFacts, QuotaFacts
from apportion._admit.reasons import BehindHead, QuotaSetAside, WouldDelayHead
from apportion._analysis.changes import (
    Activate,
    FewerReplicas,
    HigherPriority,
    MoreQuota,
    Recipe,
    Resume,
    Tolerate,
)
from apportion._analysis.edited_input import Original
from apportion._analysis.node_candidates import NodeNeeds
from apportion._analysis.trial import Reach, Trial
from apportion._engine import pending_pods
from apportion._engine.state import Part, Site
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.packing import PendingPods
from apportion._model.quantities import CPU, is_bytes
from apportion._model.queues import ClusterQueue, LocalQueue, QueueUsage
from apportion._model.selectors import untolerated
from apportion._model.work import Work
from apportion._model.workloads import Assignment
from apportion._pack.reasons import UnevenDivision

_ALTERNATIVES = 4
_SHORT = ("short", "exceeds", "reclaims", "preempts")


class Needs:
    def __init__(self, original: Original) -> None:
        self._original = original
        self._nodes = NodeNeeds(original)

    def lacking(self, trial: Trial) -> list[Recipe]:
        """Ways to supply what the work lacks at the stage that stops it, the likeliest first."""
        reach, part = trial.obstacle()
        if reach is Reach.RUNS:
            return []
        if part is None:
            ways = self._for_clusters(trial, pending_pods.of_task(trial.task))
        elif reach is Reach.PACK:
            pods = pending_pods.missing(
                pending_pods.of_part(part), part.site.packer.running(part.key)
            )
            ways = chain(_evened(part), self._nodes.ways([part.site], pods))
        else:
            ways = self._for_admission(trial, part)
        return list(islice(dict.fromkeys(ways), _ALTERNATIVES))

    def own_changes(self, trial: Trial) -> Iterator[Recipe]:
        """What its owner could change, each at the size most likely to work."""
        work = trial.task.work
        own = next((p.workload.priority for p in trial.parts if p.workload), work.priority)
        rivals = {
            priority
            for event in self._original.events
            if isinstance(other := event.value, Work) and other.key != work.key
            for priority in _priorities(other)
            if priority >= own
        }
        if steps := tuple(sorted((rivals | {priority + 1 for priority in rivals}) - {own})):
            yield (HigherPriority(own, steps, size=len(steps)),)
        largest = max(work.pod_sets, key=lambda pod_set: pod_set.count, default=None)
        count = largest.count if largest else work.binding.replicas if work.binding else 0
        if count > 1 and not trial.target.workload:
            name = largest.name if largest and len(work.pod_sets) > 1 else ""
            yield (FewerReplicas(name, count, size=count - 1),)

    def _for_admission(self, trial: Trial, part: Part) -> Iterator[Recipe]:
        assert part.workload is not None
        site, admitter = part.site, part.site.admitter
        facts = admitter.explain(part.key)
        if switches := tuple(self._switches(part, facts)):
            yield switches
            return
        if ways := list(self._for_quota(part, facts)):
            yield from ways
            return
        reason = admitter.why(part.key)
        if isinstance(reason, BehindHead | WouldDelayHead | QuotaSetAside):
            ahead = site.parts[reason.holder if isinstance(reason, QuotaSetAside) else reason.head]
            for way in self._for_quota(ahead, admitter.explain(ahead.key)):
                if isinstance(way[0], MoreQuota):
                    yield way
        elif facts.pod_sets:
            # It has quota, so it lacks a topology domain or, under `atomic`, a real fit.
            pods = pending_pods.as_granted(part, likely_assignments(facts))
            if site is trial.task.home and trial.engine.state.is_propagated(trial.task):
                yield from self._for_clusters(trial, pods)
            else:
                yield from self._nodes.ways([site], pods)

    def _switches(self, part: Part, facts: QuotaFacts) -> Iterator[Activate | Resume]:
        if part.workload and not (part.workload.active or part.workload.absent_pods):
            yield Activate()
        cluster, admitter = part.site.name, part.site.admitter
        local = self._original.get(LocalQueue, cluster, facts.local_queue)
        if (
            local
            and local.stop_policy != "None"
            and not _is_open(admitter.local_queue_usage(facts.local_queue))
        ):
            yield Resume(cluster, facts.local_queue, local=True)
        queue = self._original.get(ClusterQueue, cluster, facts.cluster_queue)
        if (
            queue
            and queue.stop_policy != "None"
            and not _is_open(admitter.cluster_queue_usage(facts.cluster_queue))
        ):
            yield Resume(cluster, facts.cluster_queue, local=False)

    def _for_quota(self, part: Part, facts: QuotaFacts) -> Iterator[Recipe]:
        """For the first group of resources that no flavor supplies, a way for each flavor."""
        assert part.workload is not None
        for pod_set, given in zip(facts.pod_sets, part.workload.pod_sets, strict=False):
            for flavors in _groups(pod_set.flavors):
                if any(flavor.verdict in ("fits", "borrows") for flavor in flavors):
                    continue
                for flavor in sorted(flavors, key=_shortfall):
                    spec = part.site.admitter.flavor(flavor.flavor)
                    tolerations = given.template.requirements.claim.tolerations
                    if flavor.verdict in _SHORT:
                        yield tuple(self._more_quota(part.site, facts.cluster_queue, flavor))
                    elif spec and (
                        taint := untolerated(spec.node_taints, tolerations + spec.tolerations)
                    ):
                        yield (Tolerate(taint),)
                return

    def _more_quota(self, site: Site, queue: str, flavor: FlavorFacts) -> Iterator[MoreQuota]:
        spec = self._original.get(ClusterQueue, site.name, queue)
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
                step = gcd(
                    each.needed_amount, 1000 if name == CPU else 2**30 if is_bytes(name) else 1
                )
                size = -(-each.shortfall_amount // step)
                nominal = quotas[name].nominal
                yield MoreQuota(site.name, queue, flavor.flavor, name, nominal, step, size=size)

    def _for_clusters(self, trial: Trial, pods: Sequence[PendingPods]) -> Iterator[Recipe]:
        state, task = trial.engine.state, trial.task
        binding = task.asked or task.binding
        assert binding is not None
        clusters = state.placer.explain(binding).clusters
        allowed = (state.sites.get(each.name) for each in clusters if not each.ruled_out)
        yield from self._nodes.ways([site for site in allowed if site], pods)
        yield from ((Tolerate(each.taint, in_policy=True),) for each in clusters if each.taint)


def likely_assignments(facts: QuotaFacts) -> tuple[Assignment, ...]:
    """The first flavors that suit work that waits, for asking which nodes it would then need."""
    assignments = []
    for pod_set in facts.pod_sets:
        flavors = {}
        for group in _groups(pod_set.flavors):
            suited = (each for each in group if each.verdict not in ("mismatch", "uncovered"))
            if flavor := min(suited, key=_shortfall, default=None):
                flavors[flavor.resources[0].resource] = flavor.flavor
        assignments.append(Assignment(pod_set.name, pod_set.count, FrozenMap(flavors), EMPTY))
    return tuple(assignments)


def _evened(part: Part) -> Iterator[Recipe]:
    """Fewer replicas, where `fill` or `each` cannot divide them."""
    reason, pod_sets = part.packing and part.packing.reason, part.task.work.pod_sets
    if isinstance(reason, UnevenDivision) and reason.replicas > reason.nodes > 0:
        for each in pod_sets:
            if each.name == reason.pod_set:
                name = each.name if len(pod_sets) > 1 else ""
                yield (FewerReplicas(name, each.count, size=reason.replicas % reason.nodes),)


def _is_open(usage: QueueUsage | None) -> bool:
    """Whether a queue that the input has stopped was resumed for this trial."""
    return usage is not None and usage.inactive is None


def _groups(flavors: Sequence[FlavorFacts]) -> list[list[FlavorFacts]]:
    groups: dict[frozenset[str], list[FlavorFacts]] = {}
    for flavor in flavors:
        names = frozenset(each.resource for each in flavor.resources)
        groups.setdefault(names, []).append(flavor)
    return list(groups.values())


def _shortfall(flavor: FlavorFacts) -> float:
    return sum(each.shortfall_amount / (each.needed_amount or 1) for each in flavor.resources)


def _priorities(work: Work) -> Sequence[int]:
    return [each.priority for each in work.workloads] or [work.priority]
