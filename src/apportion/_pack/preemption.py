"""Choosing whom to preempt so that a gang gets a real fit.

The search is greedy, on copies of the rows. Each node offers the fewest victims, of the lowest
priority, that make room there for one more pod, and the cheapest offer is taken until all fit.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import MOST_PODS, Ints
from apportion._capacity.node_info import Row
from apportion._model.packing import Gang, PendingPods
from apportion._model.pods import PodRequirements, PodTemplate
from apportion._pack.cache import Holding, Ledger
from apportion._pack.domains import unfilled
from apportion._pack.filters.inter_pod import Rules
from apportion._pack.filters.pod_index import ports_clash
from apportion._pack.gangs import hardest_first
from apportion._pack.pod_set import EVEN, UNCAPPED


class _Victim(Struct, eq=False):
    owner: str
    priority: int
    position: int  # among the candidates
    holdings: dict[int, list[Holding]]  # by row
    barred: set[int] = set()  # the rows that it keeps the pod off, whatever their room


class _Offer(Struct):
    victims: list[_Victim]
    gain: int  # pods that then fit, on any of the victims' nodes
    highest: int


class _Offers:
    """Each node's offer, in a heap that is built again only when the costs change."""

    def __init__(self) -> None:
        self._by_row: dict[int, _Offer] = {}
        self._heap: list[tuple[tuple[float, ...], int]] = []
        self._terms = (0, 0)  # the priority already paid, and the most gain that counts
        self._most_gain = 1

    def put(self, index: int, offer: _Offer | None) -> None:
        self._by_row.pop(index, None)
        if offer:
            self._by_row[index] = offer
            self._most_gain = max(self._most_gain, offer.gain)
            if self._terms[1]:
                heappush(self._heap, (self._cost(offer), index))

    def cheapest(self, paid: int, lacking: int) -> _Offer | None:
        if (terms := (paid, min(lacking, self._most_gain))) != self._terms:
            self._terms = terms
            self._heap = sorted((self._cost(offer), row) for row, offer in self._by_row.items())
        while self._heap:
            cost, index = heappop(self._heap)
            if (offer := self._by_row.get(index)) and self._cost(offer) == cost:
                return offer
        return None

    def _cost(self, offer: _Offer) -> tuple[float, ...]:
        paid, most_gain = self._terms
        each = len(offer.victims) / min(offer.gain, most_gain)
        below = sum(victim.priority - offer.highest for victim in offer.victims)
        first = min(victim.position for victim in offer.victims)
        return max(offer.highest, paid), each, offer.highest, below, first


def order_victims(ledger: Ledger, gang: Gang, candidates: Sequence[tuple[str, int]]) -> list[str]:
    search = _Search(ledger, candidates)
    for demand in hardest_first(ledger, gang):
        search.make_room(demand, gang)
    spared = sorted((v for v in search.victims if v not in search.chosen), key=_expendable)
    return [victim.owner for victim in (*search.chosen, *spared)]


