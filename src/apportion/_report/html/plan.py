"""The report of a plan."""

from collections import Counter
from collections.abc import Iterator, Sequence

from apportion._engine import Engine, Options
from apportion._model.events import Put
from apportion._model.outcome import Outcome
from apportion._model.text import counted
from apportion._report.html import plan_work
from apportion._report.html.data_table import data_table
from apportion._report.html.page import Tile, render
from apportion._report.html.plan_clusters import ClusterCards
from apportion._report.html.plan_queues import queue_trees
from apportion._report.summary import PlanSummary, waiting_groups


def plan_page(outcome: Outcome, summary: PlanSummary, engine: Engine, events: Sequence[Put]) -> str:
    rows = plan_work.rows(outcome)
    states = Counter(str(row.cells[1]) for row in rows)
    clusters = ClusterCards(engine, events, outcome)
    return render(
        "plan.html",
        lead=_lead(engine.options, len(rows)),
        tiles=list(_tiles(states, summary)),
        causes=waiting_groups(outcome),
        trees=queue_trees(outcome, {each.name for each in engine.clusters()}),
        queues=len(outcome.cluster_queues),
        clusters=clusters.cards,
        heat=clusters.heat,
        isolated=engine.options.isolated,
        work=data_table("workload", plan_work.COLUMNS, rows),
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
    starts, runs = states[plan_work.STARTS], states[plan_work.RUNS]
    waits = states[plan_work.WAITS] + states[plan_work.IN_PART]
    stuck, evicted = states[plan_work.STRANDED], states[plan_work.EVICTED]
    yield Tile("Starts", f"{starts:,}", f"{runs:,} already running", "good" if starts else "")
    yield Tile("Waits", f"{waits:,}", "for quota or room", "warn" if waits else "")
    yield Tile("Stranded", f"{stuck:,}", "admitted, but fits nowhere", "bad" if stuck else "")
    yield Tile("Evicted", f"{evicted:,}", "preempted or stopped", "bad" if evicted else "")
    if summary.pods_packed or summary.pods_unplaced:
        unplaced = f"{summary.pods_unplaced:,} with no node"
        yield Tile("Pods packed", f"{summary.pods_packed:,}", unplaced)
