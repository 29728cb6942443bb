"""A first answer: the largest pods first, each to the node where it wastes least."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from apportion._capacity.arrays import Floats, Mask
from apportion._upkeep.defrag.problem import Assignment, Movable, Problem
from apportion._upkeep.defrag.replay import FleetNodes

_NODES_COMPARED = 8  # when room must be made
_MOST_FAILURES = 12  # of further nodes, tried one at a time


def all_at_once(
    nodes: FleetNodes, problem: Problem, chosen: Sequence[int]
) -> tuple[Assignment, list[Movable]]:
    """Empty some nodes and place the waiting pods. Also return the pods that get no node."""
    with nodes.engine.transaction():
        search = _Search(nodes, problem)
        unplaced = search.free(chosen) + search.place_all(problem.waiting)
    return search.answer, unplaced


def one_by_one(
    nodes: FleetNodes, problem: Problem, chosen: Sequence[int], others: Sequence[int]
) -> Assignment:
    """Empty some nodes, and then others in turn until there are enough."""
    with nodes.engine.transaction():
        search, failures = _Search(nodes, problem), 0
        search.free(chosen)
        for node in others:
            if len(search.answer.freed) == problem.wanted or failures == _MOST_FAILURES:
                break
            if node not in search.answer.freed and node not in search.answer.targets.values():
                failures += not search.free_one(node)
    return search.answer


class _Search:
    def __init__(self, nodes: FleetNodes, problem: Problem) -> None:
        self._nodes, self._problem, self.answer = nodes, problem, Assignment()
        self._room = problem.free.copy()
        self._open = np.ones(len(self._room), np.bool_)
        self._used: Counter[str] = Counter()

    def free(self, chosen: Sequence[int]) -> list[Movable]:
        """Empty some nodes, and return the pods that get no other."""
        residents = self._problem.residents
        self._open[list(chosen)] = False
        unplaced = self.place_all(dict.fromkeys(each for n in chosen for each in residents[n]))
        failed = {node for each in unplaced for node in each.sources}.intersection(chosen)
        self.answer.freed.update(set(chosen) - failed)
        self._open[list(failed)] = True
        return unplaced

    def free_one(self, node: int) -> bool:
        """Empty a node, or else change nothing."""
        with self._nodes.engine.transaction() as attempt:
            before = self._saved()
            if self.free([node]):
                self._restore(*before)
                return False
            attempt.commit()
        return True

    def place_all(self, movables: Iterable[Movable]) -> list[Movable]:
        """Return those that get no node."""
        typical, targets = self._problem.typical, self.answer.targets
        ordered = sorted(movables, key=lambda each: -(each.size / typical).max())
        unplaced, hopeless = [], set()
        for each in ordered:
            kind = each.accepted, each.size.tobytes()
            if each in targets or self._place(each):
                continue
            if kind in hopeless or not self._make_room(each):
                unplaced.append(each)
                hopeless.add(kind)
        return unplaced

    def _place(self, movable: Movable, only: int | None = None) -> bool:
        """Move it to the best node that has room, or to the one that is given."""
        limits = self._problem.limits
        if any(self._used[name] + n > limits[name] for name, n in movable.uses.items()):
            return False
        for target in self._best_nodes(movable) if only is None else [only]:
            if self._nodes.move(movable, target):
                self.answer.targets[movable] = target
                self._used.update(movable.uses)
                self._room[target] -= movable.size
                for node, held in movable.held_by_node():
                    self._room[node] += held
                return True
        return False

    def _best_nodes(self, movable: Movable) -> Iterator[int]:
        """First those that lose the least room for typical pods, and of those the fullest."""
        problem, room = self._problem, self._room
        if len(movable.sources) > 1:  # it may come back to one of its own nodes
            room = room.copy()
            np.add.at(room, list(movable.sources), movable.held)
        found = np.flatnonzero(self._allowed(movable) & (room >= movable.size).all(axis=1))
        before = (room[found] / problem.typical).min(axis=1)
        after = ((room[found] - movable.size) / problem.typical).min(axis=1)
        ranked = found[np.lexsort((after, np.round(before - after, 2)))]
        yield from ranked[:1].tolist()
        with self._nodes.engine.transaction():
            self._nodes.evict(movable)
            fitting = self._nodes.fitting(movable.cluster, movable.replacements[0])
        yield from ranked[fitting[ranked]].tolist()

    def _allowed(self, movable: Movable) -> Mask:
        allowed = self._open & self._problem.masks[movable.accepted]
        if len(movable.sources) == 1:
            allowed[movable.sources[0]] = False
        return allowed

    def _make_room(self, movable: Movable) -> bool:
        """Move it to the node whose own pods can make room at the least cost."""
        problem = self._problem
        lacking = np.maximum(movable.size - self._room, 0)
        may_do = self._allowed(movable) & (lacking <= problem.movable_amounts).all(axis=1)
        found = np.flatnonzero(may_do & lacking.any(axis=1))
        part = (lacking[found] / np.maximum(problem.movable_amounts[found], 1)).max(axis=1)
        likeliest = found[np.argsort(part * problem.cost_to_free[found], kind="stable")]
        choices: list[tuple[int, list[Movable]]] = []
        for node in likeliest[: _NODES_COMPARED**2].tolist():
            if len(choices) < _NODES_COMPARED and (leaving := self._leaving(node, lacking[node])):
                choices.append((node, leaving))
        choices.sort(key=lambda choice: sum(each.cost for each in choice[1]))
        return any(self._exchange(movable, node, leaving) for node, leaving in choices)

    def _leaving(self, node: int, lacking: Floats) -> list[Movable]:
        """Cheap pods of a node that have room elsewhere, and together free these amounts."""
        gains = {
            each: sum(held for source, held in each.held_by_node() if source == node)
            for each in self._problem.residents[node]
            if each not in self.answer.targets
            and (self._allowed(each) & (self._room >= each.size).all(axis=1)).any()
        }
        leaving, whole = [], np.maximum(lacking, 1)
        while lacking.any():
            worth = {e: (np.minimum(g, lacking) / whole).sum() / e.cost for e, g in gains.items()}
            if not any(worth.values()):
                return []
            leaving.append(best := max(worth, key=lambda e: (worth[e], -(e.size / whole).sum())))
            lacking = np.maximum(lacking - gains.pop(best), 0)
        return leaving

    def _exchange(self, movable: Movable, node: int, leaving: list[Movable]) -> bool:
        with self._nodes.engine.transaction() as attempt:
            before = self._saved()
            self._open[node] = False
            if all(map(self._place, leaving)) and self._place(movable, node):
                self._open[node] = True
                attempt.commit()
                return True
            self._restore(*before)
        return False

    def _saved(self) -> tuple[int, Floats, Mask, Counter[str]]:
        return len(self.answer.targets), self._room.copy(), self._open.copy(), self._used.copy()

    def _restore(self, moves: int, room: Floats, is_open: Mask, used: Counter[str]) -> None:
        while len(self.answer.targets) > moves:
            self.answer.targets.popitem()
        self._room, self._open, self._used = room, is_open, used
