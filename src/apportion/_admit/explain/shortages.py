"""What a workload lacks in quota, flavors or topology, as a reason."""

from apportion._admit import reasons
from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Usage
from apportion._admit.cache.workload import Entry
from apportion._admit.flavors.nomination import CANNOT_FIT, Bid
from apportion._admit.requests import Need
from apportion._model.quantities import format_amount
from apportion._model.reasons import Reason


def taken_before(bid: Bid, need: Need) -> Usage:
    """What the pod sets before this need's use."""
    if not need.pod_set:
        return {}
    earlier = sum(each.pod_set < need.pod_set for each in bid.order.needs)
    return bid.order.grant(bid.counts, bid.choice[:earlier]).usage


def trouble(bid: Bid) -> Reason | None:
    """What a bid that failed lacks."""
    pod_sets, queue, need = bid.order.pod_sets, bid.queue.name, bid.stuck
    if misfit := bid.misfit:
        pod_set, pods = pod_sets[misfit.pod_set], bid.counts[misfit.pod_set]
        if len(misfit.flavors) != 1:
            return reasons.NoSingleTopology(pod_set.name, misfit.flavors)
        request, empty = pod_set.topology, bid.verdict == CANNOT_FIT
        level = request.level if request and request.mode == "required" else ""
        return reasons.NoTopologyFit(
            pod_set.name, misfit.flavors[0], level, pods, misfit.most, empty
        )
    if need is None:
        return None
    name = pod_sets[need.pod_set].name
    if not need.flavors:
        return reasons.ResourceNotCovered(queue, name, need.resources)
    if not need.options:
        obstacles = tuple((option.flavor.name, option.obstacle) for option in need.flavors)
        return reasons.NoMatchingFlavor(queue, name, obstacles)
    return _nearest_miss(bid.queue, name, need, bid.counts[need.pod_set], taken_before(bid, need))


def plain_shortage(entry: Entry, queue: Queue) -> Reason | None:
    """What `trouble` would say, without a bid, for the common work that has only one need."""
    order = entry.ask.order(queue.menu)
    if queue.preempts or order.placed or len(order.needs) != 1:
        return None
    need = order.needs[0]
    name, count = order.pod_sets[need.pod_set].name, entry.ask.least[need.pod_set]
    return _nearest_miss(queue, name, need, count, {})


def _nearest_miss(
    queue: Queue, pod_set: str, need: Need, count: int, taken: Usage
) -> Reason | None:
    """The scarcest resource of the flavor that comes nearest. None if a flavor lacks nothing."""
    accounts = queue.member.accounts
    nearest = None
    for option in need.options:
        scarcest = None
        for slot, each in option.charges:
            account, amount = accounts[slot], each * count + taken.get(slot, 0)
            never = amount > account.most
            available = account.most if never else account.available()
            if amount > available and amount:
                available = available if available > 0 else 0
                missing = never + (amount - available) / amount / 2
                if scarcest is None or missing > scarcest[0]:
                    scarcest = missing, never, slot, amount, available
        if scarcest is None:
            return None
        if nearest is None or scarcest[0] < nearest[0]:
            nearest = scarcest
    if nearest is None:
        return None
    _, never, (flavor, resource), amount, available = nearest
    others = len(need.options) - 1
    kind = reasons.ExceedsQuota if never else reasons.ShortOfQuota
    amounts = format_amount(resource, amount), format_amount(resource, available)
    return kind(
        queue.name, pod_set, flavor, resource, *amounts, others, (flavor, resource) in taken
    )
