"""A plan's clusters: how full each is, and each of its nodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from apportion._engine import Engine
from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.outcome import Outcome, node_name
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, PODS
from apportion._model.text import counted, printable
from apportion._pack import NodeUsage
from apportion._report.html.bars import Bar, bar, out_of, scarce_first

_MOST_RESOURCES = 6


class Card(NamedTuple):
    """One cluster's description and usage bars."""

    name: str
    about: str
    bars: list[Bar]
    heat: int | None  # its place in `Heat.clusters`


class HeatNode(Struct, array_like=True):
    name: str
    key: str  # as the table of work spells it
    note: str
    # For each resource: the percentage in use and the amounts, or None if the node has none.
    uses: list[tuple[float, str] | None]


class Heat(Struct):
    """The data of the node heat maps, which static/heat.js draws."""

    resources: list[str]
    clusters: list[list[HeatNode]]


class ClusterCards:
    """Builds a card for each cluster, and a heat map for each whose nodes are known."""

    def __init__(self, engine: Engine, events: Sequence[Put], outcome: Outcome) -> None:
        clusters = {e.value.name: e.value for e in events if isinstance(e.value, Cluster)}
        nodes = {each.name: each.packer.nodes() for each in engine.clusters() if each.knows_nodes}
        placed = {} if engine.options.isolated else _placed(outcome)
        used = {name for uses in nodes.values() for use in uses for name in _amounts(use)[0]}
        had = {name for uses in nodes.values() for use in uses for name in _amounts(use)[1]}
        ranked = sorted(had - {PODS}, key=lambda name: (name not in used, scarce_first(name)))
        self._resources = ranked[:_MOST_RESOURCES] or [PODS]
        self.heat = Heat(list(map(printable, self._resources)), [])
        self.cards = [
            self._of_nodes(name, clusters.get(name), nodes[name])
            if name in nodes
            else _of_summary(clusters[name], placed.get(name, Counter()))
            for name in sorted({*clusters, *nodes})
        ]

    def _of_nodes(self, name: str, cluster: Cluster | None, nodes: Sequence[NodeUsage]) -> Card:
        used: Counter[str] = Counter()
        has: Counter[str] = Counter()
        cells = []
        for use in sorted(nodes, key=lambda use: use.node.name):
            taken, there = _amounts(use)
            used.update(taken)
            has.update(there)
            uses = [
                _heat(r, taken.get(r, 0), there[r]) if r in there else None for r in self._resources
            ]
            node = use.node
            note = "cordoned" if node.unschedulable else ", ".join(map(str, node.taints))
            key = printable(node_name(name, node.name))
            cells.append(HeatNode(printable(node.name), key, printable(note), uses))
        self.heat.clusters.append(cells)
        bars = [bar(r, r, used[r], has[r], thousandths=r == GPU) for r in self._resources if has[r]]
        about = _about(cluster, counted(len(nodes), "node"))
        return Card(name or "This cluster", about, bars, len(self.heat.clusters) - 1)


def _amounts(use: NodeUsage) -> tuple[dict[str, int], dict[str, int]]:
    """What is used and what there is, without zeros, and with GPUs in thousandths."""
    used = {**use.used, GPU: use.gpu_used}
    has = {**use.allocatable, GPU: use.allocatable.get(GPU, 0) * WHOLE_GPU}
    return {r: n for r, n in used.items() if n}, {r: n for r, n in has.items() if n}


def _heat(resource: str, used: int, has: int) -> tuple[float, str]:
    percent = used * 100 / has
    # Only an empty or a full node may get the colour of one.
    percent = min(max(round(percent, 1), 0.1), 99.9) if 0 < used < has else percent
    return percent, out_of(resource, used, has, thousandths=resource == GPU)


def _placed(outcome: Outcome) -> dict[str, Counter[str]]:
    """What the plan adds to each cluster's summary."""
    added: dict[str, Counter[str]] = {}
    for each in outcome.bindings.values():
        requirements = each.binding.requirements
        if not (each.division and requirements):
            continue
        for name, replicas in each.division.clusters.items():
            if (more := replicas - each.binding.previous.get(name, 0)) > 0:
                amounts = {resource: n * more for resource, n in requirements.requests.items()}
                added.setdefault(name, Counter()).update(amounts)
    return added


def _of_summary(cluster: Cluster, added: Mapping[str, int]) -> Card:
    has = {r: n for r, n in (cluster.allocatable or {}).items() if n and r != PODS}
    bars = [
        bar(r, r, cluster.used.get(r, 0) + added.get(r, 0), has[r])
        for r in sorted(has, key=scarce_first)[:_MOST_RESOURCES]
    ]
    source = "by its resource summary" if has else "no nodes or resource summary"
    return Card(cluster.name, _about(cluster, source), bars, None)


def _about(cluster: Cluster | None, size: str) -> str:
    if cluster is None:
        return size
    taints = [f"tainted {taint}" for taint in cluster.taints]
    return ", ".join(filter(None, (cluster.provider, cluster.region, size, *taints)))
