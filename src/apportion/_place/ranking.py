"""Candidates in order: lower tier, higher score, more available replicas, then name."""

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Ints
from apportion._model.clusters import Binding
from apportion._place.estimator import UNLIMITED, Estimates
from apportion._place.filters import Screen

HOME_SCORE = 100  # of a cluster that already has the work; any other scores 0
# A sort key holds the three ranks side by side. Available replicas stay below 2**32.
_HOME, _TIER = 1 << 33, 1 << 34


class Ranking(Struct, gc=False):
    """Clusters are known by their rows, which are in name order."""

    room: dict[int, int]  # best first
    previous: dict[int, int]  # the binding's replicas on known clusters, in its order
    tiers: Ints | None  # by row, if there are overflow affinities

    def available(self, row: int) -> int:
        return self.room[row] + self.previous.get(row, 0)

    def score(self, row: int) -> int:
        return HOME_SCORE if row in self.previous else 0

    def tier(self, row: int) -> int:
        return 0 if self.tiers is None else self.tiers.item(row)


def rank(binding: Binding, rows: Ints, screen: Screen, estimates: Estimates) -> Ranking:
    if binding.replicas:
        rooms = estimates.rooms(binding.requirements, rows)
    else:
        rooms = np.full(len(rows), UNLIMITED)
    keys = -rooms if screen.tiers is None else screen.tiers[rows] * _TIER - rooms
    previous = {}
    if binding.previous:
        row_of = screen.filters.row_of
        previous = {row_of[name]: n for name, n in binding.previous.items() if name in row_of}
        lead = np.zeros(len(row_of), np.int64)
        for row, replicas in previous.items():
            lead[row] = _HOME + replicas
        keys -= lead[rows]
    order = keys.argsort(kind="stable")
    room = dict(zip(rows[order].tolist(), rooms[order].tolist(), strict=True))
    return Ranking(room, previous, screen.tiers)
