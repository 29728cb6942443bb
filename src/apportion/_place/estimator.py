"""How many more replicas each cluster has room for: by its summary, models and nodes."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from apportion._capacity.arrays import LARGEST, Exact, Ints, exact, remember
from apportion._model.pods import PodRequirements
from apportion._model.quantities import PODS, Amounts
from apportion._place.assumed import Account, Ledger, replica_requests
from apportion._place.reasons import MODELS, NO_SUMMARY, NODES
from apportion._place.resource_models import ModelTable

UNLIMITED = 2**31 - 1  # a binding has at most this many replicas
NodeRoom = Callable[[str, PodRequirements], int | None]
_ANY_POD = PodRequirements()


class Estimates:
    """Columns of free room over a fixed list of clusters, kept in step with the ledger."""

    def __init__(
        self, ledger: Ledger, names: Sequence[str], with_nodes: Collection[str], node_room: NodeRoom
    ) -> None:
        self._ledger = ledger
        self._accounts = [ledger.accounts[name] for name in names]
        self._row_of = {account: row for row, account in enumerate(self._accounts)}
        self._node_room = node_room
        self._with_nodes = {row for row, name in enumerate(names) if name in with_nodes}
        self._with_models = {row for row, a in enumerate(self._accounts) if a.cluster.grades}
        self._models = ModelTable(len(names))
        self._stale_models = set(self._with_models)
        self._free: dict[str, Exact] = {}
        self._by_models: dict[Amounts, Ints] = {}
        self._by_need: dict[Amounts, Ints] = {}

    def rooms(self, shape: PodRequirements | None, rows: Ints) -> Ints:
        """The lowest estimate for each of these clusters."""
        need = replica_requests(shape)
        rooms = self._by_summary(need)[rows]
        if shape and self._with_models:
            rooms = self._by_models_or_summary(need)[rows]
        if self._with_nodes:
            for at, row in enumerate(rows.tolist()):
                if (fit := self.by_nodes(shape, row)) is not None and fit < rooms.item(at):
                    rooms[at] = fit
        return rooms

    def summaries(self, shape: PodRequirements | None) -> list[int]:
        """Every cluster's summary estimate, by row."""
        rooms: list[int] = self._by_summary(replica_requests(shape)).tolist()
        return rooms

    def by_summary(self, shape: PodRequirements | None, row: int) -> int | None:
        known = self._accounts[row].cluster.allocatable is not None
        return self._by_summary(replica_requests(shape)).item(row) if known else None

    def by_models(self, shape: PodRequirements | None, row: int) -> int | None:
        account = self._accounts[row]
        return (
            account.model_nodes().room(replica_requests(shape))
            if shape and account.cluster.grades
            else None
        )

    def by_nodes(self, shape: PodRequirements | None, row: int) -> int | None:
        if row not in self._with_nodes:
            return None
        return self._node_room(self._accounts[row].cluster.name, shape or _ANY_POD)

    def limit(self, shape: PodRequirements | None, row: int, room: int) -> str:
        """What holds a cluster's room down to this figure."""
        account, need = self._accounts[row], replica_requests(shape)
        if account.cluster.allocatable is None:
            return NO_SUMMARY
        models = self.by_models(shape, row)
        for resource in sorted(need) if models is None else (PODS,):
            if min(account.free(resource) // need[resource], UNLIMITED) == room:
                return resource
        return MODELS if models == room else NODES

    def _by_summary(self, need: Amounts) -> Ints:
        if self._ledger.changed:
            self._catch_up()
        rooms = self._by_need.get(need)
        if rooms is None:
            least: Exact = np.full(len(self._accounts), UNLIMITED)
            for resource, amount in need.items():
                free = self._column(resource)
                least = np.minimum(
                    least, (free.astype(object) if amount > LARGEST else free) // amount
                )
            rooms = remember(self._by_need, need, least.astype(np.int64, copy=False), len(least))
        return rooms

    def _by_models_or_summary(self, need: Amounts) -> Ints:
        """Models take the place of a summary, but for its pod slots. Call `_by_summary` first."""
        rooms = self._by_models.get(need)
        if rooms is None:
            for row in self._stale_models & self._with_models:
                self._models.put(row, self._accounts[row].model_nodes())
            self._stale_models.clear()
            modelled = np.minimum(
                self._models.rooms(need), self._by_summary(replica_requests(None))
            )
            rooms, rows = self._by_summary(need).copy(), list(self._with_models)
            rooms[rows] = modelled[rows]
            remember(self._by_models, need, rooms, len(rooms))
        return rooms

    def _column(self, resource: str) -> Exact:
        if resource not in self._free:
            column = exact([account.free(resource) for account in self._accounts])
            remember(self._free, resource, column, len(column))
        return self._free[resource]

    def _catch_up(self) -> None:
        for account in self._ledger.changed:
            if (row := self._row_of.get(account)) is not None:
                self._copy(account, row)
        self._ledger.changed.clear()
        self._by_need.clear()
        self._by_models.clear()

    def _copy(self, account: Account, row: int) -> None:
        for resource, column in self._free.items():
            amount = account.free(resource)
            if amount > LARGEST:
                column = self._free[resource] = column.astype(object)
            column[row] = amount
        self._stale_models.add(row)
        (self._with_models.add if account.cluster.grades else self._with_models.discard)(row)
