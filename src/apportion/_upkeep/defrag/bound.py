"""A cost that no answer can beat, from counting room without saying where each pod goes.

Take any size. A pod takes the room of so many whole pods of that size, and a node has room for so
many. Whatever the moves, the pods that need a node cannot take more than the kept nodes have. Each
size gives one such condition. A linear program then chooses for each node whether it is freed,
kept, or gives up some pods to gain room, at the least cost that meets all of the conditions.
"""

from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from math import ceil

import numpy as np

from apportion._capacity.arrays import Floats, Ints, Mask
from apportion._upkeep.defrag.problem import Problem
from apportion._upkeep.defrag.program import LinearProgram, Solution

_COMMONEST_SIZES, _COMMONEST_AMOUNTS, _COMMONEST_MASKS = 8, 12, 6
_LARGEST_SIZES = 24
_MOST_REMOVALS = 8  # more than this from a kept node count as one choice
_FEW_CHOICES, _BRANCHES = 1500, 200
_ROUNDING = 1e-6


def rounded_up(bound: float) -> int:
    """The whole cost that a solver's bound proves, allowing for its rounding."""
    return ceil(bound - _ROUNDING * max(bound, 1))


class PodsByNode:
    """Every pod that may move, a row for each node, padded with pods of no size or cost."""

    def __init__(self, problem: Problem) -> None:
        counts = Counter(node for each in problem.movables for node in each.sources)
        nodes, resources = problem.free.shape
        width = max(counts.values(), default=1)
        self.held, self.needs = np.zeros((2, nodes, width, resources))
        self.costs = np.full((nodes, width), np.inf)
        self.accepted: Ints = np.zeros((nodes, width), np.int64)
        filled = [0] * nodes
        for each in problem.movables:
            for node, held, needs in zip(each.sources, each.held, each.needs, strict=True):
                at = node, filled[node]
                self.held[at], self.needs[at], self.accepted[at] = held, needs, each.accepted
                self.costs[at] = each.cost / len(each.sources)
                filled[node] += 1
        self.removals = [*range(1, min(width, _MOST_REMOVALS + 1)), width]


