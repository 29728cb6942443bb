"""Webster's method: each seat goes to the highest weight / (2 x seats + 1)."""

from collections.abc import Mapping
from heapq import heapify, heapreplace

_EXACT_IN_DOUBLES = 2**52


def prefers_last_name(uid: str) -> bool:
    """Whether the UID's FNV-1a hash is odd, which is how Karmada varies its ties.

    The hash starts odd and is multiplied by an odd number, so only odd bytes flip it.
    """
    return bool(uid) and sum(uid.encode(errors="replace")) % 2 == 0


def apportion(seats: int, weights: Mapping[int, int], last_first: bool) -> dict[int, int]:
    """Seats by party, without zeros. Ties go to fewer seats, then to the first or last party.

    The cost depends on the number of parties, not of seats.
    """
    if len(weights) > seats > 0:
        least = sorted(weights.values())[-seats]
        if least < _EXACT_IN_DOUBLES:
            weights = {party: weight for party, weight in weights.items() if weight >= least}
    total = sum(weights.values())
    if not total or not seats:
        return {}
    if len(weights) == 1:
        return dict.fromkeys(weights, seats)
    # Rounding adds at most half a seat to each party, so shares of this many are sure to be won.
    sure = max(2 * seats - len(weights), 0)
    # Karmada compares doubles, in which large quotients can tie though they differ.
    margin = total * 2 * seats >= _EXACT_IN_DOUBLES
    sign = -1 if last_first else 1
    queue = []
    for party, weight in weights.items():
        won = (weight * sure + total) // (2 * total)
        if margin and won:
            won -= 1
        seats -= won
        queue.append((-float(weight) / (2 * won + 1), won, sign * party, weight))
    heapify(queue)
    for _ in range(seats):
        _, won, party, weight = queue[0]
        heapreplace(queue, (-float(weight) / (2 * won + 3), won + 1, party, weight))
    return {sign * party: won for _, won, party, _ in queue if won}
