"""Packing the pod sets of a gang together."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from apportion._model.packing import Gang, NodeReservation, Packing, PendingPods
from apportion._model.reasons import Reason
from apportion._model.work import Strategy
from apportion._pack.cache import Holding, Ledger
from apportion._pack.fill_each import seat_divided, seat_per_node
from apportion._pack.pod_set import EVEN, Usher, default_strategy
from apportion._pack.reasons import NoNodes
from apportion._pack.strategies.scorer import Scores

_ORDERS_TRIED = 4


def pack_gang(ledger: Ledger, scores: Scores, owner: str, gang: Gang) -> Packing:
    """Pod sets are seated in turn. One that finds no room is tried first in the next attempt."""
    demands = hardest_first(ledger, gang)
    if not demands:
        return Packing()
    strategy = gang.strategy or default_strategy(demands[0])
    wanted, held = sum(demand.count for demand in demands), len(ledger.seats(owner))
    if not len(ledger.table):
        return Packing((), wanted, NoNodes(), strategy)
    first_reason = None
    for _ in range(min(len(demands), _ORDERS_TRIED)):
        with ledger.journal.transaction() as attempt:
            misses = _seat_in_turn(ledger, scores, owner, gang, demands)
            if not misses or (gang.partial and len(ledger.seats(owner)) > held):
                attempt.commit()
                seats = _merged(ledger.seats(owner)[held:])
                unplaced = wanted - sum(seat.count for seat in seats)
                return Packing(seats, unplaced, misses[0][1] if misses else None, strategy)
        at, reason = misses[0]
        first_reason = first_reason or reason
        if at == 0 and not (demands[0].template.affinity or demands[0].template.spread):
            break  # only a pod set that needs neighbours can gain by going later
        demands.insert(0 if at else len(demands), demands.pop(at))
    return Packing((), wanted, first_reason, strategy)


def deploy(
    ledger: Ledger,
    scores: Scores,
    owner: str,
    demand: PendingPods,
    strategy: Strategy | None,
    limit: int,
) -> Packing:
    if strategy not in EVEN or not len(ledger.table):
        return pack_gang(ledger, scores, owner, Gang((demand,), strategy, limit))
    usher, held = Usher(ledger, scores, owner, demand, strategy, limit), len(ledger.seats(owner))
    with ledger.journal.transaction() as attempt:
        if reason := seat_per_node(usher, limit):
            return Packing((), usher.demand.count, reason, strategy)
        attempt.commit()
    return Packing(_merged(ledger.seats(owner)[held:]), 0, None, strategy)


def hardest_first(ledger: Ledger, gang: Gang) -> list[PendingPods]:
    """By fewest places, but those held to a topology first, and those with affinity last."""
    demands = [demand for demand in gang.pod_sets if demand.count > 0]
    if len(demands) > 1:
        room = ledger.table.fit_count
        demands.sort(
            key=lambda d: (not d.domains, bool(d.template.affinity), room(d.template.requirements))
        )
    return demands


def seat_demand(usher: Usher, gang: Gang) -> Reason | None:
    # A topology assignment has divided the pods already.
    if gang.strategy in EVEN and not usher.demand.domains:
        with usher.journal.transaction() as attempt:
            if (reason := seat_divided(usher, gang.limit)) is None:
                attempt.commit()
        return reason
    return usher.seat(partial=gang.partial)


def _seat_in_turn(
    ledger: Ledger, scores: Scores, owner: str, gang: Gang, demands: Sequence[PendingPods]
) -> list[tuple[int, Reason]]:
    misses = []
    for at, demand in enumerate(demands):
        usher = Usher(ledger, scores, owner, demand, gang.strategy, gang.limit)
        if reason := seat_demand(usher, gang):
            misses.append((at, reason))
            if not gang.partial:
                break
    return misses


def _merged(holdings: Iterable[Holding]) -> tuple[NodeReservation, ...]:
    """One seat for a pod set's plain pods on a node, and one for each pod with a share or cores."""
    seats: dict[tuple[str, str, int], NodeReservation] = {}
    for nth, holding in enumerate(holdings):
        seat = holding.seat
        key = seat.pod_set, seat.node, nth if seat.device is not None or seat.cores else -1
        seats[key] = replace(seat, count=seat.count + seats[key].count) if key in seats else seat
    return tuple([seats[key] for key in sorted(seats)])
