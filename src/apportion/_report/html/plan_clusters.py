"""A plan's clusters: how full each is, and each of its nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from apportion._engine import Engine
from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.outcome import Outcome, node_name
from apportion._model.quantities import GPU
from apportion._model.text import counted, printable
from apportion._pack import NodeUsage
from apportion._report.cluster_use import (
    ClusterUse,
    cluster_uses,
    main_resources,
    node_amounts,
    out_of,
)
from apportion._report.html.bars import Bar, bar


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
        uses = cluster_uses(engine, events, outcome)
        self._resources = main_resources([use for use in uses if use.nodes is not None])
        self.heat = Heat(list(map(printable, self._resources)), [])
        self.cards = [self._card(use) for use in uses]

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
        uses = [_heat(r, used.get(r, 0), has[r]) if r in has else None for r in self._resources]
        node = usage.node
        note = "cordoned" if node.unschedulable else ", ".join(map(str, node.taints))
        key = printable(node_name(cluster, node.name))
        return HeatNode(printable(node.name), key, printable(note), uses)


def _heat(resource: str, used: int, has: int) -> tuple[float, str]:
    percent = used * 100 / has
    # Only an empty or a full node may get the colour of one.
    percent = min(max(round(percent, 1), 0.1), 99.9) if 0 < used < has else percent
    return percent, out_of(resource, used, has, thousandths=resource == GPU)


def _about(cluster: Cluster | None, size: str) -> str:
    if cluster is None:
        return size
    taints = [f"tainted {taint}" for taint in cluster.taints]
    return ", ".join(filter(None, (cluster.provider, cluster.region, size, *taints)))
