"""How full the nodes are, for pictures and time series."""

from collections import Counter

from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.node_info import Row
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, Amounts
from apportion._pack.strategies.scorer import Scores


class NodeUse(Struct, frozen=True):
    node: Node
    allocatable: Amounts
    used: Amounts  # a shared GPU counts as one
    gpu_used: int  # in thousandths

    @classmethod
    def of(cls, row: Row) -> "NodeUse":
        assert row.node is not None
        has = row.node.allocatable
        used = {name: has.get(name, 0) - free for name, free in sorted(row.free.items())}
        thousandths = (used[GPU] - len(row.shared)) * WHOLE_GPU + sum(row.shared.values())
        shown = Amounts({name: amount for name, amount in used.items() if amount or name in has})
        return cls(row.node, has, shown, thousandths)


class Totals(Struct, frozen=True):
    allocatable: Amounts
    used: Amounts


class GpuTotals(Struct, frozen=True):
    """In thousandths of a GPU."""

    capacity: int
    allocated: int
    fragmented: int  # free, but of no use to a GPU pod drawn from the mix, on average


class Gauges:
    """Sums over the nodes. A reading costs what changed since the last."""

    def __init__(self, table: NodeTable, scores: Scores) -> None:
        self._table, self._scores = table, scores
        self._version = -1

    def totals(self) -> Totals:
        self._follow()
        names = sorted(name for name in self._used if self._used[name] or self._has[name])
        has, used = ({name: sums[name] for name in names} for sums in (self._has, self._used))
        return Totals(Amounts(has), Amounts(used))

    def gpu_totals(self) -> GpuTotals:
        self._follow()
        return GpuTotals(self._has[GPU] * WHOLE_GPU, self._allocated, self._fragmented)

    def _follow(self) -> None:
        version, rows = self._table.sync(), self._table.rows
        changed = self._table.changed_since(self._version)
        if changed is None:
            self._counted: dict[int, tuple[NodeUse, int]] = {}
            self._has: Counter[str] = Counter()
            self._used: Counter[str] = Counter()
            self._allocated = self._fragmented = 0
            for node in self._table.nodes:
                self._has.update(node.allocatable)
        for index in range(len(rows)) if changed is None else changed:
            if index in self._counted:
                self._add(*self._counted[index], -1)
            fragment = round(self._scores.vacancy(index).fragment)
            self._counted[index] = NodeUse.of(rows[index]), fragment
            self._add(*self._counted[index], 1)
        self._version = version

    def _add(self, use: NodeUse, fragment: int, sign: int) -> None:
        for name, amount in use.used.items():
            self._used[name] += sign * amount
        self._allocated += sign * use.gpu_used
        self._fragmented += sign * fragment
