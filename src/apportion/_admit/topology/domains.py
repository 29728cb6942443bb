"""Dealing pods over the domains of a topology, given how many fit in each leaf."""

import numpy as np

from apportion._capacity.arrays import Ints
from apportion._model.workloads import TopologyRequest

Values = tuple[str, ...]


class Hierarchy:
    """Leaves sorted by their level values, so that each domain is a run of them."""

    def __init__(self, levels: tuple[str, ...], leaves: list[Values]) -> None:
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

    def most(self, fits: Ints, request: TopologyRequest | None) -> int:
        """The most pods that the request could be given."""
        if len(fits) and request and request.mode == "required":
            return int(self._rooms(fits, self._levels.index(request.level)).max())
        return int(fits.sum())

    def deal(
        self, fits: Ints, request: TopologyRequest | None, count: int
    ) -> dict[int, int] | None:
        """The pods of each leaf, or None if they do not fit."""
        if self.most(fits, request) < count:
            return None
        if request is None or request.mode == "unconstrained":
            return _fullest_first(fits, count)
        level = self._levels.index(request.level)
        while (rooms := self._rooms(fits, level)).max() < count and level:
            level -= 1
        dealt = _roomiest_first(rooms, count)
        for lower in range(level + 1, len(self._levels)):
            chosen = np.zeros(len(rooms), np.bool_)
            chosen[list(dealt)] = True
            rooms = self._rooms(fits, lower) * chosen[self._parents[lower - 1]]
            dealt = _roomiest_first(rooms, count)
        return dealt

    def _rooms(self, fits: Ints, level: int) -> Ints:
        return np.add.reduceat(fits, self._starts[level])


def _tightest(rooms: Ints, count: int) -> int | None:
    holding = np.flatnonzero(rooms >= count)
    return int(holding[rooms[holding].argmin()]) if len(holding) else None


def _roomiest_first(rooms: Ints, count: int) -> dict[int, int]:
    """Fill the roomiest domains until the rest fits in one, and give that to the tightest."""
    if (single := _tightest(rooms, count)) is not None:
        return {single: count}
    order = np.argsort(-rooms, kind="stable")
    filled = int(np.searchsorted(np.cumsum(rooms[order]), count))
    dealt = dict(zip(order[:filled].tolist(), rooms[order[:filled]].tolist(), strict=True))
    rest = count - sum(dealt.values())
    last = _tightest(rooms[order[filled:]], rest)
    assert last is not None
    return dealt | {int(order[filled + last]): rest}


def _fullest_first(rooms: Ints, count: int) -> dict[int, int]:
    if (single := _tightest(rooms, count)) is not None:
        return {single: count}
    usable = np.flatnonzero(rooms)
    dealt = {}
    for leaf in usable[np.argsort(rooms[usable], kind="stable")].tolist():
        dealt[leaf] = min(count, rooms.item(leaf))
        count -= dealt[leaf]
        if not count:
            break
    return dealt
