"""What changes between two plan documents."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, get_args

from msgspec import Struct

from apportion._model.quantities import format_amount
from apportion._model.text import counted
from apportion._report.saved import SavedPlan, SavedQueue
from apportion._report.terminal import listed, with_count
from apportion._report.undecided import UndecidedEntry

# The most harmful first, which is the order of the output.
Kind = Literal[
    "preempted",
    "stops",
    "shrinks",
    "waits",
    "undecided",
    "moves",
    "still-waits",
    "removed",
    "grows",
    "starts",
]
KINDS: tuple[Kind, ...] = get_args(Kind)


class WorkStatus(Struct, rename="camel", omit_defaults=True):
    """Whether one piece of work runs in a plan, and where or why not."""

    state: Literal["runs", "waits", "evicted", "undecided"]
    why: str = ""
    reason: str = ""
    queue: str = ""
    flavors: list[str] = []
    domains: dict[str, int] = {}
    clusters: dict[str, int] = {}
    nodes: dict[str, int] = {}  # only what the plan adds
    pods: int = 0
    unplaced: int = 0

    def __str__(self) -> str:
        if self.state != "runs":
            return self.why
        words = [counted(self.pods, "pod")] if self.pods else []
        if self.queue:
            words.append(f"in {self.queue}")
        if self.flavors:
            words.append(f"({', '.join(self.flavors)})")
        nodes = self.nodes or self.domains
        all_named = bool(nodes) and sum(nodes.values()) >= self.pods
        if self.clusters and not (all_named and self.nodes):
            words.append(f"at {_places(self.clusters)}")
        if nodes:
            words.append(f"{'on' if all_named else 'adding'} {_places(nodes)}")
        if self.unplaced:
            words.append(f"but {self.unplaced:,} with no node")
        return " ".join(words) or "runs"


class WorkChange(Struct):
    key: str
    change: Kind
    before: WorkStatus | None
    after: WorkStatus | None


class UsageChange(Struct, rename="camel"):
    queue: str
    flavor: str
    resource: str
    before: str
    after: str
    change: str  # signed
    borrowed_before: str
    borrowed_after: str


class Difference(Struct):
    version: int
    work: list[WorkChange]  # sorted by kind
    usage: list[UsageChange]
    undecided: dict[str, UndecidedEntry]  # in the new plan, whether or not it was before
    warnings: list[str]  # of both plans
    new_warnings: list[str]  # those that only the new plan has

    def __bool__(self) -> bool:
        """Whether anything differs, or may."""
        return bool(self.work or self.usage or self.undecided)

    def by_kind(self) -> dict[Kind, list[WorkChange]]:
        return {kind: list(group) for kind, group in groupby(self.work, lambda each: each.change)}


def compare(old: SavedPlan, new: SavedPlan) -> Difference:
    """The work and the queue usage that differ, the most harmful changes first."""
    changes = []
    for key in old.keys() | new.keys():
        before, after = _status(old, key), _status(new, key)
        if kind := _kind(before, after):
            changes.append(WorkChange(key, kind, before, after))
    changes.sort(key=lambda change: (KINDS.index(change.change), change.key))
    usage, warnings = list(_usage_changes(old, new)), sorted({*old.warnings, *new.warnings})
    added = sorted(set(new.warnings).difference(old.warnings))
    return Difference(1, changes, usage, new.undecided, warnings, added)


def _status(plan: SavedPlan, key: str) -> WorkStatus | None:
    workload, binding = plan.workloads.get(key), plan.bindings.get(key)
    packing = plan.packing.get(key)
    if undecided := plan.undecided_for(key):
        return WorkStatus("undecided", f"cannot tell: {undecided.message}", undecided.reason)
    if not (workload or binding or packing):
        return None
    if workload and workload.state != "admitted":
        evicted = workload.state in ("preempted", "evicted")
        return WorkStatus("evicted" if evicted else "waits", workload.message, workload.reason)
    if binding and binding.unschedulable:
        return WorkStatus("waits", binding.message, binding.reason)
    if packing and packing.unplaced and not packing.nodes and not packing.running:
        return WorkStatus("waits", packing.message, packing.reason)
    status = WorkStatus("runs")
    if workload:
        pod_sets = workload.pod_sets.values()
        status.queue = workload.cluster_queue
        status.flavors = sorted({name for each in pod_sets for name in each.flavors.values()})
        status.domains = {name: n for each in pod_sets for name, n in each.nodes.items()}
        status.pods = sum(each.count for each in pod_sets)
    if binding:
        status.clusters = binding.clusters
        status.pods = sum(binding.clusters.values()) or status.pods
    if packing:
        status.nodes, status.unplaced = packing.nodes, packing.unplaced
        if not binding:
            status.pods = sum(packing.nodes.values()) + packing.running + packing.unplaced
        status.pods -= packing.unplaced
    return status


def _kind(before: WorkStatus | None, after: WorkStatus | None) -> Kind | None:
    """How the work changed, or None if it did not. A status is None where the plan lacks it."""
    ran = before is not None and before.state == "runs"
    if after is None:
        return "stops" if ran else "removed"
    if after.state == "undecided":
        return None if before and before.state == "undecided" else "undecided"
    if after.state == "evicted":
        return None if before and before.state == "evicted" else "preempted"
    if after.state == "waits":
        if before is None or ran:
            return "stops" if ran else "waits"
        return None if before.reason == after.reason else "still-waits"
    if before is None or not ran:
        return "starts"
    if after.pods != before.pods:
        return "shrinks" if after.pods < before.pods else "grows"
    if after.unplaced != before.unplaced:
        return "waits" if after.unplaced > before.unplaced else "removed"
    return "moves" if after != before else None


def _usage_changes(old: SavedPlan, new: SavedPlan) -> Iterator[UsageChange]:
    for queue in sorted(old.cluster_queues.keys() | new.cluster_queues.keys()):
        before, after = (p.cluster_queues.get(queue, SavedQueue([])).usage() for p in (old, new))
        for flavor, resource in before | after:
            was, now = (side.get((flavor, resource), (0, 0)) for side in (before, after))
            if was != now:
                amounts = (was[0], now[0], abs(now[0] - was[0]), was[1], now[1])
                first, last, step, *borrowed = (format_amount(resource, each) for each in amounts)
                sign = "+" if now[0] > was[0] else "-" if now[0] < was[0] else ""
                yield UsageChange(queue, flavor, resource, first, last, sign + step, *borrowed)


def _places(counts: dict[str, int]) -> str:
    return listed([with_count(name, n) for name, n in counts.items()], 4)
