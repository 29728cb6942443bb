"""Candidates in order: lower tier, higher score, more available replicas, then name."""

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Ints
from apportion._model.clusters import Binding
from apportion._place.estimator import UNLIMITED, Estimator
from apportion._place.filters import FeasibleClusters

LOCALITY_SCORE = 100  # of a cluster that already has the work; any other scores 0
# One sort key holds tier, locality and replicas. Available replicas stay below 2**32.
_LOCAL, _TIER = 1 << 33, 1 << 34


class Ranking(Struct, gc=False):
    """Clusters are known by their rows, which are in name order."""

    estimates: dict[int, int]  # how many more replicas fit, by row, best first
    previous: dict[int, int]  # the binding's replicas on known clusters, in its order
    feasible: FeasibleClusters

    def available(self, row: int) -> int:
        return self.estimates[row] + self.previous.get(row, 0)

    def total(self, rows: list[int]) -> int:
        return sum(map(self.available, rows))

    def score(self, row: int) -> int:
        return LOCALITY_SCORE if row in self.previous else 0

    def tier(self, row: int) -> int:
        return 0 if self.feasible.tiers is None else self.feasible.tiers.item(row)


def rank(binding: Binding, rows: Ints, feasible: FeasibleClusters, estimator: Estimator) -> Ranking:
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
    estimates = dict(zip(rows[order].tolist(), counts[order].tolist(), strict=True))
    return Ranking(estimates, previous, feasible)
