"""The facts behind a packing, worked out on demand by packing again and undoing it."""

import numpy as np
from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.node_info import Row
from apportion._model.packing import Gang, Packing
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, PODS, format_amount
from apportion._model.text import counted
from apportion._model.work import Strategy
from apportion._pack.cache import Ledger
from apportion._pack.diagnosis import Census
from apportion._pack.gangs import hardest_first, pack_gang, seat_demand
from apportion._pack.pod_set import Usher
from apportion._pack.reasons import Cause
from apportion._pack.strategies.scorer import Scores

_NODES_NAMED = 5
_AIMS: dict[Strategy, str] = {
    "auto": "the nodes with the fewest of its pods, then the most room",
    "fill": "the nodes that run the most of its pods, then have the most room, up to one level",
    "each": "the nodes with the most room, the same number on each",
    "global": "the nodes whose usage stays lowest",
    "drained": "the nodes with the least room, each until it is full",
    "best-fit": "the nodes with the least CPU and GPU left",
    "least-fragment": "the nodes where it strands the least GPU for the expected work",
}


class Lack(Struct, frozen=True, rename="camel"):
    """Amounts are quantities."""

    resource: str
    needed: str
    free: str

    def __str__(self) -> str:
        return f"{self.resource}: needs {self.needed}, has {self.free} free"


class NearMiss(Struct, frozen=True, rename="camel"):
    node: str
    lacks: list[Lack]
    barred_by: list[Cause]  # everything but amounts

    def __str__(self) -> str:
        return "; ".join([*(cause.phrase for cause in self.barred_by), *map(str, self.lacks)])


class Choice(Struct, frozen=True, rename="camel"):
    node: str
    pods: int
    running: int  # pods of the set that were there before
    room: int  # how many would have fitted
    why: str


class PodSetNodeFacts(Struct, frozen=True, rename="camel"):
    name: str
    wanted: int
    fit: int  # how many pods there is room for, beside the gang's harder pod sets
    nodes_with_room: int
    strategy: Strategy
    aim: str  # what the strategy looks for
    causes: list[Cause]  # of the nodes without room; if not all fit, once those that do are seated
    nearest_misses: list[NearMiss]  # if not all fit
    chosen: list[Choice]  # if the gang is packed


class NodeFacts(Struct, frozen=True, rename="camel"):
    nodes: int
    fits: bool
    reason: str  # empty if it fits
    pod_sets: list[PodSetNodeFacts]


def explain(ledger: Ledger, scores: Scores, owner: str, gang: Gang) -> NodeFacts:
    with ledger.journal.transaction():
        packing = pack_gang(ledger, scores, owner, gang)
    facts = {}
    with ledger.journal.transaction():
        for demand in hardest_first(ledger, gang):
            usher = Usher(ledger, scores, owner, demand, gang.strategy, gang.limit)
            facts[demand.pod_set] = _pod_set_facts(usher, scores, gang, packing)
    pod_sets = [facts[demand.pod_set] for demand in gang.pod_sets if demand.pod_set in facts]
    return NodeFacts(len(ledger.table), not packing.unplaced, str(packing.reason or ""), pod_sets)


def _pod_set_facts(usher: Usher, scores: Scores, gang: Gang, packing: Packing) -> PodSetNodeFacts:
    demand, table = usher.demand, usher.table
    capacity = usher.capacity().copy()
    census = usher.census(capacity * 0)
    open_now = sum(census.broken()) == 0
    fit, misses = int(capacity[open_now].sum()), []
    chosen = _choices(usher, scores, packing)
    if reason := seat_demand(usher, gang):
        fit = getattr(reason, "fit", fit)
        if not usher.seated:
            usher.seat(partial=True)
        census = usher.census(capacity * 0)
        misses = _nearest(table, demand.template.requirements, census)
    return PodSetNodeFacts(
        demand.pod_set,
        demand.count,
        fit if reason else max(fit, demand.count),
        int(np.count_nonzero(open_now)),
        usher.strategy,
        _AIMS[usher.strategy] + (", without GPUs if possible" if usher.spares_gpus else ""),
        list(census.causes()),
        misses,
        chosen,
    )


def _choices(usher: Usher, scores: Scores, packing: Packing) -> list[Choice]:
    table, shape = usher.table, usher.demand.template.requirements
    seats = [seat for seat in packing.reservations if seat.pod_set == usher.demand.pod_set]
    pods: dict[str, int] = {}
    for seat in seats:
        pods[seat.node] = pods.get(seat.node, 0) + seat.count
    choices, added = [], table.column(pods)
    for index in np.flatnonzero(added).tolist():
        row = table.rows[index]
        running, room = usher.running.item(index), row.fit(shape)
        why = f"it ran {running:,} of these and had room for {counted(room, 'more pod')}"
        if usher.strategy in ("global", "drained"):
            why += f", at {table.columns.load(shape, np.array([index]))[0][0]:.0%} usage"
        elif usher.strategy in ("best-fit", "least-fragment"):
            why = _scored(scores, shape, row, fragments=usher.strategy == "least-fragment")
        choices.append(Choice(row.name, added.item(index), running, room, why))
    return choices


def _scored(scores: Scores, shape: PodRequirements, row: Row, *, fragments: bool) -> str:
    ranking = scores.of(shape, fragments=fragments)
    rank = int(np.count_nonzero(ranking > ranking[row.index])) + 1
    why = f"it ranked {rank:,} of {counted(int(np.isfinite(ranking).sum()), 'node')} with room"
    if fragments and scores.vacancy(row.index).thousandths:
        change = scores.fragment_change(shape, row.index) / WHOLE_GPU
        why += f"; a pod there changes the stranded GPU by {round(change, 2) + 0.0:+.2f}"
    return why


def _nearest(table: NodeTable, shape: PodRequirements, census: Census) -> list[NearMiss]:
    """The nodes with the fewest things wrong, then the smallest part of the request missing."""
    rules, resources = census.broken()
    missing = np.zeros(len(table))
    for name, amount in shape.requests.items():
        missing += np.maximum(1 - table.columns.free(name).astype(float) / max(amount, 1), 0)
    order = np.lexsort((missing, rules, rules + resources))
    misses = []
    for index in order[(rules + resources)[order] > 0][:_NODES_NAMED].tolist():
        row, causes = table.rows[index], census.at(index)
        lacks = [lack for cause in causes if (lack := _lack(cause, row, shape))]
        barred_by = [cause for cause in causes if not _lack(cause, row, shape)]
        misses.append(NearMiss(row.name, lacks, barred_by))
    return misses


def _lack(cause: Cause, row: Row, shape: PodRequirements) -> Lack | None:
    if cause.kind == "gpu-share":
        most = WHOLE_GPU if row.free[GPU] > 0 else max(row.leftovers(), default=0)
        return Lack("gpu-fraction", f"{shape.gpu_share / WHOLE_GPU:g}", f"{most / WHOLE_GPU:g}")
    if cause.kind != "resource":
        return None
    name = cause.subject
    needed, free = 1 if name == PODS else shape.requests[name], max(row.free.get(name, 0), 0)
    return Lack(name, format_amount(name, needed), format_amount(name, free))
