"""The report of a plan: its headline figures, and a row for each piece of work."""

from collections import Counter
from collections.abc import Iterator, Sequence

from apportion._engine import Engine, Options
from apportion._model.events import Put
from apportion._model.outcome import BindingOutcome, Outcome, PackingOutcome, WorkloadOutcome
from apportion._model.reasons import Reason
from apportion._model.text import counted
from apportion._report.html.data_table import Column, Detail, HtmlRow, data_table
from apportion._report.html.page import Tile, Tone, render
from apportion._report.html.plan_clusters import ClusterCards
from apportion._report.html.plan_queues import queue_trees
from apportion._report.plan_table import reservation_labels
from apportion._report.settled import what_follows
from apportion._report.summary import (
    PlanSummary,
    idle_gpus,
    in_gpus,
    node_notes,
    stranded_work,
    undecided_keys,
    waiting_groups,
)
from apportion._report.terminal import listed
from apportion._report.undecided import undecided_entries
from apportion._report.verdicts import agreement

_Stages = tuple[WorkloadOutcome | None, BindingOutcome | None, PackingOutcome | None]
EVICTED, STRANDED, WAITS, IN_PART = "evicted", "stranded", "waits", "runs in part"
LOOPS, RESTARTS, STARTS, RUNS = "loops", "restarts", "starts", "runs"
UNDECIDED = "undecided"
# The most harmful first, which is the order of the rows.
_TONES: dict[str, Tone] = {
    LOOPS: "bad",
    EVICTED: "bad",
    STRANDED: "bad",
    RESTARTS: "warn",
    UNDECIDED: "warn",
    WAITS: "warn",
    IN_PART: "warn",
    STARTS: "good",
    RUNS: "",
}
_COLUMNS = (
    Column("Work", "name"),
    Column("State", "state", filters=True),
    Column("Queue", filters=True, minor=True),
    Column("Where", minor=True),
    Column("Cause", filters=True, minor=True),
)


def plan_page(outcome: Outcome, summary: PlanSummary, engine: Engine, events: Sequence[Put]) -> str:
    rows = _rows(outcome)
    states = Counter(str(row.cells[1]) for row in rows)
    clusters = ClusterCards(engine, events, outcome)
    return render(
        "plan.html",
        undecided=undecided_entries(outcome.undecided),
        agreement=agreement(summary.verdicts_agreeing, summary.verdicts_differing),
        disagreements=[str(each) for each in outcome.verdicts.disagreements],
        lead=" ".join([_lead(engine.options, len(rows)), *node_notes(summary)]),
        tiles=list(_tiles(states, summary)),
        causes=waiting_groups(outcome),
        trees=queue_trees(outcome, {each.name for each in engine.clusters()}),
        queues=len(outcome.cluster_queues),
        clusters=clusters.cards,
        heat=clusters.heat,
        isolated=engine.options.isolated,
        work=data_table("workload", _COLUMNS, rows),
        warnings=[str(warning) for warning in outcome.warnings],
    )


def _lead(options: Options, work: int) -> str:
    if not work:
        return "Nothing to plan: no work here has a queue, a policy or nodes to run on."
    how = "Staged: admission decides first and alone, as Kueue does."
    if options.atomic:
        how = "Atomic: work is admitted only if it then has a cluster and nodes."
    alone = " Each is decided as if it were the only one." * options.isolated
    return f"{counted(work, 'workload')} through {', '.join(options.stages)}. {how}{alone}"


def _tiles(states: Counter[str], summary: PlanSummary) -> Iterator[Tile]:
    starts, runs = states[STARTS], states[RUNS]
    waits = states[WAITS] + states[IN_PART]
    stuck, evicted = states[STRANDED], states[EVICTED]
    yield Tile("Starts", f"{starts:,}", f"{runs:,} already running", "good" if starts else "")
    yield Tile("Waits", f"{waits:,}", "for quota or room", "warn" if waits else "")
    yield Tile("Stranded", f"{stuck:,}", "admitted, but fits nowhere", "bad" if stuck else "")
    yield Tile("Evicted", f"{evicted:,}", "preempted or stopped", "bad" if evicted else "")
    if restarts := states[RESTARTS]:
        yield Tile("Restarts", f"{restarts:,}", "evicted, then admitted again", "warn")
    if loops := states[LOOPS]:
        yield Tile("Loops", f"{loops:,}", "preempt or are preempted for ever", "bad")
    if undecided := states[UNDECIDED]:
        yield Tile("Undecided", f"{undecided:,}", "the input cannot tell", "warn")
    if summary.pods_packed or summary.pods_unplaced:
        unplaced = f"{summary.pods_unplaced:,} with no node"
        yield Tile("Pods packed", f"{summary.pods_packed:,}", unplaced)
    if preempted := summary.pods_preempted:
        yield Tile("Pods preempted", f"{preempted:,}", "by Pods of higher priority", "bad")


