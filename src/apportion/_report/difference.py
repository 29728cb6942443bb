"""What a change does: to the configuration, to the findings of audit, and to the work."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from apportion._audit import Finding
from apportion._model.quantities import format_amount
from apportion._model.text import counted
from apportion._report.audit_text import count_findings
from apportion._report.saved import SavedPlan, SavedQueue, SavedWorkload
from apportion._report.terminal import listed, with_count
from apportion._report.undecided import UndecidedEntry
from apportion._review import ConfigurationChanges

# The most harmful first, which is the order of the output.
Kind = Literal[
    "preempted",
    "stops",
    "shrinks",
    "blocked",
    "waits",
    "undecided",
    "moves",
    "still-waits",
    "removed",
    "grows",
    "starts",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
_STOPPING = ("preempted", "stops", "shrinks")


class WorkStatus(Struct, rename="camel", omit_defaults=True):
    """Whether one piece of work runs in a plan, and where or why not."""

    state: Literal["runs", "waits", "evicted", "undecided", "lost", "blocked"]
    why: str = ""
    reason: str = ""
    queue: str = ""
    flavors: list[str] = []
    domains: dict[str, int] = {}
    clusters: dict[str, int] = {}
    nodes: dict[str, int] = {}  # only what the plan adds
    pods: int = 0
    unplaced: int = 0
    stranded: bool = False  # it has quota, but no cluster or too few nodes
    restarted_after: str = ""  # the eviction after which it has quota again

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
        if self.restarted_after:
            words.append(f"once restarted; {self.restarted_after}")
        return " ".join(words) or "runs"


class WorkChange(Struct):
    key: str
    change: Kind
    before: WorkStatus | None
    after: WorkStatus | None
    harm: bool

    @property
    def is_newly_stranded(self) -> bool:
        return _is_stranded(self.after) and not _is_stranded(self.before)


class UsageChange(Struct, rename="camel"):
    queue: str
    flavor: str
    resource: str
    before: str
    after: str
    change: str  # signed
    borrowed_before: str
    borrowed_after: str


class Difference(Struct, rename="camel"):
    version: int
    harm: list[str]  # a phrase for each kind of harm
    configuration: ConfigurationChanges | None  # None if a side is a saved plan
    new_findings: list[Finding]
    gone_findings: list[Finding]
    work: list[WorkChange]  # sorted by kind
    usage: list[UsageChange]
    undecided: dict[str, UndecidedEntry]  # in the new plan, whether or not it was before
    warnings: list[str]  # of both plans
    new_warnings: list[str]  # those that only the new plan has

    def __bool__(self) -> bool:
        """Whether anything differs, or may."""
        reviewed = self.configuration or self.new_findings or self.gone_findings
        return bool(reviewed or self.work or self.usage or self.undecided or self.new_warnings)


def compare(
    old: SavedPlan,
    new: SavedPlan,
    configuration: ConfigurationChanges | None = None,
    old_findings: Sequence[Finding] = (),
    new_findings: Sequence[Finding] = (),
) -> Difference:
    work = list(_preempted_pods(old, new))
    keys = (old.keys() | new.keys()) - {each.key for each in work}
    work += filter(None, (_change(old, new, key) for key in keys))
    work.sort(key=lambda change: (KINDS.index(change.change), change.key))
    # Where the work itself is listed, a finding that it is stranded would only repeat that.
    listed_work = {change.key for change in work if change.harm or _is_stranded(change.before)}
    appeared, gone = (
        [f for f in _only_in(*sides) if f.rule != "work-stranded" or f.about not in listed_work]
        for sides in ((new_findings, old_findings), (old_findings, new_findings))
    )
    harm = list(_harm(configuration or ConfigurationChanges(), appeared, work))
    usage, warnings = list(_usage_changes(old, new)), sorted({*old.warnings, *new.warnings})
    added = sorted(set(new.warnings).difference(old.warnings))
    return Difference(
        1, harm, configuration, appeared, gone, work, usage, new.undecided, warnings, added
    )


def _only_in(findings: Sequence[Finding], others: Sequence[Finding]) -> list[Finding]:
    known = {each.identity for each in others}
    return [each for each in findings if each.identity not in known]


def _harm(
    configuration: ConfigurationChanges, findings: list[Finding], work: list[WorkChange]
) -> Iterator[str]:
    harmed = [each for each in work if each.harm]
    stopped = [each.key for each in harmed if each.change in _STOPPING]
    unknown = [each.key for each in harmed if each.change == "undecided"]
    blocked = [each.key for each in harmed if each.change == "blocked"]
    others = (*_STOPPING, "undecided", "blocked")
    stranded = [each.key for each in harmed if each.change not in others]
    quota = sorted({each.object for each in configuration.quota if each.harm})
    access = sorted({each.object for each in configuration.access if each.harm}.difference(quota))
    for phrase, names in (
        ("work stops or shrinks", stopped),
        ("work would have quota but be unschedulable", stranded),
        ("a disruption budget keeps work on a node that is taken away", blocked),
        ("work may stop", unknown),
        ("a queue can get less quota", quota),
        ("access to quota or hardware is lost", access),
    ):
        if names:
            yield f"{phrase} ({listed(names, 3)})"
    if counts := count_findings([each for each in findings if each.severity != "note"], "new "):
        yield f"audit has {' and '.join(counts)}"


def _preempted_pods(old: SavedPlan, new: SavedPlan) -> Iterator[WorkChange]:
    """Each is harm, whether or not an owner then makes another."""
    victims, ran = new.preemptors(), WorkStatus("runs", pods=1)
    for pod in victims.keys() - old.preemptors().keys():
        why = f"preempted by {victims[pod]}, whose pods have a higher priority"
        if undecided := new.undecided_for(victims[pod]):
            after = WorkStatus("undecided", f"cannot tell: it may be {why}", undecided.reason)
            yield WorkChange(pod, "undecided", ran, after, True)
        else:
            yield WorkChange(pod, "preempted", ran, WorkStatus("evicted", why), True)


def _change(old: SavedPlan, new: SavedPlan, key: str) -> WorkChange | None:
    before, after = _status(old, key), _status(new, key)
    if before is None and (disrupted := new.disrupted.get(key)) and disrupted.pods:
        # A running Pod whose owner is absent has no entry.
        before = WorkStatus("runs", pods=len(disrupted.pods))
    if after and after.state == "undecided":
        guessed = _decided(old, key), _decided(new, key)
        if before and before.state == "undecided":
            is_worse = _is_harm(_kind(*guessed), *guessed)
            return WorkChange(key, "undecided", before, after, True) if is_worse else None
        ran = before is not None and before.state == "runs"
        return WorkChange(key, "undecided", before, after, ran)
    if kind := _kind(before, after):
        was = _decided(old, key) if before and before.state == "undecided" else before
        return WorkChange(key, kind, before, after, _is_harm(_kind(was, after), was, after))
    return None


def _is_harm(kind: Kind | None, before: WorkStatus | None, after: WorkStatus | None) -> bool:
    ran = before is not None and before.state == "runs"
    return (ran and kind in (*_STOPPING, "blocked")) or (
        _is_stranded(after) and not _is_stranded(before)
    )


def _is_stranded(status: WorkStatus | None) -> bool:
    return status is not None and status.stranded


def _status(plan: SavedPlan, key: str) -> WorkStatus | None:
    if undecided := plan.undecided_for(key):
        return WorkStatus("undecided", f"cannot tell: {undecided.message}", undecided.reason)
    return _decided(plan, key)


def _decided(plan: SavedPlan, key: str) -> WorkStatus | None:
    """What the plan's stages say, which for undecided work is their best guess."""
    disrupted = plan.disrupted.get(key)
    if disrupted and disrupted.outcome in ("lost", "blocked"):
        state: Literal["lost", "blocked"] = "lost" if disrupted.outcome == "lost" else "blocked"
        return WorkStatus(state, f"{state}: {disrupted.message}", disrupted.reason)
    workload, binding = plan.workloads.get(key), plan.bindings.get(key)
    packing = plan.packing.get(key)
    if not (workload or binding or packing):
        return None
    if workload and (workload.loop or workload.state != "admitted"):
        return _without_quota(workload)
    has_quota = workload is not None
    if binding and binding.unschedulable:
        return WorkStatus("waits", binding.message, binding.reason, stranded=has_quota)
    if packing and packing.unplaced and not packing.nodes and not packing.running:
        return WorkStatus("waits", packing.message, packing.reason, stranded=has_quota)
    status = WorkStatus("runs")
    if workload:
        pod_sets = workload.pod_sets.values()
        status.queue, status.restarted_after = workload.cluster_queue, workload.restarted_after
        status.flavors = sorted({name for each in pod_sets for name in each.flavors.values()})
        status.domains = {name: n for each in pod_sets for name, n in each.nodes.items()}
        status.pods = sum(each.count for each in pod_sets)
        status.clusters = {workload.worker: status.pods} if workload.worker else {}
    if binding:
        status.clusters = binding.clusters
        status.pods = sum(binding.clusters.values()) or status.pods
    if packing:
        status.nodes, status.unplaced = packing.nodes, packing.unplaced
        on_nodes = sum(packing.nodes.values()) + packing.running
        if binding and not binding.clusters.keys() <= plan.members_with_nodes:
            # A rollout's surge is beyond the binding's replicas.
            on_nodes = max(status.pods - packing.unplaced, on_nodes)
        status.pods = on_nodes
        status.stranded = has_quota and bool(packing.unplaced)
    return status


def _without_quota(workload: SavedWorkload) -> WorkStatus:
    waits = workload.state in ("pending", "reserved")
    why, reason = workload.message + "; it is deleted for good" * workload.deleted, workload.reason
    if workload.loop:
        why, reason = f"in a preemption loop: {workload.loop}", "preemption-would-loop"
    return WorkStatus("waits" if waits else "evicted", why, reason)


def _kind(before: WorkStatus | None, after: WorkStatus | None) -> Kind | None:
    """How the work changed, or None if it did not. A status is None where the plan lacks it."""
    ran = before is not None and before.state == "runs"
    if after and after.state in ("lost", "blocked") and before == after:
        return None
    if after is None or after.state == "lost":
        return "stops" if ran else "removed"
    if after.state == "blocked":
        return "blocked"
    if after.state == "evicted":
        return None if before and before.state == "evicted" else "preempted"
    if after.state == "waits":
        if before is None or ran:
            return "stops" if ran else "waits"
        is_same = (before.reason, before.stranded) == (after.reason, after.stranded)
        return None if is_same else "still-waits"
    if before is None or not ran:
        return "starts"
    if after.restarted_after and not before.restarted_after:
        return "preempted"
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
