"""How full the nodes are, for reports and time series."""

from collections import Counter

from msgspec import Struct

from apportion._capacity.node_info import NodeInfo
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, Amounts
from apportion._pack.cache import NodeCache


class NodeUsage(Struct, frozen=True):
    node: Node
    allocatable: Amounts
    used: Amounts  # a shared GPU counts as one
    gpu_used: int  # in thousandths

    @classmethod
    def of(cls, row: NodeInfo) -> "NodeUsage":
        assert row.node is not None
        has = row.node.allocatable
        used = {name: has.get(name, 0) - free for name, free in sorted(row.free.items())}
        if row.node.devices:
            has, used = row.node.offered, used | _gpus_in_use(row, row.node)
        thousandths = (used[GPU] - len(row.shared)) * WHOLE_GPU + sum(row.shared.values())
        shown = Amounts({name: amount for name, amount in used.items() if amount or name in has})
        return cls(row.node, has, shown, thousandths)


def _gpus_in_use(row: NodeInfo, node: Node) -> dict[str, int]:
    """Those of DRA. One of which a partition or a share is taken counts as used."""
    usage, used = row.device_usage, dict.fromkeys([each.gpu for each in node.gpus], 0)
    for each in node.gpus:
        used[each.gpu] += usage.is_used(node.name, each) or not usage.has_counters(node.name, each)
    return used


class ResourceTotals(Struct, frozen=True):
    allocatable: Amounts
    used: Amounts


class GpuTotals(Struct, frozen=True):
    """In thousandths of a GPU."""

    capacity: int
    allocated: int
    fragmented: int  # free, but of no use to an expected GPU pod, on average


class UsageCounter:
    """Sums over the nodes. Each call counts again only the nodes that changed."""

    def __init__(self, cache: NodeCache) -> None:
        self._cache, self._scorer, self._version = cache, cache.scorer, -1

    def totals(self) -> ResourceTotals:
        self._update()
        names = sorted(name for name in self._used if self._used[name] or self._allocatable[name])
        sums = self._allocatable, self._used
        return ResourceTotals(*(Amounts({name: each[name] for name in names}) for each in sums))

    def gpu_totals(self) -> GpuTotals:
        self._update()
        return GpuTotals(self._allocatable[GPU] * WHOLE_GPU, self._gpu_used, self._fragmented)

    def _update(self) -> None:
        table, scorer = self._cache.table, self._cache.scorer
        version, rows = table.sync(), table.rows
        changed = table.changed_since(self._version) if scorer is self._scorer else None
        if changed is None:
            self._counted: dict[int, tuple[NodeUsage, int]] = {}
            self._allocatable: Counter[str] = Counter()
            self._used: Counter[str] = Counter()
            self._gpu_used = self._fragmented = 0
            for node in table.nodes:
                self._allocatable.update(node.offered)
        for index in range(len(rows)) if changed is None else changed:
            if index in self._counted:
                self._add(*self._counted[index], -1)
            free = scorer.free_resources(index)
            self._counted[index] = NodeUsage.of(rows[index]), round(free.milli_gpus - free.usable)
            self._add(*self._counted[index], 1)
        self._scorer, self._version = scorer, version

    def _add(self, usage: NodeUsage, fragment: int, sign: int) -> None:
        for name, amount in usage.used.items():
            self._used[name] += sign * amount
        self._gpu_used += sign * usage.gpu_used
        self._fragmented += sign * fragment
