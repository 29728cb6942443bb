"""Assigning pods to the domains of a topology, given how many fit in each leaf domain."""

import numpy as np

from apportion._capacity.arrays import Ints
from apportion._model.workloads import TopologyRequest

LevelValues = tuple[str, ...]  # a domain's label values, widest level first


class TopologyTree:
    """The leaves are sorted by their level values, so that each domain is a range of them."""

    def __init__(self, levels: tuple[str, ...], leaves: list[LevelValues]) -> None:
        self._levels = levels
        # For each level, the first leaf of each of its domains.
        self._starts: list[Ints] = [
            np.flatnonzero(
                [not at or leaf[:depth] != leaves[at - 1][:depth] for at, leaf in enumerate(leaves)]
            )
            for depth in range(1, len(levels) + 1)
        ]
        self._parents: list[Ints] = [
            np.searchsorted(upper, lower, side="right") - 1
            for upper, lower in zip(self._starts, self._starts[1:], strict=False)
        ]

    def max_pods(self, fits: Ints, request: TopologyRequest | None) -> int:
        """The most pods that could be assigned under this request."""
        if len(fits) and request and request.mode == "required":
            return int(self._capacities(fits, self._levels.index(request.level)).max())
        return int(fits.sum())

    def assign(self, fits: Ints, request: TopologyRequest | None, count: int) -> dict[int, int]:
        """The number of pods for each leaf. The count must be at most `max_pods`."""
        if request is None or request.mode == "unconstrained":
            return _least_free_capacity(fits, count)
        level = self._levels.index(request.level)
        while (capacities := self._capacities(fits, level)).max() < count and level:
            level -= 1
        assigned = _best_fit(capacities, count)
        for lower in range(level + 1, len(self._levels)):
            chosen = np.zeros(len(capacities), np.bool_)
            chosen[list(assigned)] = True
            capacities = self._capacities(fits, lower) * chosen[self._parents[lower - 1]]
            assigned = _best_fit(capacities, count)
        return assigned

    def _capacities(self, fits: Ints, level: int) -> Ints:
        return np.add.reduceat(fits, self._starts[level])


def _tightest(capacities: Ints, count: int) -> int | None:
    """The smallest domain in which all the pods fit."""
    enough = np.flatnonzero(capacities >= count)
    return int(enough[capacities[enough].argmin()]) if len(enough) else None


def _best_fit(capacities: Ints, count: int) -> dict[int, int]:
    """Fill the largest domains until the rest fits in one, and give that to the tightest."""
    if (single := _tightest(capacities, count)) is not None:
        return {single: count}
    order = np.argsort(-capacities, kind="stable")
    filled = int(np.searchsorted(np.cumsum(capacities[order]), count))
    assigned = dict(zip(order[:filled].tolist(), capacities[order[:filled]].tolist(), strict=True))
    rest = count - sum(assigned.values())
    last = _tightest(capacities[order[filled:]], rest)
    assert last is not None
    return assigned | {int(order[filled + last]): rest}


def _least_free_capacity(capacities: Ints, count: int) -> dict[int, int]:
    """Use one domain if any is enough, or else fill the smallest first."""
    if (single := _tightest(capacities, count)) is not None:
        return {single: count}
    usable = np.flatnonzero(capacities)
    assigned = {}
    for leaf in usable[np.argsort(capacities[usable], kind="stable")].tolist():
        assigned[leaf] = min(count, capacities.item(leaf))
        count -= assigned[leaf]
        if not count:
            break
    return assigned
