"""Fair sharing's measure of how much a queue or cohort has borrowed."""

from math import ceil

from apportion._admit.cache.quota import Member, Usage

# A borrower of weight zero is above all others; then the weighted share. A share is a ratio,
# not an amount, and is a float worked out in Kueue's order so that near ties fall as they do there.
Share = tuple[bool, float]
NOTHING: Share = (False, 0.0)
_UNBOUNDED = 2**63 - 1


def share_of(member: Member, extra: Usage | None = None) -> Share | None:
    """The dominant share with `extra` used too, or None if the member borrows nothing."""
    if member.parent is None:
        return None
    borrowed: dict[str, int] = {}
    for slot, account in member.declared:
        over = account.used - account.quota + (extra.get(slot, 0) if extra else 0)
        if over > 0:
            borrowed[slot[1]] = borrowed.get(slot[1], 0) + over
    if not borrowed:
        return None
    lendable = member.parent.lendable
    ratio = 0.0
    for resource, amount in borrowed.items():
        if lendable.get(resource):
            ratio = max(ratio, float(amount) * 1000 / float(lendable[resource]))
    return (False, ratio / member.weight) if member.weight else (ratio > 0, ratio)


def weighted_share(member: Member) -> int:
    """The share as a status reports it."""
    unbounded, share = share_of(member) or NOTHING
    return _UNBOUNDED if unbounded or share > _UNBOUNDED else ceil(share)
