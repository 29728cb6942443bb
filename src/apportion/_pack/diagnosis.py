"""Counting nodes by what keeps a pod off them."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Ints, Mask
from apportion._model.nodes import CORDON
from apportion._model.pods import PodRequirements
from apportion._model.selectors import NodeClaim
from apportion._pack.filters.inter_pod import Rules
from apportion._pack.reasons import Cause


class Census:
    """What would stop one more pod on each node, once the node had taken `taken` of them."""

    def __init__(
        self,
        table: NodeTable,
        shape: PodRequirements,
        rules: Rules | None,
        taken: Ints,
        *,
        inside: Mask | None = None,  # the topology assignment
        capped: tuple[int, Mask] | None = None,  # a limit for each node, and the nodes at it
    ) -> None:
        self._barred = list(_unwelcoming(table, shape.claim))
        if inside is not None:
            self._barred.append((Cause("domain", 0), ~inside))
        self._short = [
            (Cause(kind, 0, subject), most <= taken)
            for kind, subject, most in table.columns.bounds(shape)
        ]
        self._crowded = []
        if rules:
            single = [(rule, key, nodes & (taken > 0)) for rule, key, nodes in rules.single()]
            self._crowded = [(Cause(r, 0, key), bar) for r, key, bar in (*rules.bars(), *single)]
        if capped:
            self._crowded.append((Cause("limit", 0, str(capped[0])), capped[1]))
        self._size = len(table)

    def causes(self) -> tuple[Cause, ...]:
        """A node counts under the first rule that it breaks, or under each resource it lacks.

        The causes that stop the nodes which got furthest come first.
        """
        left = np.ones(self._size, np.bool_)
        counts: dict[Cause, tuple[int, int]] = {}
        for stage, checks in enumerate((self._barred, self._short, self._crowded)):
            reached = left.copy()
            for cause, stopped in checks:
                among = reached if checks is self._short else left
                if nodes := int(np.count_nonzero(stopped & among)):
                    counts[cause] = stage, nodes + counts.get(cause, (0, 0))[1]
                    left &= ~stopped
        ranked = sorted(counts, key=counts.__getitem__, reverse=True)
        return tuple(replace(cause, nodes=counts[cause][1]) for cause in ranked)

    def at(self, index: int) -> list[Cause]:
        """Everything that stops one node."""
        checks = (*self._barred, *self._short, *self._crowded)
        return list(dict.fromkeys(replace(c, nodes=1) for c, stopped in checks if stopped[index]))

    def broken(self) -> tuple[Ints, Ints]:
        """For each node, how many rules it breaks and how many resources it lacks."""
        rules, resources = np.zeros((2, self._size), np.int64)
        for _, stopped in (*self._barred, *self._crowded):
            rules += stopped
        for _, stopped in self._short:
            resources += stopped
        return rules, resources


def _unwelcoming(table: NodeTable, claim: NodeClaim) -> Iterator[tuple[Cause, Mask]]:
    masks = table.masks
    if masks.accepted(claim).all():
        return
    yield Cause("selector", 0), ~masks.selected(claim)
    yield Cause("volume", 0), ~masks.reachable(claim)
    for taint, nodes in masks.repelled(claim.tolerations):
        yield Cause("cordon" if taint.key == CORDON.key else "taint", 0, str(taint), taint), nodes
