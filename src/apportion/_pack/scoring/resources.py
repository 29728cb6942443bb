"""NodeResourcesFit and NodeResourcesBalancedAllocation.

A pod's scores are kept between calls, and only the nodes that changed are scored again. The
formulas use operators alone, so each takes either one node's integers or columns of many.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.arrays import LARGEST, Exact, Floats, Ints, lru_method
from apportion._model.kube_scheduler import Profile
from apportion._model.pods import PodRequirements
from apportion._model.quantities import CPU, GPU, MEMORY, PODS
from apportion._pack.filters.pod_index import PodIndex

FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
_ALWAYS_SCORED = (CPU, MEMORY, "ephemeral-storage")  # the others count only for pods that ask
_PADDED = (CPU, MEMORY)
_FEW_ROWS = 10  # up to here, plain integers are quicker than NumPy's overhead
_Numbers = Any  # an int or a float for one node, or an array for many


class _Resource(Struct, frozen=True):
    name: str
    request: int
    padded_at: int | None  # its place in a pod's or a node's padding
    weight: int  # in NodeResourcesFit, or 0
    is_balanced: bool
    is_everywhere: bool  # no node lacks it


class ResourceScores(Struct, eq=False):
    """The two plugins for one kind of pod."""

    pod: PodRequirements
    padding: tuple[int, int]
    profile: Profile
    resources: list[_Resource]
    by_node: Floats  # their weighted sum, or -inf where the pod does not fit
    version: int = -1

    def of(self, amounts: Sequence[tuple[_Numbers, ...]]) -> tuple[_Numbers, _Numbers]:
        """Both scores, from each resource's size, free amount and padding with the pod's."""
        scoring, total, weights = self.profile.scoring, 0, 0
        used = []
        for resource, (size, free, padding) in zip(self.resources, amounts, strict=True):
            has = resource.is_everywhere or size > 0
            divisor, left = size if has is True else size + 1 - has, free - resource.request
            if resource.is_balanced:
                used.append(((size - left) / divisor, has))
            if padding is not None:
                left = left - padding
                left = left * (left > 0)
            score = (left if scoring == "LeastAllocated" else size - left) * 100 // divisor
            if scoring == "RequestedToCapacityRatio":
                score = _shape(self.profile.shape)[np.asarray(score, np.int64)] * has
                has = score > 0
            total = total + (score if resource.weight == 1 else score * resource.weight)
            weights = weights + has * resource.weight
        weights = weights + (weights == 0)
        if scoring == "RequestedToCapacityRatio":
            total = total + weights // 2
        return total // weights, (1 - _deviation(used)) * 100 // 1 if used else 0


class ResourceScorer:
    """For one list of nodes. Its state is derived from the table, so none of it needs undoing."""

    def __init__(self, table: NodeTable, index: PodIndex) -> None:
        self._table, self._index = table, index
        self.for_pod = lru_method(self._unscored, len(table))
        self._sizes = lru_method(self._read_sizes, len(table))
        self._padding = np.zeros((len(table), len(_PADDED)), np.int64)
        self._padding_version = -1

    def totals(self, scores: ResourceScores) -> Floats:
        """`scores.by_node`, brought up to date. Do not change the array."""
        table, by_node = self._table, scores.by_node
        if (version := table.sync()) == scores.version:
            return by_node
        changed, fits = table.changed_since(scores.version), table.fits(scores.pod)
        weights = scores.profile.weights
        per_fit, per_balance = weights.get(FIT, 0), weights.get(BALANCE, 0)
        if changed is not None and len(changed) <= _FEW_ROWS:
            for index in changed:
                if fits.item(index):
                    fit, balance = self.at(scores, index)
                    by_node[index] = fit * per_fit + balance * per_balance
                else:
                    by_node[index] = -np.inf
        else:
            rows = np.arange(len(fits)) if changed is None else np.fromiter(changed, np.int64)
            by_node[rows] = -np.inf
            if len(rows := rows[fits[rows] > 0]):
                fit, balance = scores.of(
                    [self._columns(scores, each, rows) for each in scores.resources]
                )
                by_node[rows] = fit * per_fit + balance * per_balance
        scores.version = version
        return by_node

    def at(self, scores: ResourceScores, index: int) -> tuple[_Numbers, _Numbers]:
        """The two scores of one node that fits the pod."""
        row = self._table.rows[index]
        assert row.node is not None
        sizes, free, padding = (
            row.node.allocatable,
            row.free,
            self._index.padding.get(row.name, (0, 0)),
        )
        amounts = []
        for each in scores.resources:
            left = free.get(each.name, 0)
            padded = None if (at := each.padded_at) is None else padding[at] + scores.padding[at]
            amounts.append((sizes.get(each.name, 0), left if left > 0 else 0, padded))
        return scores.of(amounts)

    def _unscored(
        self, pod: PodRequirements, padding: tuple[int, int], profile: Profile
    ) -> ResourceScores:
        asked, weights = pod.requests, dict(profile.resources)
        balanced = profile.balanced if any(map(asked.get, profile.balanced)) else ()
        resources = [
            _Resource(
                name,
                asked.get(name, 0),
                _PADDED.index(name) if name in _PADDED else None,
                weights.get(name, 0),
                name in balanced,
                self._is_everywhere(name),
            )
            for name in dict.fromkeys((*balanced, *weights))
            if name in _ALWAYS_SCORED or name in asked or (name == GPU and pod.gpu_share)
            if name != PODS
        ]
        return ResourceScores(pod, padding, profile, resources, np.empty(len(self._table)))

    def _columns(
        self, scores: ResourceScores, resource: _Resource, rows: Ints
    ) -> tuple[_Numbers, ...]:
        sizes, at = self._sizes(resource.name), resource.padded_at
        free = self._table.columns.free(resource.name)[rows].astype(sizes.dtype, copy=False)
        if at is None or not (self._index.padding or scores.padding[at]):
            return sizes[rows], free, None
        return sizes[rows], free, self._current_padding()[rows, at] + scores.padding[at]

    def _is_everywhere(self, resource: str) -> bool:
        return bool(self._sizes(resource).all())

    def _read_sizes(self, resource: str) -> Exact:
        sizes = [node.allocatable.get(resource, 0) for node in self._table.nodes]
        return np.array(sizes, object if max(sizes) > LARGEST // 100 else np.int64)

    def _current_padding(self) -> Ints:
        table, by_name = self._table, self._index.padding
        changed, rows = table.changed_since(self._padding_version), table.rows
        for index in range(len(rows)) if changed is None else changed:
            cpu, memory = by_name.get(rows[index].name, (0, 0))
            self._padding[index] = min(cpu, LARGEST // 2), min(memory, LARGEST // 2)
        self._padding_version = table.sync()
        return self._padding


def _deviation(used: Sequence[tuple[_Numbers, _Numbers]]) -> _Numbers:
    """Of the used fractions, each given with whether the node has that resource at all."""
    if len(used) == 2:
        (one, has_one), (other, has_other) = used
        return abs(one - other) / 2 * (has_one & has_other)
    count = difference = total = 0
    for fraction, has in used:
        difference = difference + fraction * (1 - count % 2 * 2)
        count, total = count + has, total + fraction
    divisor = count + (count == 0)
    variance = sum((fraction - total / divisor) ** 2 * has for fraction, has in used) / divisor
    # For two the formulas are equal, but they round differently.
    return abs(difference) / 2 * (count == 2) + variance**0.5 * (count > 2)


@lru_cache(maxsize=16)
def _shape(points: tuple[tuple[int, int], ...]) -> Ints:
    """The score at each utilization from 0 to 100."""
    scores = [points[0][1]] * (points[0][0] + 1)
    for (x0, y0), (x1, y1) in pairwise(points):
        scores += [y0 + int((y1 - y0) * step / (x1 - x0)) for step in range(1, x1 - x0 + 1)]
    return np.array(scores + [points[-1][1]] * (100 - points[-1][0]), np.int64)
