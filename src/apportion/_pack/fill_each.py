"""`fill` and `each` for a pod set: the same number of pods on an exact number of nodes."""

import numpy as np
from msgspec.structs import replace

from apportion._capacity.arrays import MOST_PODS
from apportion._model.reasons import Reason
from apportion._pack.pod_set import Usher
from apportion._pack.reasons import AlreadyAtLevel, RunningElsewhere, TooFewNodes, UnevenDivision
from apportion._pack.strategies import eru


def seat_divided(usher: Usher, limit: int) -> Reason | None:
    """`each` divides the missing pods over the nodes, and `fill` all the pods."""
    if not usher.room():
        return usher.seat(partial=False)
    pod_set, missing, present = usher.demand.pod_set, usher.demand.count, int(usher.running.sum())
    # Pods that were lost seldom divide evenly, so `each` replaces them as `fill` would.
    is_uneven = missing % _nodes(usher, limit, tops_up=False) > 0
    tops_up = usher.strategy == "fill" or (present > 0 and is_uneven)
    nodes, replicas = _nodes(usher, limit, tops_up=tops_up), missing + present * tops_up
    if replicas % nodes:
        return UnevenDivision(usher.strategy, pod_set, replicas, nodes)
    deal = _Deal(usher, replicas // nodes, nodes, tops_up=tops_up)
    if deal.is_possible and deal.pods > missing:
        return RunningElsewhere(pod_set, replicas // nodes, nodes, deal.pods - missing)
    return deal.seat()


def seat_per_node(usher: Usher, limit: int) -> Reason | None:
    """Read the demand's count as Eru does, for each node. It becomes the count for them all."""
    per_node, tops_up = usher.demand.count, usher.strategy == "fill"
    if not (nodes := _nodes(usher, limit, tops_up=tops_up)):
        return usher.seat(partial=False)
    deal = _Deal(usher, per_node, nodes, tops_up=tops_up)
    usher.demand = replace(usher.demand, count=deal.pods)
    return deal.seat() if deal.pods else AlreadyAtLevel(per_node, nodes)


def _nodes(usher: Usher, limit: int, *, tops_up: bool) -> int:
    return limit or int(np.count_nonzero(usher.capacity() + usher.running * tops_up))


class _Deal:
    """Adds `per_node` pods to each of some nodes, or tops them up to that many."""

    def __init__(self, usher: Usher, per_node: int, nodes: int, *, tops_up: bool) -> None:
        self._usher, self._per_node, self._nodes = usher, per_node, nodes
        capacity, level = usher.capacity(), min(per_node, 4 * MOST_PODS)
        self._counted = usher.running * tops_up
        self._order = eru.fill_order(capacity, self._counted, level)
        self._shares = np.maximum(level - self._counted, 0)
        self.is_possible = len(self._order) >= nodes
        likeliest = self._order if self.is_possible else np.argsort(-self._counted, kind="stable")
        present = int(np.minimum(self._counted[likeliest[:nodes]], level).sum())
        self.pods = per_node * nodes - present

    def seat(self) -> Reason | None:
        usher = self._usher
        if not self.is_possible:
            return self._too_few(len(self._order), usher.room())
        if too_many := usher.too_many():
            return too_many
        if usher.is_stepwise:
            served = self._seat_stepwise()
            return None if served == self._nodes else self._too_few(served, usher.seated)
        for index in self._order[: self._nodes].tolist():
            if share := self._shares.item(index):
                usher.take(index, share)
        return None

    def _seat_stepwise(self) -> int:
        """Choose the nodes as the rules allow, pod by pod. How many got their whole share."""
        usher, order = self._usher, self._order
        assert usher.rules is not None
        lacking, chosen = self._shares[order], self._counted[order] > 0
        chosen[self._nodes :] = False
        while usher.seated < self.pods:
            ready = (usher.rules.allowed() & (usher.capacity() > 0))[order] & (lacking > 0)
            fresh = ready & ~chosen
            ready = fresh if chosen.sum() < self._nodes and fresh.any() else ready & chosen
            if not ready.any():
                break
            at = int(ready.argmax())
            usher.take(order.item(at), 1)
            chosen[at] = True
            lacking[at] -= 1
        return int(np.count_nonzero(chosen & (lacking == 0)))

    def _too_few(self, able: int, fit: int) -> Reason:
        usher, capacity = self._usher, self._usher.capacity()
        taken = capacity * 0 if self.is_possible else np.minimum(capacity, self._shares - 1)
        return TooFewNodes(
            strategy=usher.strategy,
            pod_set=usher.demand.pod_set,
            per_node=self._per_node,
            wanted_nodes=self._nodes,
            able_nodes=able,
            fit=fit,
            nodes=len(capacity),
            causes=usher.census(taken).causes(),
        )
