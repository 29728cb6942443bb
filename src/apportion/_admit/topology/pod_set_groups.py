"""Assigning domains to a pod set group: a leader, and the workers that it must be near."""

import numpy as np

from apportion._admit.topology.domains import Assigned, DomainCapacities, TopologyTree, fill
from apportion._capacity.arrays import Ints
from apportion._model.workloads import TopologyRequest

NO_LEADER = -1  # in place of the workers that fit beside the leader, where that does not fit
_UNBOUNDED = 1 << 62


class GroupCapacities:
    """How many workers fit in each domain, without the leader and beside it."""

    def __init__(self, tree: TopologyTree, workers: DomainCapacities, beside: Ints) -> None:
        self._tree = tree
        self._pods = workers.pods
        self._beside = [beside]  # by level
        for level in reversed(range(len(tree.levels) - 1)):
            loss = np.minimum.reduceat(
                self._loss(level + 1, self._beside[0]), tree.first_children[level]
            )
            self._beside.insert(0, np.maximum(self._pods[level] - loss, NO_LEADER))

    def max_workers(self, request: TopologyRequest) -> int:
        """The most workers that could be assigned with the leader, or else NO_LEADER."""
        if request.mode == "required":
            beside = self._beside[self._tree.levels.index(request.level)]
            return int(beside.max(initial=NO_LEADER))
        least_loss = int(self._loss(0, self._beside[0]).min(initial=_UNBOUNDED))
        return max(int(self._pods[0].sum()) - least_loss, NO_LEADER)

    def assign(self, request: TopologyRequest, count: int) -> tuple[int, Assigned]:
        """The leader's leaf, and the workers for each leaf. There are at most `max_workers`."""
        level = self._tree.levels.index(request.level)
        while level and self._beside[level].max() < count:
            level -= 1
        by_room = np.argsort(-self._beside[level], kind="stable")
        leader, workers = self._split(level, by_room, count)
        for lower in range(level + 1, len(self._tree.levels)):
            pool = self._tree.children(lower - 1, list({leader, *workers}))
            by_room = pool[np.argsort(-self._pods[lower][pool], kind="stable")]
            leader, workers = self._split(lower, by_room, count)
        return leader, workers

    def _loss(self, level: int, beside: Ints) -> Ints:
        """How many fewer workers fit in each domain once the leader is there."""
        return np.where(beside == NO_LEADER, _UNBOUNDED, self._pods[level] - beside)

    def _split(self, level: int, domains: Ints, count: int) -> tuple[int, Assigned]:
        """The leader goes to the first domain where it leaves enough for all the workers."""
        pods, beside = self._pods[level][domains], self._beside[level][domains]
        first = ((beside != NO_LEADER) & (pods - beside <= pods.sum() - count)).argmax()
        if beside[first] >= count:
            enough = np.flatnonzero(beside >= count)
            leader = domains.item(enough[beside[enough].argmin()])
            return leader, {leader: count}
        leader, near = domains.item(first), beside.item(first)
        others = np.sort(np.delete(domains, first))
        others = others[np.argsort(-self._pods[level][others], kind="stable")]
        workers = fill(others, self._pods[level][others], count - near, is_tight=True)
        return leader, workers | {leader: near} if near else workers