class Relaxation:
    """The linear program for one problem. Its choices are: kept, freed, and each of `removals`."""

    def __init__(self, problem: Problem, pods: PodsByNode, *, quick: bool = False) -> None:
        """If `quick`, it counts only the room for the waiting pods."""
        self._problem, self._pods = problem, pods
        self._bounds: dict[int, int | None] = {}
        waiting = {(each.accepted, each.size.tobytes()): each.size for each in problem.waiting}
        sizes = [(problem.masks[accepted], size) for (accepted, _), size in waiting.items()]
        sizes += () if quick and sizes else self._sizes()
        rows = {row.tobytes(): row for row in (self._condition(*each) for each in sizes)}
        self._gains = np.stack(list(rows.values()), axis=2)  # nodes x choices x conditions
        cheapest = np.cumsum(np.sort(pods.costs, axis=1), axis=1)
        fewest = [0, *pods.removals[:-1]]  # each choice stands for all counts above the last one
        freed = np.where(np.isfinite(pods.costs), pods.costs, 0).sum(axis=1)
        self._costs = np.column_stack(
            [np.where(problem.candidates, freed, np.inf), cheapest[:, fewest]]
        )
        kept, gives_up = self._gains[:, :1], self._gains[:, 2:]
        gains_nothing = (gives_up == np.concatenate([kept, gives_up[:, :-1]], axis=1)).all(axis=2)
        self._costs[:, 1:][gains_nothing] = np.inf

    def bound(self, wanted: int) -> int | None:
        """None if so many nodes cannot be freed, or the waiting pods can never have room."""
        if wanted not in self._bounds:
            solution, _ = self._freeing(self._costs, wanted)
            self._bounds[wanted] = rounded_up(solution.bound) if solution else None
        return self._bounds[wanted]

    def preference(self, wanted: int) -> Floats:
        """By node, from 0 to 1, how far the program frees it.

        Giving up pods counts double here, since it seldom gains all the room that it could.
        """
        costs = self._costs * [1, *[2] * (self._costs.shape[1] - 1)]
        solution, freeing = self._freeing(costs, wanted) if wanted else (None, {})
        preference = np.zeros(len(costs))
        if solution is None:
            return preference
        for nodes, variable in freeing.items():
            preference[list(nodes)] = np.clip(
                solution.values[variable] - np.arange(len(nodes)), 0, 1
            )
        return preference

    def most_freed(self) -> int:
        costs = np.where(np.isfinite(self._costs), 0, np.inf)
        costs[:, 0] -= 1
        solution = _solve(self._program(costs)[0])
        return int(_ROUNDING - solution.bound) if solution else 0

    def _freeing(
        self, costs: Floats, wanted: int
    ) -> tuple[Solution | None, dict[tuple[int, ...], int]]:
        program, freeing = self._program(costs)
        program.require(((each, 1) for each in freeing.values()), least=wanted)
        return _solve(program), freeing

    def _program(self, costs: Floats) -> tuple[LinearProgram, dict[tuple[int, ...], int]]:
        """Also the variable that counts the freed nodes of each set of equal ones."""
        program, freeing = LinearProgram(), {}
        equal: dict[bytes, list[int]] = {}
        for node in np.flatnonzero(np.isfinite(costs).any(axis=1)).tolist():
            equal.setdefault(costs[node].tobytes() + self._gains[node].tobytes(), []).append(node)
        changes = [np.zeros(self._gains.shape[2])]
        program.variable(0)  # HiGHS solves no empty program
        for nodes in equal.values():
            gains, own = self._gains[nodes[0]], []
            for choice in np.flatnonzero(np.isfinite(costs[nodes[0]])).tolist():
                own.append(program.variable(len(nodes), costs.item(nodes[0], choice)))
                changes.append(gains[choice + 1] - gains[0])
                if choice == 0:
                    freeing[tuple(nodes)] = own[0]
            program.require(((each, 1) for each in own), most=len(nodes))
        for row, spare in zip(np.array(changes).T, self._gains[:, 0].sum(axis=0), strict=True):
            scale = max(np.abs(row).max(), 1)
            program.require(enumerate((row / scale).tolist()), least=-spare / scale)
        return program, freeing

    def _sizes(self) -> Iterator[tuple[Mask, Floats]]:
        """The sizes to count in, each with the nodes on which it is counted."""
        problem = self._problem
        units = np.eye(problem.free.shape[1])
        masks = Counter(each.accepted for each in problem.movables).most_common(_COMMONEST_MASKS)
        chosen = dict.fromkeys([*(each.accepted for each in problem.waiting), *dict(masks)])
        for nodes in (np.ones(len(problem.free), np.bool_), *(problem.masks[i] for i in chosen)):
            within = self._within(nodes)
            sizes = Counter(tuple(e.size.tolist()) for e in problem.movables if within[e.accepted])
            waiting = {tuple(e.size.tolist()) for e in problem.waiting if within[e.accepted]}
            commonest = [*sorted(waiting), *dict(sizes.most_common(_COMMONEST_SIZES))]
            largest = nlargest(_LARGEST_SIZES, sizes, key=lambda size: sum(size / problem.typical))
            yield from ((nodes, np.array(size)) for size in (*commonest, *largest))
            least = np.min(commonest, axis=0) if commonest else np.ones(len(units))
            for resource, unit in enumerate(units):
                amounts: Counter[float] = Counter()
                for size, count in sizes.items():
                    amounts[size[resource]] += count * size[resource]
                found = {1, *dict(amounts.most_common(_COMMONEST_AMOUNTS))}
                found.update(size[resource] for size in waiting)
                for amount in sorted(found - {0}):
                    yield nodes, unit * amount
                    yield nodes, np.where(unit, amount, least)

    def _within(self, nodes: Mask) -> Mask:
        """For each mask, whether a pod with it must go to one of these nodes."""
        return np.array([not (mask & ~nodes).any() for mask in self._problem.masks] or [False])

    def _condition(self, nodes: Mask, size: Floats) -> Floats:
        """By node and choice, the pods of a size that it has room for, less those that it sends."""
        problem, pods, within = self._problem, self._pods, self._within(nodes)
        asked = np.flatnonzero(size)
        size, free = size[asked], problem.free[:, None, asked]
        takes = (pods.needs[:, :, asked] // size).min(axis=2) * within[pods.accepted]
        # A pod that leaves needs room elsewhere, so it gains only what its node has beyond that.
        beyond = np.maximum(pods.held[:, :, asked] - takes[:, :, None] * size, 0)
        gained = np.cumsum(-np.sort(-beyond, axis=1), axis=1)[:, np.array(pods.removals) - 1]
        room = (np.concatenate([free, free + gained], axis=1) // size).min(axis=2) * nodes[:, None]
        row: Floats = np.column_stack([room[:, 0], -takes.sum(axis=1), room[:, 1:]])
        waiting = (each for each in problem.waiting if within[each.accepted])
        row[0] -= sum((each.size[asked] // size).min() for each in waiting)
        return row


def _solve(program: LinearProgram) -> Solution | None:
    whole = program.solve(_BRANCHES) if len(program) <= _FEW_CHOICES else None
    return whole or program.solve(0)
