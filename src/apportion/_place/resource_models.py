"""The nodes that a cluster's resource models stand for."""

from collections.abc import Iterable, Sequence

import numpy as np

from apportion._capacity.arrays import LARGEST, Exact, Ints, exact, remember
from apportion._model.clusters import Grade
from apportion._model.quantities import PODS, Amounts

_POD_SLOTS = 110
_SPARE_RUNS = 8


class ModelNodes:
    """Runs of equal nodes, lowest grade first. Never changed, so an undo just puts one back."""

    __slots__ = ("_counts", "_free", "_resources", "_rooms")

    def __init__(self, resources: dict[str, int], free: Exact, counts: Ints) -> None:
        self._resources = resources  # the row of each in `free`
        self._free = free  # resources x runs
        self._counts = counts
        self._rooms: dict[Amounts, int] = {}

    def columns(self) -> tuple[dict[str, Exact], Ints]:
        """For each run, one node's free amounts by resource, and the number of nodes."""
        return {name: self._free[row] for name, row in self._resources.items()}, self._counts

    @classmethod
    def of(cls, grades: Sequence[Grade], freed: Iterable[tuple[Amounts, int]]) -> "ModelNodes":
        """Replicas that have left leave holes of their own size, as their nodes are unknown."""
        names = sorted({PODS}.union(*(grade.lower_bounds for grade in grades)))
        runs = [(g.lower_bounds | {PODS: _POD_SLOTS}, g.nodes) for g in grades if g.nodes]
        runs = [*((dict(need), count) for need, count in freed), *runs]
        free = exact([amounts.get(name, 0) for name in names for amounts, _ in runs])
        counts = np.array([count for _, count in runs], np.int64)
        rows = {name: row for row, name in enumerate(names)}
        return cls(rows, free.reshape(len(names), len(runs)), counts)

    def room(self, need: Amounts) -> int:
        """How many replicas fit. `need` includes the pod slot."""
        room = self._rooms.get(need)
        if room is None:
            room = remember(self._rooms, need, int(self._fits(need) @ self._counts))
        return room

    def after(self, need: Amounts, replicas: int) -> "ModelNodes":
        """The nodes once each replica has taken the first that fits it, as far as any does."""
        fits = self._fits(need)
        filled = np.cumsum(fits * self._counts)
        if not len(filled) or not filled[-1]:
            return self
        replicas = min(replicas, int(filled[-1]))
        last = int(filled.searchsorted(replicas))
        fit, nodes = int(fits[last]), int(self._counts[last])
        full, rest = divmod(replicas - int(filled[last]) + fit * nodes, fit)
        # The last run that is touched splits into full nodes, one part-filled, and the others.
        runs = np.arange(len(fits) + 2)
        runs[last + 1 :] = np.maximum(runs[last + 1 :] - 2, last)
        counts, taken = self._counts[runs], fits[runs]
        counts[last : last + 3] = full, rest > 0, nodes - full - (rest > 0)
        taken[last + 1] = rest
        taken[last + 2 :] = 0
        each = np.array([need.get(name, 0) for name in self._resources], self._free.dtype)
        free = self._free[:, runs] - each[:, None] * taken
        kept = counts > 0
        return ModelNodes(self._resources, free[:, kept], counts[kept])

    def _fits(self, need: Amounts) -> Ints:
        fits = self._free[self._resources[PODS]]
        for resource, amount in need.items():
            if resource not in self._resources:
                return np.zeros(len(self._counts), np.int64)
            free = self._free[self._resources[resource]]
            fits = np.minimum(fits, (free.astype(object) if amount > LARGEST else free) // amount)
        counts: Ints = fits.astype(np.int64, copy=False)
        return counts


class ModelTable:
    """The model nodes of many clusters side by side, so that one pass counts the room in all."""

    def __init__(self, clusters: int) -> None:
        self._counts: Ints = np.zeros((clusters, 1), np.int64)  # clusters x runs, padded with 0
        self._free: dict[str, Exact] = {}

    def put(self, row: int, nodes: ModelNodes) -> None:
        columns, counts = nodes.columns()
        if (short := len(counts) - self._counts.shape[1]) > 0:
            padding = ((0, 0), (0, short + _SPARE_RUNS))
            self._counts = np.pad(self._counts, padding)
            self._free = {name: _widened(free, self._counts) for name, free in self._free.items()}
        self._counts[row] = 0
        self._counts[row, : len(counts)] = counts
        for name in self._free.keys() - columns.keys():
            self._free[name][row] = 0
        for name, column in columns.items():
            if name not in self._free:
                self._free[name] = np.zeros_like(self._counts)
            if column.dtype == object:
                self._free[name] = self._free[name].astype(object, copy=False)
            self._free[name][row, : len(counts)] = column

    def rooms(self, need: Amounts) -> Ints:
        """What `ModelNodes.room` gives for each row."""
        if not need.keys() <= self._free.keys():
            return np.zeros(len(self._counts), np.int64)
        fits = self._free[PODS]
        for resource, amount in need.items():
            free = self._free[resource]
            fits = np.minimum(fits, (free.astype(object) if amount > LARGEST else free) // amount)
        rooms: Ints = (fits.astype(np.int64, copy=False) * self._counts).sum(axis=1)
        return rooms


def _widened(free: Exact, like: Ints) -> Exact:
    wide = np.zeros(like.shape, free.dtype)
    wide[:, : free.shape[1]] = free
    return wide
