"""The facts behind a packing, worked out on demand by packing again and undoing it."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from apportion._capacity.node_info import NodeInfo
from apportion._model.packing import Gang, Packing, pod_key
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, PODS, format_amount, total
from apportion._model.text import counted
from apportion._model.work import Strategy
from apportion._pack import gangs
from apportion._pack.cache import NodeCache
from apportion._pack.diagnosis import NodeDiagnosis
from apportion._pack.pod_by_pod import Choice, KubeScheduler, PodByPodPacker, in_order
from apportion._pack.pod_set import SCORED, PodSetPacker
from apportion._pack.reasons import FilterFailure
from apportion._pack.scoring.scorer import NodeScore

_NODES_NAMED = 5
_GOALS: dict[Strategy, str] = {
    "auto": "the nodes with the fewest of its pods, then the most free capacity",
    "fill": "the nodes with the most of its pods, then the most free capacity, up to one level",
    "each": "the nodes with the most free capacity, the same number on each",
    "global": "the nodes whose usage stays lowest",
    "drained": "the nodes with the least free capacity, each until it is full",
    "best-fit": "the nodes with the least CPU and GPU left",
    "least-fragment": "the nodes that leave GPUs least fragmented for the expected work",
    "kube-scheduler": "for each pod the node with the highest score, and of equals the first",
}


class InsufficientResource(Struct, frozen=True):
    resource: str
    needed: str  # a quantity, as is `free`
    free: str

    def __str__(self) -> str:
        return f"{self.resource}: needs {self.needed}, has {self.free} free"


class ClosestNode(Struct, frozen=True):
    """One of the nodes that come closest to fitting a pod."""

    node: str
    lacks: list[InsufficientResource]
    failures: list[FilterFailure] = field(name="barredBy")  # all but those in `lacks`
    own_pods: int = field(
        name="ownPods", default=0
    )  # that it would take first; `lacks` counts them

    def __str__(self) -> str:
        why = "; ".join([*(each.phrase for each in self.failures), *map(str, self.lacks)])
        return f"fits {self.own_pods:,} of its pods, and then {why}" if self.own_pods else why


class ChosenNode(Struct, frozen=True):
    node: str
    pods: int
    running: int  # pods of the set that were there before
    fit_count: int = field(name="room")  # how many would have fitted
    why: str


class PodSetNodeFacts(Struct, frozen=True):
    name: str
    wanted: int
    fit: int  # how many pods fit, after the gang's earlier pod sets have been packed
    feasible_nodes: int = field(name="nodesWithRoom")
    strategy: Strategy
    goal: str = field(name="aim")  # what the strategy looks for
    causes: list[FilterFailure]  # if not all pods fit, what keeps out the first that does not
    closest: list[ClosestNode] = field(name="nearestMisses")  # if not all fit
    chosen: list[ChosenNode]  # if the gang is packed
    scores: list[NodeScore] = []  # under kube-scheduler, the best nodes for its first pod
    weights: dict[str, int] = {}  # of the plugins in those scores


class NodeFacts(Struct, frozen=True, rename="camel"):
    nodes: int
    fits: bool
    reason: str  # empty if it fits
    pod_sets: list[PodSetNodeFacts]

    @property
    def pods_chosen(self) -> int:
        return sum(node.pods for each in self.pod_sets for node in each.chosen)


def explain(cache: NodeCache, scheduler: KubeScheduler, owner: str, gang: Gang) -> NodeFacts:
    if is_scored := gang.strategy == "kube-scheduler" and len(cache.table) > 0:
        packers: Iterable[PodSetPacker] = (scheduler.packer(owner, p, gang) for p in in_order(gang))
    else:
        packers = (PodSetPacker(cache, owner, p, gang) for p in gangs.hardest_first(cache, gang))
    with cache.journal.transaction():
        packing = scheduler.pack(owner, gang) if is_scored else gangs.pack(cache, owner, gang)
    with cache.journal.transaction():
        facts = {packer.pods: _pod_set_facts(packer, gang, packing) for packer in packers}
    pod_sets = [facts[pods] for pods in gang.pod_sets if pods in facts]
    return NodeFacts(len(cache.table), not packing.unplaced, str(packing.reason or ""), pod_sets)


def _pod_set_facts(packer: PodSetPacker, gang: Gang, packing: Packing) -> PodSetNodeFacts:
    pods, capacity, diagnosis = packer.pods, packer.capacity(), packer.diagnose()
    feasible = diagnosis.failure_counts()[1] == 0
    fit, closest = int(capacity[feasible].sum()), []
    chosen = _chosen_nodes(packer, packing)
    choices: dict[int, Choice] = {}
    weights: dict[str, int] = {}
    if isinstance(packer, PodByPodPacker):
        packer.choices, weights = choices, packer.weights
    if reason := gangs.reserve_pod_set(packer, gang):
        fit = getattr(reason, "fit", fit)
        if not packer.reserved:
            packer.reserve(partial=True)
        diagnosis = packer.diagnose()
        closest = _closest_nodes(packer, diagnosis)
    return PodSetNodeFacts(
        pods.pod_set,
        pods.count,
        fit if reason else max(fit, pods.count),
        int(np.count_nonzero(feasible)),
        packer.strategy,
        _GOALS[packer.strategy] + (", without GPUs if possible" if packer.avoids_gpus else ""),
        list(diagnosis.summary()),
        closest,
        [_with_choice(each, choices, packer) for each in chosen] if choices else chosen,
        next(iter(choices.values())).ranking if choices else [],
        weights,
    )


def _with_choice(
    chosen: ChosenNode, choices: dict[int, Choice], packer: PodSetPacker
) -> ChosenNode:
    row = packer.table.row(chosen.node)
    if not (row and (choice := choices.get(row.index))):
        return chosen
    clauses = ["it is nominated there"] if chosen.node == packer.template.nominated else []
    if choice.ranking:
        ties = f", as did {counted(choice.ties, 'other node')}" if choice.ties else ""
        clauses.append(f"it scored {choice.ranking[0].total:,}{ties}")
    if stopped := sorted(pod_key(each.pod) for each in choice.victims if each.pod):
        clauses.append(f"it preempts {', '.join(stopped)}")
    if later := sorted({each.owner for each in choice.victims if not each.pod}):
        clauses.append(f"it goes before {', '.join(later)}")
    return replace(chosen, why="; ".join(clauses) or "it replaces Pods that are being preempted")


def _chosen_nodes(packer: PodSetPacker, packing: Packing) -> list[ChosenNode]:
    table, pod = packer.table, packer.requirements
    by_node = total({r.node: r.count} for r in packing.reservations if r.is_for(packer.pods))
    chosen, added = [], table.column(by_node)
    for index in np.flatnonzero(added).tolist():
        row = table.rows[index]
        running, fit = packer.running.item(index), row.fit(pod)
        why = f"it ran {running:,} of these and could fit {counted(fit, 'more pod')}"
        if packer.strategy in ("global", "drained"):
            why += f", at {table.columns.usage(pod, np.array([index]))[0][0]:.0%} usage"
        elif packer.strategy in SCORED:
            why = _rank_in_words(packer, index)
        chosen.append(ChosenNode(row.name, added.item(index), running, fit, why))
    return chosen


def _rank_in_words(packer: PodSetPacker, index: int) -> str:
    scorer, fragments = packer.cache.scorer, packer.strategy == "least-fragment"
    scores = scorer.scores(packer.requirements, fragments=fragments)
    rank = int(np.count_nonzero(scores > scores[index])) + 1
    why = f"it ranked {rank:,} of {counted(int(np.isfinite(scores).sum()), 'node')} that fit"
    if fragments and scorer.free_resources(index).milli_gpus:
        change = scorer.fragment_change(packer.requirements, index) / WHOLE_GPU
        effect = "raises" if change > 0 else "lowers"
        if amount := abs(round(change, 2)):
            why += f"; a pod there {effect} GPU fragmentation by {amount:g} GPU"
    return why


def _closest_nodes(packer: PodSetPacker, diagnosis: NodeDiagnosis) -> list[ClosestNode]:
    """The nodes with the fewest failures, then the smallest part of the request missing."""
    table, pod = packer.table, packer.requirements
    filters, failed = diagnosis.failure_counts()
    missing = np.zeros(len(table))
    for name, amount in pod.requests.items():
        missing += np.maximum(1 - table.columns.free(name).astype(float) / max(amount, 1), 0)
    order = np.lexsort((missing, filters, failed))
    closest, own = [], total({r.node: r.count} for r in packer.cache.reserved(packer.owner))
    for index in order[failed[order] > 0][:_NODES_NAMED].tolist():
        row, failures = table.rows[index], diagnosis.failures_at(index)
        lacks = [lack for each in failures if (lack := _insufficient(each, row, pod))]
        others = [each for each in failures if not _insufficient(each, row, pod)]
        closest.append(ClosestNode(row.name, lacks, others, own.get(row.name, 0)))
    return closest


def _insufficient(
    failure: FilterFailure, row: NodeInfo, pod: PodRequirements
) -> InsufficientResource | None:
    if failure.kind == "gpu-share":
        most = WHOLE_GPU if row.free[GPU] > 0 else max(row.free_shares(), default=0)
        shares = (f"{share / WHOLE_GPU:g}" for share in (pod.gpu_share, most))
        return InsufficientResource("gpu-fraction", *shares)
    if failure.kind != "resource":
        return None
    name = failure.subject
    needed, free = 1 if name == PODS else pod.requests[name], max(row.free.get(name, 0), 0)
    return InsufficientResource(name, format_amount(name, needed), format_amount(name, free))
