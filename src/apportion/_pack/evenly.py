"""`fill` and `each` for a pod set: the same number of pods on an exact number of nodes."""

import numpy as np

from apportion._capacity.arrays import MOST_PODS, Ints
from apportion._model.reasons import Reason
from apportion._pack import levels
from apportion._pack.reasons import RunningElsewhere, TooFewNodes, UnevenDivision
from apportion._pack.usher import Usher


def seat_evenly(usher: Usher, limit: int) -> Reason | None:
    """`each` divides the missing pods over the nodes, and `fill` all the pods."""
    pod_set, missing = usher.demand.pod_set, usher.demand.count
    if not usher.room():
        return usher.seat(partial=False)
    capacity, running = usher.capacity(), usher.running
    present = int(running.sum())
    nodes = limit or int(np.count_nonzero(capacity))
    # Pods that were lost seldom divide evenly, so `each` replaces them as `fill` would.
    tops_up = usher.strategy == "fill" or (present > 0 and missing % nodes > 0)
    if tops_up:
        nodes = limit or int(np.count_nonzero(capacity + running))
    replicas = missing + present if tops_up else missing
    per_node, rest = divmod(replicas, nodes)
    if rest:
        return UnevenDivision(usher.strategy, pod_set, replicas, nodes)
    level = min(per_node, 4 * MOST_PODS)
    if tops_up:
        order, shares = levels.fill_order(capacity, running, level), np.maximum(level - running, 0)
    else:
        order, shares = levels.each_order(capacity, level), np.full_like(capacity, level)
    able, fit = len(order), usher.room()
    if able >= nodes:
        if astray := int(shares[order[:nodes]].sum()) - missing:
            return RunningElsewhere(pod_set, per_node, nodes, astray)
        if too_many := usher.too_many():
            return too_many
        if usher.is_stepwise:
            able = _seat_stepwise(usher, order, shares, nodes, present if tops_up else 0)
            fit = usher.seated
        else:
            for index in np.sort(order[:nodes]).tolist():
                if shares[index]:
                    usher.take(index, shares.item(index))
        if usher.seated == missing:
            return None
    census = usher.census(capacity * 0 if usher.seated else np.minimum(capacity, shares - 1))
    return TooFewNodes(
        usher.strategy, pod_set, per_node, nodes, able, fit, len(capacity), census.causes()
    )


def _seat_stepwise(usher: Usher, order: Ints, shares: Ints, nodes: int, present: int) -> int:
    """Choose the nodes as the rules allow, pod by pod. How many got their whole share."""
    assert usher.rules is not None
    lacking = shares[order]
    chosen = usher.running[order] > 0 if present else np.zeros(len(order), np.bool_)
    while usher.seated < usher.demand.count:
        ready = (usher.rules.allowed() & (usher.capacity() > 0))[order] & (lacking > 0)
        fresh = ready & ~chosen
        ready = fresh if chosen.sum() < nodes and fresh.any() else ready & chosen
        if not ready.any():
            break
        at = int(ready.argmax())
        usher.take(order.item(at), 1)
        chosen[at] = True
        lacking[at] -= 1
    return int(np.count_nonzero(chosen & (lacking == 0)))
