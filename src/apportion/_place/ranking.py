"""Candidates in order: lower tier, higher score, more available replicas, then name."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Floats, Ints
from apportion._model.clusters import Binding, Cluster
from apportion._place.estimator import UNLIMITED, Estimator
from apportion._place.filters import FeasibleClusters

LOCALITY_SCORE = 100  # of a cluster that already has the work; any other scores 0
# One sort key holds tier, locality and replicas. Available replicas stay below 2**32.
_LOCAL, _TIER = 1 << 33, 1 << 34
# A user's scores, given the clusters and how many more replicas fit on each.
OwnRanker = Callable[[Binding, Sequence[Cluster], Ints], Floats]


class Ranking(Struct, gc=False):
    """Clusters are known by their rows, which are in name order."""

    estimates: dict[int, int]  # how many more replicas fit, by row, best first
    previous: dict[int, int]  # the binding's replicas on known clusters, in its order
    feasible: FeasibleClusters
    is_own: bool = False  # a user's scores gave the order

    def available(self, row: int) -> int:
        return self.estimates[row] + self.previous.get(row, 0)

    def total(self, rows: list[int]) -> int:
        return sum(map(self.available, rows))

    def first_that_fit(self, replicas: int) -> list[int]:
        """The leading rows that fit the replicas between them, and any that have some."""
        rows = []
        for row in self.estimates:
            if replicas > 0 or row in self.previous:
                rows.append(row)
                replicas -= self.available(row)
        return rows

    def score(self, row: int) -> int:
        return LOCALITY_SCORE if row in self.previous else 0

    def tier(self, row: int) -> int:
        return 0 if self.feasible.tiers is None else self.feasible.tiers.item(row)


def rank(
    binding: Binding,
    rows: Ints,
    feasible: FeasibleClusters,
    estimator: Estimator,
    ranker: OwnRanker | None,
) -> Ranking:
    if binding.is_one_set:
        counts = np.array([estimator.sets(binding, row).sets for row in rows.tolist()], np.int64)
    elif binding.replicas or binding.components:
        counts = estimator.estimates(binding.requirements, rows)
    else:
        counts = np.full(len(rows), UNLIMITED)
    keys = -counts if feasible.tiers is None else feasible.tiers[rows] * _TIER - counts
    previous = {}
    if binding.previous:
        row_of = feasible.filters.row_of
        previous = {row_of[name]: n for name, n in binding.previous.items() if name in row_of}
        bonus = np.zeros(len(row_of), np.int64)
        for row, replicas in previous.items():
            bonus[row] = _LOCAL + replicas
        keys -= bonus[rows]
    order = keys.argsort(kind="stable")
    if ranker and len(rows):
        scores = ranker(binding, [feasible.filters.clusters[row] for row in rows.tolist()], counts)
        tiers = np.zeros_like(rows) if feasible.tiers is None else feasible.tiers[rows]
        order = np.lexsort((keys, -scores, ~np.isin(rows, list(previous)), tiers))
    estimates = dict(zip(rows[order].tolist(), counts[order].tolist(), strict=True))
    return Ranking(estimates, previous, feasible, ranker is not None)
