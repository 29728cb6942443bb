"""Whether work whose Pods or members were taken away runs again in a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from apportion._manifests import Fleet
from apportion._model.disruptions import Disrupted, Disruption, NotReplaced, StoppedPod
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.outcome import (
    BindingOutcome,
    Outcome,
    PackingOutcome,
    WorkloadOutcome,
)
from apportion._model.reasons import Reason


class _Entries(Struct):
    """A plan's, for one piece of work."""

    binding: BindingOutcome | None = None
    workloads: list[WorkloadOutcome] = []
    packings: list[PackingOutcome] = []

    def reasons(self) -> Iterator[tuple[str, Reason]]:
        """Why parts of it wait, each with its cluster."""
        for each in self.workloads:
            if each.loop:
                yield each.cluster, NotReplaced(f"it is in a preemption loop: {each.loop}")
            elif each.reason or each.eviction:
                yield each.cluster, each.reason or NotReplaced(f"it is {each.eviction}")
        if self.binding and self.binding.reason:
            yield "", self.binding.reason
        for entry in self.packings:
            yield from ((at, p.reason) for at, p in entry.packings if p.unplaced and p.reason)

    def workers(self) -> FrozenMap[int]:
        """Its pods in each of MultiKueue's workers."""
        pods: Counter[str] = Counter()
        for each in self.workloads:
            if each.nomination and each.nomination.worker:
                pods[each.nomination.worker] += sum(s.count for s in each.workload.pod_sets)
        return FrozenMap(sorted(pods.items()))

    def nodes(self) -> FrozenMap[int]:
        nodes = sum((Counter(each.nodes) for each in self.packings), Counter[str]())
        return FrozenMap(sorted(nodes.items()))


def judge(fleet: Fleet, outcome: Outcome) -> dict[str, Disrupted]:
    """By key, in order. Undecided work is never said to move."""
    disrupted, entries = fleet.fleet_objects.disrupted, _by_work(fleet, outcome)
    return {
        key: _judged(disrupted[key], entries[key], is_undecided=key in outcome.undecided)
        for key in sorted(disrupted)
    }


def reasons_to_wait(fleet: Fleet, outcome: Outcome) -> dict[str, Reason]:
    """The first for each piece of work of which any part waits."""
    firsts = ((key, next(own.reasons(), None)) for key, own in _by_work(fleet, outcome).items())
    return {key: first[1] for key, first in firsts if first}


def _by_work(fleet: Fleet, outcome: Outcome) -> defaultdict[str, _Entries]:
    entries: defaultdict[str, _Entries] = defaultdict(_Entries)
    for work in (each.work for each in fleet.join.all_work()):
        if work.binding:  # which has a key of its own if the input lacks the job
            entries[work.key].binding = outcome.bindings.get(work.binding.key)
    for workload in outcome.workloads.values():
        entries[workload.work].workloads.append(workload)
    for packing in outcome.packing.values():
        entries[packing.work].packings.append(packing)
    return entries


def _judged(disruption: Disruption, own: _Entries, *, is_undecided: bool) -> Disrupted:
    if disruption.if_evicted and any(e.eviction or e.restarted_after for e in own.workloads):
        disruption |= disruption.if_evicted
    to = own.nodes()
    reason, down = _among_nodes(disruption, own)
    if disruption.members and not disruption.loss:
        between, gained = _among_clusters(disruption, own)
        reason, to = between or reason, to or gained
    if disruption.loss:
        return Disrupted("lost", disruption, disruption.loss, to, down)
    if disruption.block:
        return Disrupted("blocked", disruption, disruption.block, to, down)
    if is_undecided:
        return Disrupted("waits", disruption, None, EMPTY, down)
    return Disrupted("waits" if reason else "moves", disruption, reason, to, down)


def _among_nodes(
    disruption: Disruption, own: _Entries
) -> tuple[Reason | None, tuple[StoppedPod, ...]]:
    """Pods that waited before do not count against it, so long as it gets as many as it had."""
    reason = next((reason for _, reason in own.reasons()), None)
    if not (disruption.stopped or disruption.blocked or disruption.members):
        return reason, ()  # it has no Pods yet
    placed: Counter[str] = Counter()
    for entry in own.packings:
        for each in (each for _, packing in entry.packings for each in packing.reservations):
            placed[each.pod_set] += each.count
    is_evicted = any(e.eviction and e.workload.after_eviction == "requeued" for e in own.workloads)
    down = []
    for pod in disruption.stopped:
        placed[pod.pod_set] -= pod.is_replaced
        if not pod.is_replaced or (reason and placed[pod.pod_set] < 0):
            down.append(pod)
    return reason if down or is_evicted else None, tuple(down)


def _among_clusters(disruption: Disruption, own: _Entries) -> tuple[Reason | None, FrozenMap[int]]:
    before, binding = disruption.clusters, own.binding
    after = binding.division.clusters if binding and binding.division else own.workers()
    gained = FrozenMap({c: n - before.get(c, 0) for c, n in after.items() if n > before.get(c, -1)})
    # What waited in the clusters that it keeps does not count against it.
    kept = binding.binding.previous.keys() - gained.keys() if binding else set()
    reason = next((reason for at, reason in own.reasons() if at not in kept), None)
    is_divided = binding is not None and binding.binding.placement.division != "duplicated"
    wanted = min(sum(before.values()), binding.binding.replicas) if binding else 0
    if (before and not after) or (is_divided and sum(after.values()) < wanted):
        reason = disruption.stuck or reason or NotReplaced("Karmada does not place it again")
    return reason, gained
