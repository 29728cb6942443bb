"""What both the terminal and the page say of a plan, beside its figures."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from apportion._model.outcome import Outcome
from apportion._model.pods import OUR_SCHEDULER
from apportion._model.text import counted
from apportion._report.disruptions import disrupted_entries, worst_first
from apportion._report.settled import what_follows
from apportion._report.summary import PlanSummary, idle_gpus, in_gpus
from apportion._report.terminal import listed
from apportion._report.verdicts import agreement

NOTHING_TO_PLAN = "Nothing to plan: no work here has a queue, a policy or nodes to run on."
LOOPS_TITLE = "Preemption loops"
LOOPS_NOTE = "Kueue would keep preempting, so none of this work can be said to run."
_NAMES = 3


class HarmTable(Struct, frozen=True):
    """A list of what a plan stops or leaves idle."""

    title: str
    noun: str  # of a row
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    numbers: Sequence[int] = ()  # the columns that hold figures


def plan_notes(outcome: Outcome, summary: PlanSummary, *, everything: bool) -> Iterator[str]:
    """Sentences on what the figures hide, and on what the plan assumes."""
    if summary.undecided:
        work = counted(summary.undecided, "piece")
        yield f"Cannot tell for {work} of work, which these figures count by a best guess."
    if summary.restarted:
        yield f"{counted(summary.restarted, 'running workload')} evicted and admitted again."
    yield from _node_notes(summary)
    if line := agreement(summary.verdicts_agreeing, summary.verdicts_differing):
        yield line
    used = {"Kueue": outcome.workloads, "Karmada": outcome.bindings}
    if modelled := [f"{name} {text}" for name, text in summary.modelled.items() if used[name]]:
        others = listed(summary.other_releases, _NAMES)
        other = f" The input shows {others}, which may decide otherwise." if others else ""
        yield f"Modelled on {' and '.join(modelled)}.{other}"
    if summary.default_config:
        where = listed([name or "the hub" for name in summary.default_config], _NAMES)
        scope = "" if summary.default_config == [""] else f" in {where}"
        yield f"No Kueue Configuration was given{scope}, so its defaults apply."
    if summary.skipped:
        kinds = [f"{count:,} {kind}" for kind, count in summary.skipped.items()]
        yield f"Skipped as unrelated: {listed(kinds, None if everything else 6)}."


def _node_notes(summary: PlanSummary) -> Iterator[str]:
    """Sentences on which scheduler was assumed, and on the jobs that it leaves partly started."""
    kube, ours = (summary.schedulers.get(name, 0) for name in ("kube-scheduler", OUR_SCHEDULER))
    profile = "its default profile"
    if names := summary.profiles:
        profile = f"the input's profile{'s' if len(names) > 1 else ''} {', '.join(names)}"
    if "own" in summary.schedulers:
        yield "Your own scorer chooses the nodes."
    elif kube and ours:
        yield (
            f"Assumes kube-scheduler, with {profile}, for {counted(kube, 'pod')}, "
            f"and apportion's scheduler for {ours:,}."
        )
    elif kube or ours:
        scheduler = f"kube-scheduler, with {profile}," if kube else "apportion's scheduler"
        yield f"Assumes that {scheduler} chooses the nodes."
    if jobs := summary.partial_jobs:
        verb, its = ("gets", "its") if jobs == 1 else ("get", "their")
        gpus = f", which keep {idle_gpus(summary.idle_gpus)}" if summary.idle_gpus else ""
        yield f"{counted(jobs, 'job')} {verb} only some of {its} pods{gpus}."


def harm_tables(outcome: Outcome) -> list[HarmTable]:
    """Those that have any rows."""
    tables = (
        _disrupted(outcome),
        _partial_jobs(outcome),
        _evictions(outcome),
        _replaced_nodes(outcome),
        _preempted_pods(outcome),
    )
    return [table for table in tables if table.rows]


def _disrupted(outcome: Outcome) -> HarmTable:
    rows = [(key, e.word, e.message) for key, e in worst_first(disrupted_entries(outcome))]
    return HarmTable("Work on what is taken away", "row", ("work", "outcome", "why"), rows)


def _partial_jobs(outcome: Outcome) -> HarmTable:
    jobs = [each for each in outcome.packing.items() if each[1].is_partial]
    rows = []
    for key, each in sorted(jobs, key=lambda each: -each[1].idle_milli_gpus):
        have, idle = each.running + sum(each.nodes.values()), in_gpus(each.idle_milli_gpus)
        rows.append((key, f"{have:,} of {have + each.unplaced:,}", f"{idle:,}"))
    header = ("work", "pods", "idle GPUs")
    return HarmTable("Jobs with only some of their pods", "job", header, rows, (1, 2))


def _evictions(outcome: Outcome) -> HarmTable:
    rows: list[Sequence[object]] = [
        (each.workload.key, eviction, what_follows(each))
        for each in outcome.workloads.values()
        if (eviction := each.eviction or each.restarted_after)
    ]
    for key, binding in outcome.bindings.items():
        for cause in binding.evictions if binding.binding.eviction_tasks else ():
            clusters = list(binding.division.clusters) if binding.division else []
            then = f"is in {listed(clusters, _NAMES)}" if clusters else "waits for a cluster"
            rows.append((key, cause, then))
    return HarmTable("Evicted", "eviction", ("work", "why", "then"), rows)


def _replaced_nodes(outcome: Outcome) -> HarmTable:
    rows = [
        (each.workload.key, listed(lost, _NAMES), listed(each.replacement_nodes, _NAMES))
        for each in outcome.workloads.values()
        if each.workload.unhealthy_nodes and (lost := each.replaced_nodes)
    ]
    return HarmTable("Unhealthy nodes replaced", "Workload", ("work", "loses", "gets"), rows)


def _preempted_pods(outcome: Outcome) -> HarmTable:
    rows = [
        (key + (" (already stopping)" if pod.terminating else ""), node, by, pod.owner)
        for by, each in outcome.packing.items()
        for key, node, pod in each.preempted
    ]
    return HarmTable("Preempted Pods", "Pod", ("pod", "node", "by", "part of"), rows)
