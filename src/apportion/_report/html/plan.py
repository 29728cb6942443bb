"""The report of a plan: its headline figures, notes and sections."""

from collections import Counter
from collections.abc import Iterator, Sequence

from apportion._engine import Engine, Options
from apportion._manifests import Fleet
from apportion._model.outcome import Outcome
from apportion._model.text import counted
from apportion._report.cluster_use import cluster_uses, engine_for_nodes
from apportion._report.html.page import Tile, render
from apportion._report.html.plan_clusters import ClusterCards
from apportion._report.html.plan_occupants import Occupants
from apportion._report.html.plan_queues import queue_trees
from apportion._report.html.plan_work import work_table
from apportion._report.plan_notes import (
    LOOPS_NOTE,
    LOOPS_TITLE,
    NOTHING_TO_PLAN,
    harm_tables,
    plan_notes,
)
from apportion._report.summary import PlanSummary
from apportion._report.undecided import undecided_entries
from apportion._report.verdicts import DISAGREEMENTS_TITLE
from apportion._report.work_outcomes import (
    WorkOutcome,
    WorkPhase,
    counted_work,
    waiting_groups,
    work_outcomes,
)


def plan_page(outcome: Outcome, summary: PlanSummary, engine: Engine, fleet: Fleet) -> str:
    by_key = work_outcomes(outcome)
    order = {phase: index for index, phase in enumerate(WorkPhase)}
    work = sorted(by_key, key=lambda each: order[each.phase])
    occupants = Occupants(engine_for_nodes(engine, fleet.events))
    rows = {each.key: index for index, each in enumerate(work)}
    clusters = ClusterCards(cluster_uses(engine, fleet.events, outcome), occupants, rows)
    lists = (
        (DISAGREEMENTS_TITLE, "", [f"{each}." for each in outcome.verdicts.disagreements]),
        (LOOPS_TITLE, LOOPS_NOTE, list(map(str, outcome.loops))),
    )
    return render(
        "plan.html",
        undecided=undecided_entries(outcome.undecided),
        notes=list(plan_notes(outcome, summary, everything=True)),
        lists=[each for each in lists if each[-1]],
        harm=harm_tables(outcome),
        lead=_lead(engine.options, by_key),
        tiles=list(_tiles(work, summary)),
        causes=waiting_groups(by_key),
        trees=queue_trees(outcome, {each.name for each in engine.clusters()}),
        queues=len(outcome.cluster_queues),
        clusters=clusters.cards,
        heat=clusters.heat,
        as_given=_why_as_given(engine.options) if clusters.heat.clusters else "",
        work=work_table(work, outcome, fleet, occupants),
        warnings=[str(warning) for warning in outcome.warnings],
    )


def _lead(options: Options, work: Sequence[WorkOutcome]) -> str:
    if not work:
        return NOTHING_TO_PLAN
    how = ""
    if options.atomic:
        how = " Work is admitted only if it then has a cluster and nodes."
    elif any(each.workloads for each in work) and len(options.stages) > 1:
        how = " Quota is given before clusters and nodes are chosen, as Kueue does."
    alone = " Each is decided as if it were the only one." * options.isolated
    return f"{counted_work(work)}. Stages: {', '.join(options.stages)}.{how}{alone}"


def _why_as_given(options: Options) -> str:
    if options.isolated:
        return "Clusters are shown as in the input, since each piece of work was tried alone."
    if "pack" not in options.stages:
        return "Nodes are shown as in the input, since the pack stage did not run."
    return ""


def _tiles(work: Sequence[WorkOutcome], summary: PlanSummary) -> Iterator[Tile]:
    phases = Counter(each.phase for each in work)
    starts, runs = phases[WorkPhase.STARTS], phases[WorkPhase.RUNS]
    yield Tile("Starts", f"{starts:,}", f"{runs:,} already running", "good" if starts else "")
    waiting = (WorkPhase.WAITS, WorkPhase.AWAITS_CHECK, WorkPhase.IN_PART)
    waits = sum(phases[each] for each in waiting)
    headings = {why.heading() for e in work if e.phase in waiting for _, why, _ in e.reasons()}
    note = f"for {counted(len(headings), 'cause')}" if len(headings) > 1 else "".join(headings)
    yield Tile("Waits", f"{waits:,}", note, "warn" if waits else "")
    stuck, evicted = phases[WorkPhase.STRANDED], phases[WorkPhase.EVICTED]
    yield Tile("Unschedulable", f"{stuck:,}", "though admitted", "bad" if stuck else "")
    yield Tile("Evicted", f"{evicted:,}", "preempted or stopped", "bad" if evicted else "")
    if moves := phases[WorkPhase.MOVES]:
        yield Tile("Moves", f"{moves:,}", "from what is taken away")
    if lost := phases[WorkPhase.LOST]:
        yield Tile("Lost", f"{lost:,}", "nothing starts it again", "bad")
    if blocked := phases[WorkPhase.BLOCKED]:
        yield Tile("Blocked", f"{blocked:,}", "by a disruption budget", "bad")
    if restarts := phases[WorkPhase.RESTARTS]:
        yield Tile("Restarts", f"{restarts:,}", "evicted, then admitted again", "warn")
    if loops := phases[WorkPhase.LOOPS]:
        yield Tile("Loops", f"{loops:,}", "preempt or are preempted for ever", "bad")
    if undecided := phases[WorkPhase.UNDECIDED]:
        yield Tile("Undecided", f"{undecided:,}", "the input cannot tell", "warn")
    if summary.pods_packed or summary.pods_unplaced:
        unplaced = f"{summary.pods_unplaced:,} with no node"
        yield Tile("Pods given a node", f"{summary.pods_packed:,}", unplaced)
    if preempted := summary.pods_preempted:
        yield Tile("Pods preempted", f"{preempted:,}", "by Pods of higher priority", "bad")