class _Search:
    def __init__(self, ledger: Ledger, candidates: Sequence[tuple[str, int]]) -> None:
        self._ledger, self._table = ledger, ledger.table
        self.victims: list[_Victim] = []
        self.chosen: dict[_Victim, None] = {}
        self._on: dict[int, list[_Victim]] = defaultdict(list)
        self._rows = list(self._table.rows)  # one that changes is replaced by a copy
        for position, (owner, priority) in enumerate(candidates):
            victim = _Victim(owner, priority, position, {})
            self.victims.append(victim)
            for holding in ledger.holdings(owner):
                if row := self._table.row(holding.node):
                    victim.holdings.setdefault(row.index, []).append(holding)
        for victim in sorted(self.victims, key=_expendable):
            for index in sorted(victim.holdings):
                self._on[index].append(victim)

    def make_room(self, demand: PendingPods, gang: Gang) -> None:
        self._shape, self._batch = demand.template.requirements, 1
        self._find_blockers(demand.template)
        most, count = self._most_per_node(demand), demand.count
        if gang.limit and gang.strategy in EVEN and not demand.domains:
            # A node is of use only with room for its whole share, so shares are counted for pods.
            self._batch, count = min(max(count // gang.limit, 1), MOST_PODS), gang.limit
            most = np.minimum(most // self._batch, 1)
        elif gang.limit and gang.strategy not in UNCAPPED:
            most = np.minimum(most, min(gang.limit, MOST_PODS))
        everywhere = [(np.arange(len(most)), count)]
        for rows, pods in unfilled(self._ledger, "", demand) if demand.domains else everywhere:
            usable = rows[most[rows] > 0]
            self._most = dict(zip(usable.tolist(), most[usable].tolist(), strict=True))
            self._clear_for(pods)

    def _clear_for(self, count: int) -> None:
        table_rows, known = (
            self._table.rows,
            (self._table.fits(self._shape) // self._batch).tolist(),
        )
        fits = {
            index: min(known[index], most)
            if self._rows[index] is table_rows[index] and index not in self._blockers
            else self._fit(index, ())
            for index, most in self._most.items()
        }
        lacking = count - sum(fits.values())
        offers, lowest = _Offers(), min((victim.priority for victim in self.victims), default=0)
        stale = [index for index in self._on | self._blockers if index in fits]
        while lacking > 0:
            for index in stale:
                offer = self._offer(index, fits)
                offers.put(index, offer)
                if (
                    offer
                    and (len(offer.victims), offer.highest) == (1, lowest)
                    and offer.gain >= lacking
                ):
                    break  # no offer can beat it
            paid = max((victim.priority for victim in self.chosen), default=lowest)
            if not (offer := offers.cheapest(paid, lacking)):
                return
            freed = {index for victim in offer.victims for index in victim.holdings}
            for index in freed:
                self._rows[index] = self._without(index, offer.victims)
            self.chosen.update(dict.fromkeys(offer.victims))
            stale = sorted(freed.union(*(v.barred for v in offer.victims)) & fits.keys())
            for index in stale:
                offers.put(index, None)
                before, fits[index] = fits[index], self._fit(index, ())
                lacking -= fits[index] - before
        self._occupy(fits, count)

    def _offer(self, index: int, fits: dict[int, int]) -> _Offer | None:
        needed = [victim for victim in self._blockers.get(index, ()) if victim not in self.chosen]
        others = [v for v in self._on.get(index, ()) if v not in self.chosen and v not in needed]
        if not (needed or others) or fits[index] >= self._most[index]:
            return None
        row, taken = self._without(index, needed), 0
        while self._holds(row) <= fits[index]:
            if taken == len(others):
                return None
            _move(row, others[taken], -1)
            taken += 1
        # All of that priority may go. The smallest are spared first, so that few large ones do.
        highest = max(victim.priority for victim in (*needed, *others[:taken]))
        allowed = [victim for victim in others if victim.priority <= highest]
        for victim in allowed[taken:]:
            _move(row, victim, -1)
        for victim in sorted(
            allowed, key=lambda v: (self._size(v, index), -v.priority, -v.position)
        ):
            _move(row, victim, 1)
            if self._holds(row) <= fits[index]:
                _move(row, victim, -1)
                needed.append(victim)
        gain = min(self._holds(row), self._most[index]) - fits[index]
        elsewhere = {other for victim in needed for other in victim.holdings if other != index}
        gain += sum(self._fit(other, needed) - fits[other] for other in elsewhere if other in fits)
        return _Offer(sorted(needed, key=_expendable), gain, highest)

    def _fit(self, index: int, gone: Sequence[_Victim]) -> int:
        if any(v not in self.chosen and v not in gone for v in self._blockers.get(index, ())):
            return 0
        return min(self._holds(self._without(index, gone)), self._most[index])

    def _holds(self, row: Row) -> int:
        return row.fit(self._shape) // self._batch

    def _without(self, index: int, victims: Iterable[_Victim]) -> Row:
        row = self._rows[index].copy()
        for victim in victims:
            _move(row, victim, -1)
        return row

    def _size(self, victim: _Victim, index: int) -> float:
        """How much of what the pod lacks on this node the victim holds."""
        free = self._rows[index].free
        return sum(
            min(
                holding.template.requirements.requests.get(name, 0) * holding.count / amount,
                self._batch,
            )
            for name, amount in self._shape.requests.items()
            if amount * self._batch > max(free.get(name, 0), 0)
            for holding in victim.holdings[index]
        )

    def _occupy(self, fits: dict[int, int], count: int) -> None:
        """Use the room, so that the gang's next pod set does not count on it too."""
        for index in sorted((index for index in fits if fits[index]), key=fits.__getitem__):
            if count <= 0:
                return
            self._rows[index] = row = self._rows[index].copy()
            row.add(PodRequirements(self._shape.requests), min(fits[index], count) * self._batch)
            count -= fits[index]

    def _most_per_node(self, demand: PendingPods) -> Ints:
        """What labels, taints and the pods that are no candidates let each node take."""
        template = demand.template
        most = self._table.masks.accepted(template.requirements.claim) * min(
            demand.count, MOST_PODS
        )
        if Rules.of(self._ledger, template) is None:
            return most
        with self._ledger.journal.transaction():
            for victim in self.victims:
                if victim.barred:
                    self._ledger.release(victim.owner)
            rules = Rules(self._ledger, template)
            return rules.bound(most) * (rules.allowed() if demand.count == 1 else 1)

    def _find_blockers(self, template: PodTemplate) -> None:
        """For each node, the victims whose ports or anti-affinity keep the pod off it."""
        self._blockers: dict[int, list[_Victim]] = {}
        has_rules = Rules.of(self._ledger, template) is not None
        for victim in self.victims:
            victim.barred = self._clashes(template, victim) if has_rules else set()
            for index in sorted(victim.barred):
                self._blockers.setdefault(index, []).append(victim)

    def _clashes(self, pod: PodTemplate, victim: _Victim) -> set[int]:
        selects, table = self._ledger.neighbours.selects, self._table
        barred: set[int] = set()
        for index, holdings in victim.holdings.items():
            for other in {holding.template for holding in holdings}:
                if any(ports_clash(a, b) for a in pod.host_ports for b in other.host_ports):
                    barred.add(index)
                for key in {
                    term.topology_key
                    for one, two in ((pod, other), (other, pod))
                    for term in one.anti_affinity
                    if selects(term, two.namespace, two.labels)
                }:
                    if (value := table.nodes[index].labels.get(key)) is not None:
                        barred.update(table.masks.domains((key,))[value,].tolist())
        return barred


def _move(row: Row, victim: _Victim, sign: int) -> None:
    for holding in victim.holdings.get(row.index, ()):
        row.add(holding.template.requirements, sign * holding.count, holding.spot)


def _expendable(victim: _Victim) -> tuple[int, int]:
    return victim.priority, victim.position
