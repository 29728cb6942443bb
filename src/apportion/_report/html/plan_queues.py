"""A plan's cohorts and ClusterQueues, as trees."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from apportion._model.outcome import Outcome, scoped
from apportion._model.queues import QueueUsage
from apportion._report.cluster_use import scarce_first
from apportion._report.html.bars import Bar, bar

_Name = tuple[bool, str]  # whether it is a cohort, and its key


class TreeRow(NamedTuple):
    """A cohort or a ClusterQueue, at its depth in a tree."""

    name: str
    is_cohort: bool
    depth: int
    usage: QueueUsage
    bars: dict[str, list[Bar]]  # by flavor


def queue_trees(outcome: Outcome, members: Collection[str]) -> list[list[TreeRow]]:
    """Each tree from its root, depth first."""
    usages = {(True, name): usage for name, usage in outcome.cohorts.items()}
    usages |= {(False, name): usage for name, usage in outcome.cluster_queues.items()}
    children: dict[_Name, list[_Name]] = {}
    roots: list[_Name] = []
    for name, usage in usages.items():
        member, colon, _ = name[1].partition(":")
        parent = (True, scoped(member if colon and member in members else "", usage.parent))
        (children.setdefault(parent, []) if parent in usages else roots).append(name)
    # `_walk` removes what it visits. What is left after the roots is cohorts in a cycle.
    trees = (list(_walk(name, children, usages)) for name in [*roots, *usages])
    return [tree for tree in trees if tree]


def _walk(
    root: _Name, children: dict[_Name, list[_Name]], unseen: dict[_Name, QueueUsage]
) -> Iterator[TreeRow]:
    stack = [(root, 0)]
    while stack:
        name, depth = stack.pop()
        if usage := unseen.pop(name, None):
            yield TreeRow(name[1], name[0], depth, usage, _bars(usage))
            stack += [(child, depth + 1) for child in reversed(children.get(name, ()))]


def _bars(usage: QueueUsage) -> dict[str, list[Bar]]:
    rows = [row for row in usage.rows if row.nominal or row.reserved]
    bars: dict[str, list[Bar]] = {row.flavor: [] for row in rows}
    for row in sorted(rows, key=lambda row: scarce_first(row.resource)):
        bars[row.flavor].append(bar(row.resource, row.resource, row.reserved, row.nominal))
    return bars
