"""A plan's clusters: how full each is, and each of its nodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from apportion._model.clusters import Cluster
from apportion._model.nodes import Node
from apportion._model.outcome import node_name
from apportion._model.quantities import GPU
from apportion._model.text import counted, printable
from apportion._pack import NodeUsage
from apportion._report.cluster_use import ClusterUse, main_resources, node_amounts, out_of
from apportion._report.html.bars import Bar, bar
from apportion._report.html.plan_occupants import Occupants
from apportion._report.terminal import listed

_HOSTNAME = "kubernetes.io/hostname"
_FEW_NODES = 24


class Card(NamedTuple):
    """One cluster's description and usage bars."""

    name: str
    about: str
    bars: list[Bar]
    heat: int | None  # its place in `Heat.clusters`


class HeatNode(Struct, array_like=True):
    name: str
    key: str  # with its cluster
    note: str
    # For each resource: what is used, what there is and both in words, or None if it has none.
    uses: list[tuple[float, float, str] | None]
    labels: int  # its place in `Heat.values`
    rows: list[int]  # of the work on it, in the table of work
    others: str  # what else is on it, and has no row


class Heat(Struct):
    """The data of the node heat maps, which static/heat.js draws."""

    resources: list[str]
    labels: list[str]  # the keys that nodes can be grouped by
    values: list[list[str | None]]  # each distinct row of values for those keys
    clusters: list[list[HeatNode]]


class ClusterCards:
    """Builds a card for each cluster, and a heat map for each whose nodes are known."""

    def __init__(
        self, uses: Sequence[ClusterUse], occupants: Occupants, rows: Mapping[str, int]
    ) -> None:
        self._occupants, self._rows = occupants, rows
        self._resources = main_resources([use for use in uses if use.nodes is not None])
        self._labels = _grouping_labels([each.node for use in uses for each in use.nodes or ()])
        self._values: dict[tuple[str | None, ...], int] = {}
        names = (list(map(printable, each)) for each in (self._resources, self._labels))
        self.heat = Heat(next(names), next(names), [], [])
        self.cards = [self._card(use) for use in uses]
        self.heat.values = [[each and printable(each) for each in row] for row in self._values]

    def _card(self, use: ClusterUse) -> Card:
        shown = main_resources([use]) if use.nodes is None else self._resources
        bars = [
            bar(r, r, use.used[r], use.has[r], thousandths=r == GPU) for r in shown if use.has[r]
        ]
        if use.nodes is None:
            source = "by its resource summary" if use.has else "no nodes or resource summary"
            return Card(use.name, _about(use.cluster, source), bars, None)
        nodes = sorted(use.nodes, key=lambda each: each.node.name)
        self.heat.clusters.append([self._cell(use.name, each) for each in nodes])
        about = _about(use.cluster, counted(len(nodes), "node"))
        return Card(use.name or "This cluster", about, bars, len(self.heat.clusters) - 1)

    def _cell(self, cluster: str, usage: NodeUsage) -> HeatNode:
        used, has = node_amounts(usage)
        uses = [_use(r, used.get(r, 0), has[r]) if r in has else None for r in self._resources]
        node = usage.node
        note = "cordoned" if node.unschedulable else ", ".join(map(str, node.taints))
        key = node_name(cluster, node.name)
        labels = tuple(map(node.labels.get, self._labels))
        work = sorted(self._occupants.on_node.get(key, ()))
        return HeatNode(
            printable(node.name),
            printable(key),
            printable(note),
            uses,
            self._values.setdefault(labels, len(self._values)),
            [self._rows[each] for each in work if each in self._rows],
            printable(listed([each for each in work if each not in self._rows], 5)),
        )


def _grouping_labels(nodes: Sequence[Node]) -> list[str]:
    """The keys whose values differ between nodes, but do not simply name each node."""
    counts = Counter(pair for node in nodes for pair in node.labels.items())
    values = Counter(key for (key, _), count in counts.items() if count < len(nodes))
    most = max(len(nodes) - 1, _FEW_NODES)
    return sorted(key for key, count in values.items() if count <= most and key != _HOSTNAME)


def _use(resource: str, used: int, has: int) -> tuple[float, float, str]:
    return float(used), float(has), out_of(resource, used, has, thousandths=resource == GPU)


def _about(cluster: Cluster | None, size: str) -> str:
    if cluster is None:
        return size
    taints = [f"tainted {taint}" for taint in cluster.taints]
    return ", ".join(filter(None, (cluster.provider, cluster.region, size, *taints)))
