"""`fill` and `each` for a pod set: the same number of pods on an exact number of nodes."""

import numpy as np
from msgspec.structs import replace

from apportion._capacity.arrays import MOST_PODS
from apportion._model.reasons import Reason
from apportion._pack.pod_set import PodSetPacker
from apportion._pack.reasons import AlreadyAtLevel, RunningElsewhere, TooFewNodes, UnevenDivision
from apportion._pack.strategies import eru


def reserve_divided(packer: PodSetPacker, limit: int) -> Reason | None:
    """Reserve evenly: `each` divides the missing pods over the nodes, and `fill` all the pods."""
    if not packer.fit_count():
        return packer.reserve(partial=False)
    pod_set, missing, present = packer.pods.pod_set, packer.pods.count, int(packer.running.sum())
    # Pods that were lost seldom divide evenly, so `each` replaces them as `fill` would.
    is_uneven = missing % _node_count(packer, limit, tops_up=False) > 0
    tops_up = packer.strategy == "fill" or (present > 0 and is_uneven)
    nodes, replicas = _node_count(packer, limit, tops_up=tops_up), missing + present * tops_up
    if replicas % nodes:
        return UnevenDivision(packer.strategy, pod_set, replicas, nodes)
    plan = _EvenPlan(packer, replicas // nodes, nodes, tops_up=tops_up)
    if plan.is_possible and plan.pods > missing:
        return RunningElsewhere(pod_set, replicas // nodes, nodes, plan.pods - missing)
    return plan.reserve()


def reserve_per_node(packer: PodSetPacker, limit: int) -> Reason | None:
    """Reserve with the pods' count read as Eru does, per node. `packer.pods` gets the total."""
    per_node, tops_up = packer.pods.count, packer.strategy == "fill"
    if not (nodes := _node_count(packer, limit, tops_up=tops_up)):
        return packer.reserve(partial=False)
    plan = _EvenPlan(packer, per_node, nodes, tops_up=tops_up)
    packer.pods = replace(packer.pods, count=plan.pods)
    return plan.reserve() if plan.pods else AlreadyAtLevel(per_node, nodes)


def _node_count(packer: PodSetPacker, limit: int, *, tops_up: bool) -> int:
    return limit or int(np.count_nonzero(packer.capacity() + packer.running * tops_up))


class _EvenPlan:
    """Adds `per_node` pods to each of some nodes, or tops them up to that many."""

    def __init__(self, packer: PodSetPacker, per_node: int, nodes: int, *, tops_up: bool) -> None:
        self._packer, self._per_node, self._nodes = packer, per_node, nodes
        capacity, level = packer.capacity(), min(per_node, 4 * MOST_PODS)
        self._counted = packer.running * tops_up
        self._order = eru.fill_order(capacity, self._counted, level)
        self._shares = np.maximum(level - self._counted, 0)
        self.is_possible = len(self._order) >= nodes
        likeliest = self._order if self.is_possible else np.argsort(-self._counted, kind="stable")
        present = int(np.minimum(self._counted[likeliest[:nodes]], level).sum())
        self.pods = per_node * nodes - present

    def reserve(self) -> Reason | None:
        packer = self._packer
        if not self.is_possible:
            return self._too_few(len(self._order), packer.fit_count())
        if too_many := packer.too_many():
            return too_many
        if packer.is_one_by_one:
            complete = self._reserve_one_by_one()
            return None if complete == self._nodes else self._too_few(complete, packer.reserved)
        for index in self._order[: self._nodes].tolist():
            if share := self._shares.item(index):
                packer.reserve_on(index, share)
        return None

    def _reserve_one_by_one(self) -> int:
        """Choose the nodes as the filters allow, and return how many got their whole share."""
        packer, order = self._packer, self._order
        lacking, chosen = self._shares[order], self._counted[order] > 0
        chosen[self._nodes :] = False
        while packer.reserved < self.pods:
            ready = (packer.allowed() & (packer.capacity() > 0))[order] & (lacking > 0)
            fresh = ready & ~chosen
            ready = fresh if chosen.sum() < self._nodes and fresh.any() else ready & chosen
            if not ready.any():
                break
            at = int(ready.argmax())
            packer.reserve_on(order.item(at), 1)
            chosen[at] = True
            lacking[at] -= 1
        return int(np.count_nonzero(chosen & (lacking == 0)))

    def _too_few(self, able: int, fit: int) -> Reason:
        packer, capacity = self._packer, self._packer.capacity()
        added = 0 if self.is_possible else np.minimum(capacity, self._shares - 1)
        pod_set, causes = packer.pods.pod_set, packer.diagnose(added).summary()
        return TooFewNodes(
            packer.strategy, pod_set, self._per_node, self._nodes, able, fit, len(capacity), causes
        )
