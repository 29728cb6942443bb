"""Finding room for the last pods of a tight answer, by swapping pods between nodes.

They are first put where they overfill a node least. Each step then takes one overfull node, and
makes the swap or move of one of its pods that most lowers the moves plus the weighted excess. A
node that no step helps gains weight, until it is worth passing its excess on. The longer the
excess lasts, the less of it one more move must remove.
"""

from collections.abc import Sequence

import numpy as np

from apportion._capacity.arrays import Floats, Ints
from apportion._upkeep.defrag.problem import Assignment, Movable, Problem

_FIRST_WEIGHT, _GROWTH, _MOST_WEIGHT = 1.0, 1.25, 1e6
_FIRST_PRESSURE, _PRESSURE_GROWTH = 1.0, 1.02  # the weight of excess against one more move
_ANY_EXCESS = 0.2  # what the smallest excess counts for, in typical pods
_STEPS, _STEPS_PER_NODE = 1000, 200  # before some nodes are no longer freed
_MOST_SPARED = 50
_PARTNERS = 400  # of each sort that one step looks at
_ROUNDING = 1e-9


def by_swapping(
    problem: Problem, targets: dict[Movable, int], unplaced: Sequence[Movable], freed: Sequence[int]
) -> Assignment | None:
    """`freed` is in order of preference, and its last nodes are given up if need be.

    Only amounts, labels and taints are read.
    """
    if not _within_limits(problem, [*targets, *unplaced]):
        return None
    search, freed = _Swaps(problem, targets, unplaced, freed), list(freed)
    if not search.put_all():
        return None
    while overfull := search.run():
        if not freed:
            return None
        for _ in range(min(-(-overfull // 4), len(freed))):
            search.keep(freed.pop())
    search.spare_moves()
    return Assignment(search.targets(), set(freed))


def _within_limits(problem: Problem, movables: Sequence[Movable]) -> bool:
    used = Assignment(dict.fromkeys(movables, 0)).used()
    return all(count <= problem.limits[name] for name, count in used.items())


class _Swaps:
    """Amounts are in typical pods. A pod's `home` is -1 if it must move."""

    def __init__(
        self,
        problem: Problem,
        targets: dict[Movable, int],
        unplaced: Sequence[Movable],
        freed: Sequence[int],
    ) -> None:
        moving = {*targets, *unplaced}
        staying = [e for e in problem.movables if e not in moving and _is_plain(e) and not e.uses]
        self._movables = movables = [*targets, *unplaced, *staying]
        self._open = np.ones(len(problem.free), np.bool_)
        self._open[list(freed)] = False
        self._home: Ints = np.array([e.sources[0] if _is_plain(e) else -1 for e in movables])
        self._node: Ints = self._home.copy()
        self._node[: len(moving)] = [*targets.values(), *[-1] * len(unplaced)]
        self._sizes = np.array([each.size for each in movables]) / problem.typical
        costs = np.array([each.cost for each in movables], np.float64)
        self._costs = costs / max(costs.mean(), 1)
        self._accepted = np.array([each.accepted for each in movables])
        self._masks = np.array(problem.masks)
        room = Assignment(targets).room(problem)
        for each in unplaced:
            np.add.at(room, list(each.sources), each.held)
        self._room = room / problem.typical
        self._weights = np.full(len(room), _FIRST_WEIGHT)
        self._steps, self._pressure = 0, _FIRST_PRESSURE

    def targets(self) -> dict[Movable, int]:
        moved = np.flatnonzero(self._node != self._home).tolist()
        return {self._movables[at]: self._node.item(at) for at in moved}

    def put_all(self) -> bool:
        """Give each pod a node, and return whether every one accepts some node."""
        for at in np.flatnonzero(self._node < 0).tolist():
            nodes = np.flatnonzero(self._open & self._masks[self._accepted[at]])
            if not len(nodes):
                return False
            room = self._room[nodes]
            self._node[at] = nodes[(_excess(room - self._sizes[at]) - _excess(room)).argmin()]
            self._room[self._node[at]] -= self._sizes[at]
        return True

    def keep(self, node: int) -> None:
        """No longer free a node, so that its pods stay."""
        self._open[node] = True
        self._weights[:] = _FIRST_WEIGHT
        for at in np.flatnonzero(self._home == node).tolist():
            self._move(at, node)

    def run(self, *, adds_moves: bool = True) -> int:
        """Take steps. Return 0 if all fits, or else the fewest nodes that were overfull at once."""
        fewest, last = len(self._room), 0
        self._pressure = _FIRST_PRESSURE * adds_moves
        while len(overfull := np.flatnonzero((self._room < -_ROUNDING).any(axis=1))):
            last = last or self._steps + _STEPS * adds_moves + _STEPS_PER_NODE * len(overfull)
            fewest = min(fewest, len(overfull))
            if self._steps >= last:
                return fewest
            self._pressure = min(self._pressure * _PRESSURE_GROWTH, _MOST_WEIGHT)
            for node in overfull.tolist():
                self._steps += 1
                if _excess(self._room[node]) and not self._step(node):
                    self._weights[node] = min(self._weights[node] * _GROWTH, _MOST_WEIGHT)
        return 0

    def spare_moves(self) -> None:
        """Take back each move that only makes room, if swaps alone can make up for it."""
        making_room = (self._home >= 0) & self._open[self._home] & (self._node != self._home)
        for at in np.flatnonzero(making_room)[:_MOST_SPARED].tolist():
            before = self._node.copy(), self._room.copy()
            self._weights[:] = _FIRST_WEIGHT
            self._move(at, self._home.item(at))
            if self.run(adds_moves=False):
                self._node, self._room = before

    def _step(self, node: int) -> bool:
        """A partner is a pod to swap with, or -1 with a node, for a move to that node."""
        own, is_moved = np.flatnonzero(self._node == node), self._node != self._home
        nodes = self._window(np.flatnonzero(self._open))
        swapped = np.concatenate([self._window(np.flatnonzero(m)) for m in (is_moved, ~is_moved)])
        partners = np.concatenate([np.full(len(nodes), -1), swapped])
        others = np.concatenate([nodes, self._node[swapped]])
        is_swap = partners >= 0
        gained = self._sizes[own, None] - self._sizes[partners] * is_swap[:, None]
        here, there, weights = self._room[node], self._room[others], self._weights
        more_here = _excess(here + gained) - _excess(here)
        more_there = _excess(there - gained) - _excess(there)
        cost = self._cost_of(own[:, None], others) + self._cost_of(partners, node) * is_swap
        # A further move must lower the excess, and not merely pass it on.
        change = cost + np.where(
            cost > 0,
            self._pressure * (more_here + more_there),
            weights[node] * more_here + weights[others] * more_there,
        )
        allowed = self._masks[self._accepted[own, None], others] & (others != node)
        allowed &= self._masks[self._accepted[partners], node] | ~is_swap
        change = np.where(allowed, change, 0)
        if not change.size or change.min() > -_ROUNDING:
            return False
        row, column = np.unravel_index(change.argmin(), change.shape)
        if cost[row, column] > 0:
            self._pressure = _FIRST_PRESSURE
        self._move(own[row], others[column])
        if is_swap[column]:
            self._move(partners[column], node)
        return True

    def _window(self, indices: Ints) -> Ints:
        """Some of them, and others at the next step."""
        stride = -(-len(indices) // _PARTNERS) or 1
        return indices[self._steps % stride :: stride]

    def _cost_of(self, pods: Ints, nodes: Ints | int) -> Floats:
        """What it adds to the moves if these pods go to these nodes."""
        home = self._home[pods]
        change: Floats = self._costs[pods] * (1.0 * (home != nodes) - (home != self._node[pods]))
        return change

    def _move(self, at: int, node: int) -> None:
        self._room[self._node[at]] += self._sizes[at]
        self._room[node] -= self._sizes[at]
        self._node[at] = node


def _is_plain(movable: Movable) -> bool:
    """Whether it is one Pod, whose replacement is of its size."""
    return len(movable.sources) == 1 and movable.held.tobytes() == movable.size.tobytes()


def _excess(room: Floats) -> Floats:
    excess: Floats = np.maximum(-room, 0) @ np.ones(room.shape[-1])
    return (excess + _ANY_EXCESS) * (excess > _ROUNDING)
