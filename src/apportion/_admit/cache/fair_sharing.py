"""Fair sharing's measure of how much a ClusterQueue or Cohort has borrowed."""

from math import ceil

from apportion._admit.cache.quota import ResourceNode
from apportion._admit.requests import Usage

# Whether it borrows with a weight of zero, which is above all else; then the weighted share. That
# is a ratio, not an amount: a float computed in Kueue's order, so that near ties fall the same way.
Share = tuple[bool, float]
ZERO_SHARE: Share = (False, 0.0)
_MAX_INT64 = 2**63 - 1


def dominant_resource_share(node: ResourceNode, extra: Usage | None = None) -> Share | None:
    """The share with `extra` used too, or None if the node borrows nothing."""
    if node.parent is None:
        return None
    borrowed: dict[str, int] = {}
    for fr, quota in node.declared:
        over = quota.used - quota.subtree_quota + (extra.get(fr, 0) if extra else 0)
        if over > 0:
            borrowed[fr[1]] = borrowed.get(fr[1], 0) + over
    if not borrowed:
        return None
    lendable = node.parent.lendable
    ratio = 0.0
    for resource, amount in borrowed.items():
        if lendable.get(resource):
            ratio = max(ratio, float(amount) * 1000 / float(lendable[resource]))
    return (False, ratio / node.weight) if node.weight else (ratio > 0, ratio)


def weighted_share(node: ResourceNode) -> int:
    """The share as a status reports it."""
    is_infinite, share = dominant_resource_share(node) or ZERO_SHARE
    return _MAX_INT64 if is_infinite or share > _MAX_INT64 else ceil(share)
