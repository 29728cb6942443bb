"""Seating the pods of one pod set."""

import numpy as np

from apportion._capacity.arrays import ALL, MOST_PODS, Ints, Mask, Rows
from apportion._capacity.node_info import Row, Spot, is_pinned
from apportion._model.packing import PendingPods
from apportion._model.quantities import GPU
from apportion._model.reasons import Reason
from apportion._model.work import Strategy
from apportion._pack.cache import Holding, Ledger
from apportion._pack.diagnosis import Census
from apportion._pack.domains import unfilled
from apportion._pack.filters.inter_pod import Rules
from apportion._pack.reasons import ShortOfRoom, TooManyPods
from apportion._pack.strategies import eru
from apportion._pack.strategies.fragmentation import thousandths
from apportion._pack.strategies.scorer import Scores

MOST_ONE_BY_ONE = 100_000
EVEN = ("fill", "each")
UNCAPPED = (*EVEN, "global", "drained")  # the others read a limit as the most pods on a node
_SCORED = ("best-fit", "least-fragment")
_SCORED_SINGLY = 16  # a node that could take more is given half of them before it is scored again


def default_strategy(demand: PendingPods) -> Strategy:
    return "least-fragment" if thousandths(demand.template.requirements) else "auto"


class Usher:
    """Serves one demand, once. It may seat some pods and then fail, so the caller undoes."""

    def __init__(
        self,
        ledger: Ledger,
        scores: Scores,
        owner: str,
        demand: PendingPods,
        strategy: Strategy | None,
        limit: int,
    ) -> None:
        self.table, self.journal = ledger.table, ledger.journal
        self.demand = demand
        self.strategy = strategy or default_strategy(demand)
        self.rules = Rules.of(ledger, demand.template)
        self.seated = 0
        self._ledger, self._scores, self._owner = ledger, scores, owner
        self._shape = demand.template.requirements
        self.spares_gpus = strategy is None and self.strategy == "auto"
        self._limit = 0 if strategy in UNCAPPED else min(limit, 2 * MOST_PODS)
        self._running: Ints | None = None

    def seat(self, *, partial: bool) -> Reason | None:
        """Seat all of the pods, or as many as fit if `partial`. The reason if any are left."""
        count = self.demand.count
        # Counting is enough to refuse, unless pods must go to some nodes before others.
        is_countable = self.demand.domains is None and not self.is_stepwise
        if is_countable and (fit := self.room()) < (1 if partial else count):
            return self._short(fit, self.capacity())
        if too_many := self.too_many():
            return too_many
        if self.demand.domains:
            self._seat_in_domains()
        else:
            self._seat(ALL, count)
        return None if self.seated == count else self._short(self.seated, self.capacity() * 0)

    @property
    def is_stepwise(self) -> bool:
        return self.rules is not None and self.rules.are_stepwise

    @property
    def running(self) -> Ints:
        """The pod set's pods on each node, those just seated included."""
        if self._running is None:
            replicas = self._ledger.replicas(self._owner, self.demand.pod_set)
            self._running = self.table.column(replicas)
        return self._running

    def room(self) -> int:
        if self.rules or self._limit:
            return int(self.capacity().sum())
        return self.table.fit_count(self._shape)

    def capacity(self, rows: Rows = ALL) -> Ints:
        """How many more each node could take. Under stepwise rules, that is a bound."""
        capacity = self.table.fits(self._shape)
        if self._limit:
            capacity = eru.within_limit(capacity, self.running, self._limit)
        if not self.rules:
            return capacity[rows]
        inside = np.zeros_like(capacity)
        inside[rows] = self.rules.bound(capacity)[rows]
        if self.demand.count > 1 or self.strategy in EVEN:
            inside = self.rules.gather(inside, self.demand.count, tightly=self.strategy in _SCORED)
        return inside[rows]

    def too_many(self) -> Reason | None:
        count, shape = self.demand.count, self._shape
        one_by_one = shape.gpu_share or shape.pinned or self.is_stepwise
        if one_by_one and count > MOST_ONE_BY_ONE and self.room() > MOST_ONE_BY_ONE:
            return TooManyPods(self.demand.pod_set, count, MOST_ONE_BY_ONE)
        return None

    def census(self, taken: Ints) -> Census:
        inside: Mask | None = None
        if self.demand.domains:
            inside = np.zeros(len(self.table), np.bool_)
            for rows, _ in unfilled(self._ledger, self._owner, self.demand):
                inside[rows] = True
        capped = (self._limit, self.running + taken >= self._limit) if self._limit else None
        return Census(self.table, self._shape, self.rules, taken, inside=inside, capped=capped)

    def take(self, index: int, count: int) -> None:
        """Seat pods on a node that has room for them."""
        row, shape = self.table.rows[index], self._shape
        pod_set, template = self.demand.pod_set, self.demand.template
        if shape.gpu_share or is_pinned(shape):
            plans = row.core_plans(shape, count) if is_pinned(shape) else []
            for nth in range(count):
                spot = Spot(self._device(row))
                if plans:
                    spot = Spot(spot.device, tuple(plans[nth].cores.items()), plans[nth].zone)
                self._ledger.seat(self._owner, Holding(pod_set, template, row.name, 1, spot))
        else:
            self._ledger.seat(self._owner, Holding(pod_set, template, row.name, count))
        self.seated += count
        if self._running is not None:
            self._running[index] += count
        if self.rules:
            self.rules.note(index, count)

    def _short(self, fit: int, taken: Ints) -> Reason:
        causes = self.census(taken).causes()
        return ShortOfRoom(self.demand.pod_set, self.demand.count, fit, len(self.table), causes)

    def _device(self, row: Row) -> int | None:
        shape = self._shape
        if not shape.gpu_share:
            return None
        if self.strategy == "least-fragment" and not shape.requests.get(GPU):
            return self._scores.device(shape, row)
        return row.fullest_device(shape.gpu_share)

    def _seat_in_domains(self) -> None:
        before = -1
        # Under a spread constraint, pods in one domain may be what lets another take more.
        while before < self.seated < self.demand.count:
            before = self.seated
            for rows, count in unfilled(self._ledger, self._owner, self.demand):
                self._seat(rows, min(count, self.demand.count - self.seated))

    def _seat(self, rows: Rows, count: int) -> None:
        """Seat up to `count` pods on these rows."""
        goal, stepwise = self.seated + count, self.is_stepwise
        while self.seated < goal:
            capacity = self.capacity(rows)
            if self.rules and stepwise:
                capacity = capacity * self.rules.allowed()[rows]
            left = 1 if stepwise else goal - self.seated
            if self.strategy in _SCORED:
                shares = self._best_scored(rows, capacity, left)
            else:
                shares = self._levelled(rows, capacity, left)
            if not shares:
                return
            for at, pods in shares:
                self.take(at if isinstance(rows, slice) else rows.item(at), pods)

    def _best_scored(self, rows: Rows, capacity: Ints, count: int) -> list[tuple[int, int]]:
        if not len(capacity):
            return []
        fragments = self.strategy == "least-fragment"
        scores = self._scores.of(self._shape, fragments=fragments)[rows]
        if self.rules or self._limit:
            scores = np.where(capacity > 0, scores, -np.inf)
        best = int(scores.argmax())
        pods = min(capacity.item(best), count)
        # Under best-fit a node only gets better as it fills, and cores are best planned together.
        if fragments and pods and not self._shape.pinned:
            pods = pods // 2 if pods > _SCORED_SINGLY else 1
        return [(best, pods)] if pods else []

    def _levelled(self, rows: Rows, room: Ints, count: int) -> list[tuple[int, int]]:
        if self.spares_gpus:
            without_gpus = room * ~self.table.columns.has_gpus[rows]
            room = without_gpus if without_gpus.any() else room
        if not (count := min(count, int(room.sum()))):
            return []
        if self.strategy in ("global", "drained"):
            usage, rate = self.table.columns.load(self._shape, rows)
            if self.strategy == "global":
                added = eru.global_(room, usage, rate, count)
            else:
                added = eru.drained(room, usage, count)
        else:
            fits = self.table.fits(self._shape)[rows]
            if count == 1 and not self._ledger.replicas(self._owner, self.demand.pod_set):
                return [(int((fits * (room > 0)).argmax()), 1)]
            added = eru.auto(fits, self.running[rows], count, room)
        chosen = np.flatnonzero(added)
        return list(zip(chosen.tolist(), added[chosen].tolist(), strict=True))
