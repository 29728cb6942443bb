"""The order in which fair sharing visits a tree's heads."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush

from apportion._admit.cache.fair_sharing import NOTHING, Share, share_of
from apportion._admit.cache.quota import Member, Usage
from apportion._admit.flavors.nomination import Bid

# Whether it would borrow what it asks for, the share, the turn, the bid, what it adds to the child.
_Contender = tuple[bool, Share, tuple[int, float, bool, str, str], Bid, Member, Usage]


def by_share(bids: list[Bid], before_match: Callable[[], None]) -> Iterator[Bid]:
    """Each cohort sends up its child with the lowest share, taken with that child's winner in.

    A visit changes usage only above the winner, so only those matches are played again.
    """
    if len(bids) == 1:
        yield bids[0]
        return
    before_match()
    heaps: dict[Member, list[_Contender]] = {}
    for bid in bids:
        _enter(heaps, bid, bid.queue.member, bid.grant.usage)
    cohorts = [_path(bids[0])[-1]]
    for cohort in cohorts:
        cohorts += cohort.cohorts
    for cohort in reversed(cohorts):
        _promote(heaps, cohort)
    while final := heaps[cohorts[0]]:
        winner = final[0][3]
        yield winner
        path = _path(winner)
        for cohort in path:
            heappop(heaps[cohort])
        for cohort in path[:-1]:
            before_match()
            _promote(heaps, cohort)


def _path(bid: Bid) -> list[Member]:
    cohort, path = bid.queue.member.parent, []
    while cohort is not None:
        path.append(cohort)
        cohort = cohort.parent
    return path


def _promote(heaps: dict[Member, list[_Contender]], cohort: Member) -> None:
    if cohort.parent and (heap := heaps.get(cohort)):
        _, _, _, bid, child, extra = heap[0]
        passed = {slot: child.accounts[slot].passed_up(n) for slot, n in extra.items()}
        _enter(heaps, bid, cohort, passed)


def _enter(heaps: dict[Member, list[_Contender]], bid: Bid, child: Member, extra: Usage) -> None:
    assert child.parent is not None
    accounts = child.accounts
    borrows = any(accounts[slot].used + n > accounts[slot].quota for slot, n in extra.items())
    urgency, since, uid, key = bid.entry.rank
    turn = (urgency, since, child is bid.queue.member, uid, key)  # a cohort wins a tie with a queue
    contender = (borrows, share_of(child, extra) or NOTHING, turn, bid, child, extra)
    heappush(heaps.setdefault(child.parent, []), contender)
