"""NumPy copies of the rows' free room, for questions about many nodes at once."""

import numpy as np

from apportion._capacity.arrays import LARGEST, MOST_PODS, Exact, Ints, Rows, exact
from apportion._capacity.row import Row
from apportion._model.pods import WHOLE_GPU, Shape
from apportion._model.quantities import GPU, PODS

_MOST_COLUMNS = 64


class Columns:
    """A column is built when it is first asked for. Overcommitted room reads as 0."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._free: dict[str, Exact] = {}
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

    def fits(self, shape: Shape, rows: Rows) -> Ints:
        """What `Row.fit` gives for each of these rows."""
        most = np.minimum(self.free(PODS)[rows], MOST_PODS)
        for resource, amount in shape.requests.items():
            if amount and resource != PODS:
                free = self.free(resource)[rows]
                most = np.minimum(
                    most, (free.astype(object) if amount > LARGEST else free) // amount
                )
        if shape.pinned or (shape.gpu_share and shape.requests.get(GPU)):
            indices = np.arange(len(self._rows))[rows]
            for at in np.flatnonzero(most).tolist():
                most[at] = self._rows[indices[at]].fit(shape)
        elif share := shape.gpu_share:
            shares = np.minimum(self.free(GPU)[rows], MOST_PODS) * (WHOLE_GPU // share)
            most = np.minimum(most, shares + (self.leftovers[rows] // share).sum(axis=1))
        counts: Ints = most.astype(np.int64, copy=False)
        return counts

    def _copy_leftovers(self, row: Row) -> None:
        leftovers = row.leftovers()
        padding = self.leftovers.shape[1] - len(leftovers)
        if padding < 0:
            self.leftovers = np.pad(self.leftovers, ((0, 0), (0, -padding)))
        self.leftovers[row.index] = leftovers + [0] * padding
