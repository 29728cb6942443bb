"""A plan in a few numbers, and what waits in it, grouped by cause."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from apportion._model.outcome import Outcome
from apportion._model.reasons import Reason


class PlanSummary(Struct, rename="camel"):
    admitted: int
    newly_admitted: int
    pending: int  # with those that hold quota but await admission checks
    evicted: int
    restarted: int  # of the newly admitted: those that this plan evicted first
    looping: int  # in a preemption loop
    stranded: int  # admitted, but with no cluster or too few nodes
    placed: int
    settled: int  # bindings that stay as they are
    unschedulable: int
    pods_packed: int
    pods_running: int
    pods_unplaced: int
    undecided: int  # pieces of work. The figures above count our best guess for them
    skipped: dict[str, int]  # objects of unrelated kinds
    default_config: list[str]  # clusters whose Kueue Configuration is not in the input

    @property
    def waits(self) -> bool:
        """Whether any work waits, or may."""
        stopped = self.pending or self.evicted or self.unschedulable or self.pods_unplaced
        return bool(stopped or self.looping or self.undecided)


class WaitingGroup(Struct):
    """All the work that waits at one stage for one kind of reason."""

    stage: str
    heading: str
    work: list[tuple[str, Reason]]


def summarise(
    outcome: Outcome, skipped: Mapping[str, int], default_config: Sequence[str]
) -> PlanSummary:
    workloads, bindings = outcome.workloads.values(), outcome.bindings.values()
    states = Counter(each.state for each in workloads)
    packings = [packing for each in outcome.packing.values() for _, packing in each.packings]
    return PlanSummary(
        admitted=states["admitted"],
        newly_admitted=sum(each.is_new and each.state == "admitted" for each in workloads),
        pending=states["pending"] + states["reserved"],
        evicted=states["preempted"] + states["evicted"],
        restarted=sum(each.restarted_after is not None for each in workloads),
        looping=sum(each.loop is not None for each in workloads) if outcome.loops else 0,
        stranded=len(stranded_work(outcome)),
        placed=sum(each.division is not None and not each.binding.skip_reason for each in bindings),
        settled=sum(bool(each.binding.skip_reason) for each in bindings),
        unschedulable=sum(each.division is None for each in bindings),
        pods_packed=sum(each.count for packing in packings for each in packing.reservations),
        pods_running=sum(each.running for each in outcome.packing.values()),
        pods_unplaced=sum(packing.unplaced for packing in packings),
        undecided=len(outcome.undecided),
        skipped=dict(sorted(skipped.items())),
        default_config=sorted(default_config),
    )


def stranded_work(outcome: Outcome) -> set[str]:
    """The keys of the Workloads that have quota reserved although their pods fit nowhere."""
    no_cluster = {key for key, each in outcome.bindings.items() if each.division is None}
    no_nodes = {
        (key, cluster)
        for key, each in outcome.packing.items()
        for cluster, packing in each.packings
        if packing.unplaced
    }
    if not no_cluster and not no_nodes:
        return set()
    stuck = no_cluster | {key for key, _ in no_nodes}
    return {
        key
        for key, each in outcome.workloads.items()
        if each.admission
        and (
            (each.work, each.cluster) in no_nodes or (key, each.cluster) in no_nodes
            if each.cluster
            else key in stuck or each.work in stuck
        )
    }


def waiting_groups(outcome: Outcome) -> list[WaitingGroup]:
    """The waiting work by stage and kind of reason, the largest group first."""
    work: dict[tuple[str, str], list[tuple[str, Reason]]] = {}
    headings: dict[int, str] = {}
    for stage, key, reason in _waiting(outcome):
        heading = headings.get(id(reason)) or headings.setdefault(id(reason), reason.heading())
        work.setdefault((stage, heading), []).append((key, reason))
    groups = (WaitingGroup(stage, heading, each) for (stage, heading), each in work.items())
    return sorted(groups, key=lambda group: (-len(group.work), group.heading))


def _waiting(outcome: Outcome) -> Iterator[tuple[str, str, Reason]]:
    workloads = outcome.workloads.items()
    yield from (("admit", key, e.reason) for key, e in workloads if e.reason and not e.eviction)
    yield from (("place", key, e.reason) for key, e in outcome.bindings.items() if e.reason)
    yield from (("pack", key, why) for key, e in outcome.packing.items() if (why := e.reason))


def undecided_keys(outcome: Outcome) -> set[str]:
    """The keys of undecided work, and of its entries."""
    keys = set(outcome.undecided)
    for entries in (outcome.workloads, outcome.packing) if keys else ():
        keys.update(key for key, each in entries.items() if each.work in outcome.undecided)
    return keys
