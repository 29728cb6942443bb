"""The best moves to and from some nodes, with all other moves as they are."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from apportion._capacity.arrays import Mask
from apportion._upkeep.defrag.problem import Assignment, Movable, Problem
from apportion._upkeep.defrag.program import LinearProgram, Solution

_BRANCHES = 200


class Subproblem:
    """An integer program whose variables say which pods move, how many of each size come to each
    node, and which nodes are freed. `refused` has further nodes that a pod may not go to."""

    def __init__(
        self,
        problem: Problem,
        answer: Assignment,
        nodes: Sequence[int],
        refused: Mapping[Movable, Mask],
    ) -> None:
        self._problem, self._answer, self._nodes = problem, answer, nodes
        self._inside = inside = set(nodes)
        self.program = LinearProgram()
        self._start: dict[int, int] = {}  # the present answer
        targets = answer.targets
        arriving = (each for each, target in targets.items() if target in inside)
        unplaced = (each for each in problem.waiting if each not in targets)
        residents = (each for node in nodes for each in problem.residents[node])
        self._movables = list(dict.fromkeys([*residents, *arriving, *unplaced]))
        self._rest = Assignment(dict(targets), answer.freed - inside)
        for each in self._movables:
            self._rest.targets.pop(each, None)
        self._room = self._rest.room(problem)
        self._unit = max([1, *(each.cost for each in self._movables)])
        self._penalty = sum(each.cost for each in self._movables) / self._unit + 1
        self._moves: dict[Movable, int] = {}  # whether it goes to one of the nodes
        self._keeps: dict[Movable, int] = {}  # whether it still goes to its target outside them
        self._frees: dict[int, int] = {}
        self._arrivals: list[tuple[list[Movable], dict[int, int]]] = []  # of equal pods, by node
        self._add_departures()
        self._add_arrivals(refused)
        self._add_nodes()
        self._add_limits()

    def solve(self) -> tuple[Assignment, float] | None:
        """The best answer found, and a cost that none without a shortfall can beat."""
        if (solution := self.program.solve(_BRANCHES, self._start)) is None:
            return None
        return self._read(solution), self._rest.cost() + solution.bound * self._unit

    def _variable(self, now: int, most: int = 1, cost: float = 0) -> int:
        variable = self.program.variable(most, cost)
        self._start[variable] = now
        return variable

    def _leaves(self, movable: Movable) -> list[int]:
        return [each[movable] for each in (self._moves, self._keeps) if movable in each]

    def _add_departures(self) -> None:
        for each in self._movables:
            target, cost = self._answer.targets.get(each), each.cost / self._unit
            self._moves[each] = self._variable(target in self._inside, 1, cost)
            if target is not None and target not in self._inside:
                self._keeps[each] = self._variable(1, 1, cost)
            terms = [(variable, 1) for variable in self._leaves(each)]
            if not each.sources:
                terms.append((self._variable(target is None, 1, self._penalty), 1))
                self.program.require(terms, least=1, most=1)
            elif target is not None:  # other moves may need the room that it leaves elsewhere
                self.program.require(terms, least=not self._inside >= {*each.sources}, most=1)

    def _add_arrivals(self, refused: Mapping[Movable, Mask]) -> None:
        problem, nodes = self._problem, np.array(self._nodes)
        most_room = self._room[nodes] + problem.movable_amounts[nodes]
        equal: defaultdict[tuple[bytes, bytes], list[Movable]] = defaultdict(list)
        for each in self._movables:
            allowed = problem.masks[each.accepted][nodes]
            if each in refused:
                allowed &= ~refused[each][nodes]
            equal[each.size.tobytes(), allowed.tobytes()].append(each)
        for (_, mask), movables in equal.items():
            size = movables[0].size
            fits = (most_room[:, size > 0] // size[size > 0]).min(axis=1).clip(0, len(movables))
            now = Counter(self._answer.targets.get(each) for each in movables)
            counts = {
                node: self._variable(now[node], most)
                for node, most in zip(
                    self._nodes, fits * np.frombuffer(mask, np.bool_), strict=True
                )
                if most
            }
            terms = [*((v, 1) for v in counts.values()), *((self._moves[m], -1) for m in movables)]
            self.program.require(terms, least=0, most=0)
            self._arrivals.append((movables, counts))

    def _add_nodes(self) -> None:
        problem, program = self._problem, self.program
        for node in self._nodes:
            residents = problem.residents[node]
            terms = {of[node]: movables[0].size for movables, of in self._arrivals if node in of}
            for each in residents:
                held = each.held[np.array(each.sources) == node].sum(axis=0)
                terms |= dict.fromkeys(self._leaves(each), -held)
            if problem.candidates[node] and problem.wanted:
                frees = self._frees[node] = self._variable(node in self._answer.freed)
                terms[frees] = self._room[node] + problem.movable_amounts[node]
                for each in residents:
                    program.require([(frees, -1), *((v, 1) for v in self._leaves(each))], least=0)
            scaled = np.array([self._room[node], *terms.values()]) / problem.typical
            for room, *row in scaled.T.tolist():
                program.require(zip(terms, row, strict=True), most=room)
        lacking = max(problem.wanted - len(self._rest.freed), 0)
        now = max(problem.wanted - len(self._answer.freed), 0)
        counted = [*self._frees.values(), self._variable(now, lacking, self._penalty)]
        program.require(((each, 1) for each in counted), least=lacking, most=lacking)

    def _add_limits(self) -> None:
        terms: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for each in self._movables:
            for name, count in each.uses.items():
                terms[name] += [(variable, count) for variable in self._leaves(each)]
        used = self._rest.used()
        for name, row in terms.items():
            self.program.require(row, most=self._problem.limits[name] - used[name])

    def _read(self, solution: Solution) -> Assignment:
        before, targets = self._answer.targets, dict(self._rest.targets)
        targets |= {each: before[each] for each, v in self._keeps.items() if solution.count(v)}
        for movables, counts in self._arrivals:
            left = Counter({node: solution.count(variable) for node, variable in counts.items()})
            moving = [each for each in movables if solution.count(self._moves[each])]
            # One that comes to its own node need not move, so those choose first.
            for each in sorted(moving, key=lambda e: len(e.sources) != 1 or left[e.sources[0]] < 1):
                if len(each.sources) == 1 and left[each.sources[0]] > 0:
                    left[each.sources[0]] -= 1
                    continue
                liked = (before.get(each, -1), *left)
                targets[each] = next(node for node in liked if left[node] > 0)
                left[targets[each]] -= 1
        freed = {node for node, variable in self._frees.items() if solution.count(variable)}
        return Assignment(targets, self._rest.freed | freed)
