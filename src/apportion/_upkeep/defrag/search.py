"""The search for the fewest moves: a bound, a first answer, and then better ones."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Floats, Mask
from apportion._upkeep.defrag.bound import Relaxation, rounded_up
from apportion._upkeep.defrag.exact import Subproblem
from apportion._upkeep.defrag.greedy import all_at_once, one_by_one
from apportion._upkeep.defrag.problem import Assignment, Movable, Problem
from apportion._upkeep.defrag.replay import FleetNodes, Move, replay
from apportion._upkeep.defrag.swaps import by_swapping

_FEW_VARIABLES = 600  # up to here, one program covers all the nodes
_NEIGHBOURS, _ROUNDS = 16, 8
_NEAR_ENOUGH = 1.01  # times the bound
_TRIES = 8
_ROUNDING = 1e-6


class Found(Struct):
    answer: Assignment
    moves: list[Move]
    bound: int | None  # on the cost of any answer without a shortfall; None if there is none


def fewest_moves(nodes: FleetNodes, problem: Problem, relaxation: Relaxation) -> Found:
    bound = relaxation.bound(problem.wanted)
    tried: list[Found] = []
    for answer in _first_answers(
        nodes, problem, relaxation.preference(problem.wanted), bound is not None
    ):
        tried.append(_checked(nodes, problem, answer, bound))
        if not tried[-1].answer.shortfall(problem):
            break
    found = min(tried, key=lambda each: each.answer.rank(problem))
    if found.answer.rank(problem) == (0, found.bound):
        return found
    everywhere = range(len(problem.free))
    is_small = len(problem.movables) + len(everywhere) <= _FEW_VARIABLES
    if (
        is_small
        and len(Subproblem(problem, found.answer, everywhere, {}).program) <= _FEW_VARIABLES
    ):
        _improve(nodes, problem, found, everywhere)
        return found
    for number in range(0 if bound is None else _ROUNDS):
        if found.answer.rank(problem) <= (0, (found.bound or 0) * _NEAR_ENOUGH):
            break
        _improve(nodes, problem, found, _neighbourhood(problem, found.answer, number))
    return found


def _first_answers(
    nodes: FleetNodes, problem: Problem, preference: Floats, is_possible: bool
) -> Iterator[Assignment]:
    ranked = np.lexsort((problem.cost_to_free, -preference.round(3)))
    order = ranked[problem.candidates[ranked]].tolist()
    chosen = order[: problem.wanted]
    answer, unplaced = all_at_once(nodes, problem, chosen)
    if (
        unplaced
        and is_possible
        and (swapped := by_swapping(problem, answer.targets, unplaced, chosen))
    ):
        yield swapped
    if unplaced and chosen:  # the moves from a node that stays in use only take the room of others
        answer = one_by_one(
            nodes, problem, [node for node in chosen if node in answer.freed], order
        )
    yield answer


def _checked(nodes: FleetNodes, problem: Problem, answer: Assignment, bound: int | None) -> Found:
    """The answer without the moves that have no turn, as where pods must be near each other."""
    while (played := replay(nodes, problem, answer)).stuck:
        for each in played.stuck:
            del answer.targets[each]
            answer.freed -= {*each.sources}
    return Found(answer, played.moves, bound)


def _improve(nodes: FleetNodes, problem: Problem, found: Found, among: Sequence[int]) -> None:
    """The program knows only amounts, labels and taints. It learns the rest from the engine."""
    refused: dict[Movable, Mask] = {}
    for _ in range(_TRIES):
        if (solved := Subproblem(problem, found.answer, among, refused).solve()) is None:
            return
        answer, least = solved
        if len(among) == len(problem.free) and not refused and found.bound is not None:
            is_impossible = least > sum(each.cost for each in problem.movables) + _ROUNDING
            found.bound = None if is_impossible else max(found.bound, rounded_up(least))
        if answer.rank(problem) >= found.answer.rank(problem):
            return
        if not (played := replay(nodes, problem, answer)).stuck:
            found.answer, found.moves = answer, played.moves
            return
        each, refusing = next(iter(played.stuck.items()))
        refused[each] = refusing | refused.get(each, False)


def _neighbourhood(problem: Problem, answer: Assignment, number: int) -> list[int]:
    """Nodes among which a better answer is likely. Each number gives others."""
    targets, costs = answer.targets, problem.cost_to_free
    spare = (answer.room(problem) / problem.typical)[:, 1:].clip(0, 1).sum(axis=1)
    kept = [node for node in np.argsort(-spare, kind="stable").tolist() if node not in answer.freed]
    making_room = sorted({node for each in targets for node in each.sources} - answer.freed)
    dearest = sorted(answer.freed, key=lambda node: (-costs[node], node))
    cheapest = sorted(_kept_candidates(problem, answer), key=lambda node: (costs[node], node))
    undone = [*_turn(making_room, 1, number), *_turn(dearest, 1, number)]
    their_targets = (targets[e] for n in undone for e in problem.residents[n] if e in targets)
    chosen = chain(
        undone,
        _turn(cheapest[:12], 3, number),
        kept[:3],
        _turn(kept[3:], 3, number),
        their_targets,
    )
    return sorted(islice(dict.fromkeys(chosen), _NEIGHBOURS))


def _kept_candidates(problem: Problem, answer: Assignment) -> Iterable[int]:
    """The nodes that could be freed next, or whose pods could make room for the waiting ones."""
    if not problem.waiting:
        return set(np.flatnonzero(problem.candidates).tolist()) - answer.freed
    largest = max(problem.waiting, key=lambda each: (each.size / problem.typical).max())
    may_do = (problem.free + problem.movable_amounts >= largest.size).all(axis=1)
    return list(np.flatnonzero(may_do & problem.masks[largest.accepted]).tolist())


def _turn(nodes: Sequence[int], count: int, number: int) -> Iterator[int]:
    """The next so many, going round."""
    return islice(cycle(nodes), count * number, count * (number + 1))
