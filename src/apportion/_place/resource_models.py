"""The nodes that a cluster's resource models describe."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Exact, Ints, divided, exact
from apportion._model.clusters import Grade
from apportion._model.quantities import PODS, Amounts

_POD_SLOTS = 110
_SPARE_RUNS = 8


class ModelNodes(Struct, frozen=True, eq=False):
    """Equal nodes grouped into runs, lowest grade first. Immutable, so an undo just restores it."""

    resources: list[str]
    free: Exact  # of one node, as resources x runs
    counts: Ints  # the nodes in each run

    @classmethod
    def of(cls, grades: Sequence[Grade], freed: Iterable[tuple[Amounts, int]]) -> "ModelNodes":
        """Replicas that have left count as nodes of their own size, as theirs are unknown."""
        names = sorted({PODS}.union(*(grade.lower_bounds for grade in grades)))
        runs = [(g.lower_bounds | {PODS: _POD_SLOTS}, g.nodes) for g in grades if g.nodes]
        runs = [*((dict(requests), count) for requests, count in freed), *runs]
        free = exact([amounts.get(name, 0) for name in names for amounts, _ in runs])
        counts = np.array([count for _, count in runs], np.int64)
        return cls(names, free.reshape(len(names), len(runs)), counts)

    def columns(self) -> dict[str, Exact]:
        return dict(zip(self.resources, self.free, strict=True))

    def fit_count(self, requests: Amounts) -> int:
        """How many replicas fit. `requests` includes the pod slot."""
        return int(_fits(self.columns(), requests) @ self.counts)

    def after(self, requests: Amounts, replicas: int) -> "ModelNodes":
        """The nodes once each replica has taken the first that fits it, as far as any does."""
        fits = _fits(self.columns(), requests)
        filled = np.cumsum(fits * self.counts)
        if not len(filled) or not filled[-1]:
            return self
        replicas = min(replicas, int(filled[-1]))
        last = int(filled.searchsorted(replicas))
        fit, nodes = int(fits[last]), int(self.counts[last])
        full, rest = divmod(replicas - int(filled[last]) + fit * nodes, fit)
        # The last run that is touched splits into full nodes, one part-filled, and the others.
        runs = np.arange(len(fits) + 2)
        runs[last + 1 :] = np.maximum(runs[last + 1 :] - 2, last)
        counts, taken = self.counts[runs], fits[runs]
        counts[last : last + 3] = full, rest > 0, nodes - full - (rest > 0)
        taken[last + 1] = rest
        taken[last + 2 :] = 0
        each = np.array([requests.get(name, 0) for name in self.resources], self.free.dtype)
        free = self.free[:, runs] - each[:, None] * taken
        kept = counts > 0
        return ModelNodes(self.resources, free[:, kept], counts[kept])


class ModelTable:
    """The model nodes of many clusters side by side, so that one pass estimates them all."""

    def __init__(self, clusters: int) -> None:
        self._counts: Ints = np.zeros((clusters, 1), np.int64)  # clusters x runs, padded with 0
        self._free: dict[str, Exact] = {PODS: np.zeros_like(self._counts)}

    def put(self, row: int, nodes: ModelNodes) -> None:
        columns, counts = nodes.columns(), nodes.counts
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

    def fit_counts(self, requests: Amounts) -> Ints:
        """What `ModelNodes.fit_count` gives for each row."""
        counts: Ints = (_fits(self._free, requests) * self._counts).sum(axis=1)
        return counts


def _fits(free: Mapping[str, Exact], requests: Amounts) -> Ints:
    """How many replicas fit on one node of each run."""
    fits = free[PODS]
    for resource, amount in requests.items():
        fits = np.minimum(fits, divided(free[resource], amount) if resource in free else 0)
    return fits.astype(np.int64, copy=False)


def _widened(free: Exact, like: Ints) -> Exact:
    wide = np.zeros(like.shape, free.dtype)
    wide[:, : free.shape[1]] = free
    return wide
