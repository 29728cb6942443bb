"""Trying moves in the engine, which knows every constraint."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from apportion._capacity.arrays import Mask
from apportion._engine import Engine
from apportion._model.events import Put, Remove
from apportion._model.nodes import Node
from apportion._model.pods import Pod
from apportion._upkeep.defrag.problem import Assignment, Movable, Problem


class Move(Struct, frozen=True):
    movable: Movable
    target: int
    alternatives: Mask  # the other nodes where one of its pods would fit at its turn


class Replay(Struct, frozen=True):
    moves: list[Move]  # in an order in which each fits
    stuck: dict[Movable, Mask]  # those that have no turn, each with the nodes that refuse it


class FleetNodes:
    """The nodes of all clusters, numbered in the order of their names. Change them only in a
    transaction of the engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.nodes: list[tuple[str, Node]] = []
        self._rows: dict[str, slice] = {}
        for cluster in engine.clusters():
            if cluster.knows_nodes:
                first = len(self.nodes)
                self.nodes += [(cluster.name, each.node) for each in cluster.packer.nodes()]
                self._rows[cluster.name] = slice(first, len(self.nodes))
        self.numbers = {(cluster, node.name): n for n, (cluster, node) in enumerate(self.nodes)}

    def accepting(self, cluster: str, pod: Pod) -> Mask:
        """The nodes whose labels and taints suit a pod."""
        view = self.engine.cluster(cluster)
        assert view is not None
        return self._widened(cluster, view.packer.accepting_nodes(pod.template))

    def fitting(self, cluster: str, pod: Pod) -> Mask:
        """The nodes that would take a pod now."""
        view = self.engine.cluster(cluster)
        assert view is not None
        return self._widened(cluster, view.packer.fitting_nodes(pod.template))

    def evict(self, movable: Movable) -> None:
        for pod in movable.pods:
            self.engine.apply(Remove(replace(pod, owner=""), movable.cluster))

    def bind(self, movable: Movable, target: int) -> Mask | None:
        """Return the nodes where any of the pods would have fitted, or None if one does not fit."""
        fitted = np.zeros(len(self.nodes), np.bool_)
        name = self.nodes[target][1].name
        for pod in movable.replacements:
            fitted |= (fitting := self.fitting(movable.cluster, pod))
            if not fitting[target]:
                return None
            self.engine.apply(Put(replace(pod, node=name, owner=""), movable.cluster))
        return fitted

    def move(self, movable: Movable, target: int) -> Move | None:
        """Make a move if it fits, and otherwise change nothing."""
        with self.engine.transaction() as attempt:
            self.evict(movable)
            if (fitted := self.bind(movable, target)) is None:
                return None
            attempt.commit()
        fitted[target] = False
        return Move(movable, target, fitted)

    def _widened(self, cluster: str, own: Mask) -> Mask:
        mask = np.zeros(len(self.nodes), np.bool_)
        mask[self._rows[cluster]] = own
        return mask


def replay(nodes: FleetNodes, problem: Problem, answer: Assignment) -> Replay:
    """Order the moves, a target node at a time as far as they allow. The waiting pods come last."""
    targets, moves = answer.targets, list[Move]()
    left = sorted(
        (each for each in targets if each.pods), key=lambda e: (targets[e], e.pods[0].key)
    )
    with nodes.engine.transaction():
        stuck = _make_all(nodes, left, targets, moves) or _make_all(
            nodes, [each for each in problem.waiting if each in targets], targets, []
        )
        return Replay(moves, {each: _refusing(nodes, problem, each, answer) for each in stuck})


def _make_all(
    nodes: FleetNodes, left: Sequence[Movable], targets: dict[Movable, int], moves: list[Move]
) -> Sequence[Movable]:
    """Add to `moves`, and return what is left once no move fits."""
    while True:
        before = len(moves)
        tried = [(each, nodes.move(each, targets[each])) for each in left]
        moves += [move for _, move in tried if move]
        left = [each for each, move in tried if move is None]
        if len(moves) == before:
            return left


def _refusing(nodes: FleetNodes, problem: Problem, movable: Movable, answer: Assignment) -> Mask:
    """Its target, and the nodes that refuse it for another cause than the amounts free."""
    with nodes.engine.transaction():
        nodes.evict(movable)
        refusing = ~nodes.fitting(movable.cluster, movable.replacements[0])
    refusing &= (np.minimum(problem.free, answer.room(problem)) >= movable.size).all(axis=1)
    refusing[answer.targets[movable]] = True
    return refusing
