"""What the search for moves reads: the nodes' room, and the Pods that may move.

Nodes are numbered across all clusters. Amounts are floats here, so the search only proposes, and
`replay` checks each move in the engine's exact integers.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Floats, Mask
from apportion._model.pods import WHOLE_GPU, Pod, PodRequirements
from apportion._model.quantities import GPU, PODS


def amounts_of(pod: PodRequirements) -> dict[str, int]:
    """With its own slot, and with GPUs in thousandths."""
    amounts = {**pod.requests, PODS: 1, GPU: pod.requests.get(GPU, 0) * WHOLE_GPU + pod.gpu_share}
    return {name: amount for name, amount in amounts.items() if amount}


class Movable(Struct, eq=False):
    """Pods that go to one node together: a single Pod, or all those that restart with it.

    A pod of a waiting job is one too, which leaves no node and costs nothing.
    """

    cluster: str
    pods: tuple[Pod, ...]
    replacements: tuple[Pod, ...]  # they have no node yet
    sources: tuple[int, ...]  # the node of each of `pods`
    held: Floats  # pods x resources
    needs: Floats  # replacements x resources
    size: Floats  # the sum of `needs`
    accepted: int  # its nodes by labels and taints, as an index into `Problem.masks`
    cost: int = 0
    uses: Mapping[str, int] = {}  # how much of each of `Problem.limits`

    def held_by_node(self) -> Iterator[tuple[int, Floats]]:
        return zip(self.sources, self.held, strict=True)


class Problem(Struct, eq=False, dict=True):
    free: Floats  # nodes x resources, the first of which is pod slots
    movables: list[Movable]
    masks: list[Mask]
    limits: Mapping[str, int]  # such as the retries that a Job has left
    candidates: Mask  # the nodes that count once free, and hold only what may move
    wanted: int = 0  # how many of them
    waiting: tuple[Movable, ...] = ()  # pods that must get a node

    @cached_property
    def residents(self) -> list[list[Movable]]:
        """What may move from each node."""
        found: list[list[Movable]] = [[] for _ in self.free]
        for each in self.movables:
            for node in dict.fromkeys(each.sources):
                found[node].append(each)
        return found

    @cached_property
    def cost_to_free(self) -> Floats:
        return np.array([sum(each.cost for each in on) for on in self.residents], np.float64)

    @cached_property
    def movable_amounts(self) -> Floats:
        """What each node would gain if all left that may."""
        amounts = np.zeros_like(self.free)
        for each in self.movables:
            for node, held in each.held_by_node():
                amounts[node] += held
        return amounts

    @cached_property
    def typical(self) -> Floats:
        """The mean size of what moves or waits, without zeros."""
        sizes = [each.size for each in (*self.movables, *self.waiting)]
        mean = np.mean(sizes, axis=0) if sizes else np.ones(self.free.shape[1])
        return np.where(mean > 0, mean, 1.0)


class Assignment(Struct):
    """An answer: where each moved or waiting pod ends up, and the nodes that are left free."""

    targets: dict[Movable, int] = {}
    freed: set[int] = set()

    def cost(self) -> int:
        return sum(each.cost for each in self.targets)

    def shortfall(self, problem: Problem) -> int:
        """The nodes that it fails to free, and the waiting pods that get none."""
        unplaced = sum(each not in self.targets for each in problem.waiting)
        return max(problem.wanted - len(self.freed), 0) + unplaced

    def rank(self, problem: Problem) -> tuple[int, int]:
        return self.shortfall(problem), self.cost()

    def room(self, problem: Problem) -> Floats:
        """What is free on each node after all the moves."""
        room = problem.free.copy()
        for each, target in self.targets.items():
            room[target] -= each.size
            for node, held in each.held_by_node():
                room[node] += held
        return room

    def used(self) -> Counter[str]:
        """How much the moves take of each limit."""
        used: Counter[str] = Counter()
        for each in self.targets:
            used.update(each.uses)
        return used
