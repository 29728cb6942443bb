"""NumPy copies of the rows' free room, for questions about many nodes at once."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from apportion._capacity.arrays import (
    ALL,
    LARGEST,
    MOST_PODS,
    Exact,
    Floats,
    Ints,
    Mask,
    Rows,
    exact,
    remember,
)
from apportion._capacity.node_info import Row, is_pinned
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, PODS

_MOST_COLUMNS = 64


class Columns:
    """A column is built when it is first asked for. Overcommitted room reads as 0."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._free: dict[str, Exact] = {}
        self._sizes: dict[str, Floats] = {}
        # What is free on each shared GPU, by node. Zeros pad the rows.
        self.leftovers: Ints = np.zeros((len(rows), 0), np.int64)
        for row in rows:
            if row.shared:
                self._copy_leftovers(row)

    def free(self, resource: str) -> Exact:
        if resource not in self._free:
            if len(self._free) >= _MOST_COLUMNS:
                self._free.clear()
            self._free[resource] = exact([max(row.free.get(resource, 0), 0) for row in self._rows])
        return self._free[resource]

    def update(self, row: Row) -> None:
        index, free = row.index, row.free
        for resource, column in self._free.items():
            amount = free.get(resource, 0)
            if amount > LARGEST:
                column = self._free[resource] = column.astype(object)
            column[index] = amount if amount > 0 else 0
        if row.shared or self.leftovers.size:
            self._copy_leftovers(row)

    @cached_property
    def has_gpus(self) -> Mask:
        return self._allocatable(GPU) > 0

    def fits(self, shape: PodRequirements, rows: Rows) -> Ints:
        """What `Row.fit` gives for each of these rows."""
        most = np.minimum(self.free(PODS)[rows], MOST_PODS)
        for resource, amount in shape.requests.items():
            if amount and resource != PODS:
                most = np.minimum(most, self._holds(resource, amount, rows))
        if shape.pinned or (shape.gpu_share and shape.requests.get(GPU)):
            indices = np.arange(len(self._rows))[rows]
            for at in np.flatnonzero(most).tolist():
                most[at] = self._rows[indices[at]].fit(shape)
        elif shape.gpu_share:
            most = np.minimum(most, self._holds_shares(shape.gpu_share, rows))
        counts: Ints = most.astype(np.int64, copy=False)
        return counts

    def bounds(self, shape: PodRequirements) -> Iterator[tuple[str, str, Exact]]:
        """The parts of `fits`: a kind of room, its resource, and how many pods it alone holds."""
        requests = {name: amount for name, amount in sorted(shape.requests.items()) if amount}
        for resource, amount in (requests | {PODS: 1}).items():
            yield "resource", resource, self._holds(resource, amount, ALL)
        if shape.gpu_share and GPU in requests:
            yield "gpu-share", "", exact([row.share_fit(shape) for row in self._rows])
        elif shape.gpu_share:
            yield "gpu-share", "", self._holds_shares(shape.gpu_share, ALL)
        if is_pinned(shape):
            # Cores cost too much to count beyond the first pod that finds no room.
            rows = zip(self._rows, self.fits(shape, ALL).tolist(), strict=True)
            yield "cores", "", exact([len(row.core_plans(shape, fit + 1)) for row, fit in rows])

    def load(self, shape: PodRequirements, rows: Rows) -> tuple[Floats, Floats]:
        """Each node's used fraction and what a pod adds, averaged over what the pod asks for."""
        asked = {name: float(n) for name, n in sorted(shape.requests.items()) if n and name != PODS}
        if shape.gpu_share:
            asked[GPU] = asked.get(GPU, 0) + shape.gpu_share / WHOLE_GPU
        usages, rates = [], []
        for resource, amount in (asked or {PODS: 1}).items():
            has = np.maximum(self._allocatable(resource)[rows], 1)
            free = self.free(resource)[rows].astype(float)
            if resource == GPU:
                free += self.leftovers[rows].sum(axis=1) / WHOLE_GPU
            usages.append(1 - free / has)
            rates.append(amount / has)
        return np.mean(usages, axis=0), np.mean(rates, axis=0)

    def _holds(self, resource: str, amount: int, rows: Rows) -> Exact:
        free = self.free(resource)[rows]
        pods: Exact = (free.astype(object) if amount > LARGEST else free) // amount
        return pods

    def _holds_shares(self, share: int, rows: Rows) -> Exact:
        unused = np.minimum(self.free(GPU)[rows], MOST_PODS) * (WHOLE_GPU // share)
        shares: Exact = unused + (self.leftovers[rows] // share).sum(axis=1)
        return shares

    def _allocatable(self, resource: str) -> Floats:
        if resource not in self._sizes:
            sizes = [row.node.allocatable.get(resource, 0) for row in self._rows if row.node]
            remember(self._sizes, resource, np.array(sizes, np.float64), len(sizes))
        return self._sizes[resource]

    def _copy_leftovers(self, row: Row) -> None:
        leftovers = row.leftovers()
        padding = self.leftovers.shape[1] - len(leftovers)
        if padding < 0:
            self.leftovers = np.pad(self.leftovers, ((0, 0), (0, -padding)))
        self.leftovers[row.index] = leftovers + [0] * padding
