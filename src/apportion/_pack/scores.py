"""Each node's score under `best-fit` and `least-fragment`.

A shape's scores are kept between asks, and only the nodes that changed are scored again. Nodes
with equal vacancies are scored once.
"""

from operator import sub

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Floats, remember
from apportion._capacity.row import Row
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU, Shape
from apportion._model.quantities import CPU, GPU, MEMORY, PODS
from apportion._pack.mix import Mix, Vacancy

# A full node is preferred to an empty one as much as sparing this many thousandths of a GPU.
_FULLNESS = 100.0
# What each resource counts for in a node's fullness. Memory and pod slots only break ties.
_WEIGHTS = {CPU: 0.5, MEMORY: 1e-6, PODS: 1e-9, GPU: 0.5}


class _Ranking:
    __slots__ = ("known", "needs", "scores", "version")

    def __init__(self, needs: tuple[int, ...], nodes: int) -> None:
        self.needs = needs
        self.scores = np.full(nodes, -np.inf)
        self.known: dict[Vacancy, float] = {}
        self.version = -1


class Scores:
    """All of this is derived from the table, so an undo needs nothing of it."""

    def __init__(self, table: NodeTable, mix: Mix) -> None:
        self._table = table
        self._mix = mix
        self._nodes: list[Node] | None = None
        self._version = -1

    def of(self, shape: Shape, *, fragments: bool) -> Floats:
        """Higher is better, and -inf where the pod does not fit. Do not change the array."""
        fits, version = self._table.fits(shape), self._follow()
        ranking = self._rankings.get((shape, fragments))
        if ranking is None:
            ranking = _Ranking(self._mix.needs(shape), len(fits))
            remember(self._rankings, (shape, fragments), ranking, len(fits))
        if ranking.version == version:
            return ranking.scores
        scores, known = ranking.scores, ranking.known
        changed = self._table.changed_since(ranking.version)
        if changed is None:
            scores.fill(-np.inf)
        if len(known) > len(fits) + 1000:
            known.clear()
        for index in np.flatnonzero(fits).tolist() if changed is None else changed:
            if not fits.item(index):
                scores[index] = -np.inf
                continue
            vacancy = self._vacancies[index]
            if (score := known.get(vacancy)) is None:
                score = -_FULLNESS * self.emptiness(vacancy)
                if fragments and (vacancy.gpus or vacancy.leftovers):
                    score += self._least_loss(shape, ranking.needs, vacancy)[0]
                known[vacancy] = score
            scores[index] = score
        ranking.version = version
        return scores

    def device(self, shape: Shape, row: Row) -> int:
        """The device where a share wastes least."""
        left = self._least_loss(shape, self._mix.needs(shape), self.vacancy(row.index))[1]
        devices = (device for device, used in row.shared.items() if used == WHOLE_GPU - left)
        return min(devices, default=row.unused_device())

    def vacancy(self, index: int) -> Vacancy:
        self._follow()
        return self._vacancies[index]

    def fragment(self, vacancy: Vacancy) -> float:
        """The free thousandths of GPU that the mix could not use, on average."""
        return vacancy.thousandths - self._usable(vacancy)

    def fragment_change(self, shape: Shape, index: int) -> float:
        """What one pod would add to a node's fragment."""
        taken = shape.gpu_share + shape.requests.get(GPU, 0) * WHOLE_GPU
        return -taken - self._least_loss(shape, self._mix.needs(shape), self.vacancy(index))[0]

    def emptiness(self, vacancy: Vacancy) -> float:
        """From 0 to 1: what is free, against the most that any node has."""
        cpu, memory, pods, gpu = self._per_unit
        free = vacancy.free
        return free[0] * cpu + free[1] * memory + free[2] * pods + vacancy.thousandths * gpu

    def _usable(self, vacancy: Vacancy) -> float:
        fitting = self._mix.fitting(vacancy.audience, vacancy.free)
        return self._mix.usable(fitting, vacancy.gpus, vacancy.leftovers)

    def _least_loss(
        self, shape: Shape, needs: tuple[int, ...], vacancy: Vacancy
    ) -> tuple[float, int]:
        """The change in usable GPU if the pod goes here, and what is free on the best device."""
        mix, share, leftovers = self._mix, shape.gpu_share, vacancy.leftovers
        fitting = mix.fitting(vacancy.audience, list(map(sub, vacancy.free, needs)))
        gpus, before = vacancy.gpus - shape.requests.get(GPU, 0), self._usable(vacancy)
        if not share:
            return mix.usable(fitting, gpus, leftovers) - before, 0
        best, chosen = -np.inf, WHOLE_GPU
        for at, left in enumerate(leftovers):
            if left >= share and left != chosen:
                after = (*leftovers[:at], left - share, *leftovers[at + 1 :])
                if (usable := mix.usable(fitting, gpus, after)) > best:
                    best, chosen = usable, left
        if gpus > 0:
            usable = mix.usable(fitting, gpus - 1, (*leftovers, WHOLE_GPU - share))
            if usable > best:
                best, chosen = usable, WHOLE_GPU
        return best - before, chosen

    def _follow(self) -> int:
        table = self._table
        version = table.sync()
        if version == self._version:
            return version
        rows, changed = table.rows, table.changed_since(self._version)
        if table.nodes is not self._nodes:
            self._start_over()
        if changed is None:
            self._vacancies = [self._read(row) for row in rows]
        else:
            for index in changed:
                self._vacancies[index] = self._read(rows[index])
        self._version = version
        return version

    def _start_over(self) -> None:
        nodes = self._nodes = self._table.nodes
        self._rankings: dict[tuple[Shape, bool], _Ranking] = {}
        self._audiences = self._mix.audiences(self._table.masks, len(nodes))
        self._per_unit = []
        for resource, weight in _WEIGHTS.items():
            most = max((node.allocatable.get(resource, 0) for node in nodes), default=0)
            self._per_unit.append(weight / max(most * (WHOLE_GPU if resource == GPU else 1), 1))

    def _read(self, row: Row) -> Vacancy:
        free = tuple([max(row.free.get(name, 0), 0) for name in self._mix.resources])
        leftovers = tuple(sorted(row.leftovers())) if row.shared else ()
        return Vacancy(self._audiences[row.index], free, max(row.free[GPU], 0), leftovers)