def _rows(outcome: Outcome) -> list[HtmlRow]:
    stranded, found = stranded_work(outcome), []
    messages: dict[int, str] = {}
    undecided = undecided_keys(outcome)
    unlisted = outcome.undecided.keys() - {each.work for each in outcome.workloads.values()}
    for key in sorted({*outcome.workloads, *outcome.bindings, *outcome.packing, *unlisted}):
        stages = outcome.workloads.get(key), outcome.bindings.get(key), outcome.packing.get(key)
        workload, binding, packing = stages
        state = STRANDED if key in stranded else _state(stages)
        reason = next((each.reason for each in stages if each and each.reason), None)
        queue = workload.cluster_queue if workload else ""
        cause = reason.heading() if reason else ""
        places = (reservation_labels(packing) if packing else []) or _clusters(binding)
        if key in undecided:
            why = outcome.undecided[workload.work if workload else packing.work if packing else key]
            cells = (key, UNDECIDED, queue, "", "cannot tell")
            found.append(HtmlRow(cells, [("Cannot tell", str(why))], _TONES[UNDECIDED]))
            continue
        cells = (key, state, queue, listed(places, 2), cause)
        found.append(HtmlRow(cells, list(_details(stages, messages)), _TONES[state]))
    order = {state: index for index, state in enumerate(_TONES)}
    return sorted(found, key=lambda row: order[str(row.cells[1])])


def _state(stages: _Stages) -> str:
    workload, binding, packing = stages
    if workload and workload.loop:
        return LOOPS
    if workload and workload.eviction:
        return EVICTED
    if (workload and workload.state != "admitted") or (binding and binding.division is None):
        return WAITS
    if packing and packing.unplaced:
        return IN_PART if packing.adds_pods or packing.running else WAITS
    if workload and workload.restarted_after:
        return RESTARTS
    is_new = (workload and workload.is_new) or (binding and binding.is_new)
    return STARTS if is_new or (packing and packing.adds_pods) else RUNS


def _clusters(binding: BindingOutcome | None) -> list[str]:
    shares = binding.division.clusters.items() if binding and binding.division else ()
    return [f"{name} x{count}" if count else name for name, count in shares]


def _details(stages: _Stages, messages: dict[int, str]) -> Iterator[Detail]:
    """Thousands of rows share a reason, so `messages` keeps each one's text by its id."""
    workload, binding, packing = stages

    def why(stage: str, reason: Reason | None) -> Iterator[Detail]:
        if reason is not None:
            yield stage, messages.get(id(reason)) or messages.setdefault(id(reason), str(reason))

    if workload:
        yield from _admission(workload)
        yield from why("Admit", workload.reason)
    if binding:
        if binding.division is not None:
            verb = "stays on" if binding.binding.skip_reason else "goes to"
            yield "Place", f"{verb} {', '.join(_clusters(binding)) or 'no cluster'}"
        yield from why("Place", binding.reason)
    if packing:
        if packing.adds_pods:
            yield "Pack", ", ".join(reservation_labels(packing))
        if packing.running:
            yield "Already running", counted(packing.running, "pod")
        if packing.unplaced:
            yield "With no node", counted(packing.unplaced, "pod")
        if packing.idle_milli_gpus:
            yield "Its other pods hold", idle_gpus(in_gpus(packing.idle_milli_gpus))
        if packing.preempted:
            yield "Preempts", ", ".join(key for key, _, _ in packing.preempted)
        yield from why("Pack", packing.reason)


def _admission(outcome: WorkloadOutcome) -> Iterator[Detail]:
    yield "Priority", str(outcome.workload.priority)
    if outcome.work != outcome.workload.key:
        yield "Part of", outcome.work
    if eviction := outcome.eviction or outcome.restarted_after:
        yield "Admit", str(eviction)
        yield "Then", what_follows(outcome)
    if outcome.loop:
        yield "Loop", str(outcome.loop)
    for each in outcome.admission.assignments if outcome.admission else ():
        flavors = ", ".join(sorted(set(each.flavors.values()))) or "no flavor"
        pods = f"{counted(each.count, 'pod')} of {each.pod_set}"
        yield "Admit", f"{outcome.cluster_queue} holds quota for {pods}, on {flavors}"
