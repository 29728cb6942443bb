"""Each node's score under `best-fit` and `least-fragment`.

A shape's scores are kept between asks, and only the nodes that changed are scored again. Nodes
with equal vacancies are scored once.
"""

from operator import sub

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Floats, remember
from apportion._capacity.node_info import Row
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import CPU, GPU, MEMORY, PODS
from apportion._pack.strategies.fragmentation import Mix, Vacancy, thousandths

# Both weights were tuned on the Alibaba GPU trace, against the change in fragment in thousandths.
_FULLNESS = 40.0  # of a full node over an empty one
_STARVING = 0.25  # of each thousandth that the pod would leave without enough CPU or memory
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

    def of(self, shape: PodRequirements, *, fragments: bool) -> Floats:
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
                score = known[vacancy] = self._score(shape, ranking.needs, vacancy, fragments)
            scores[index] = score
        ranking.version = version
        return scores

    def device(self, shape: PodRequirements, row: Row) -> int:
        """The device where a share wastes least."""
        left = self._best_device(shape, self.vacancy(row.index))[1]
        devices = (device for device, used in row.shared.items() if used == WHOLE_GPU - left)
        return min(devices, default=row.unused_device())

    def vacancy(self, index: int) -> Vacancy:
        self._follow()
        return self._vacancies[index]

    def fragment_change(self, shape: PodRequirements, index: int) -> float:
        """What one pod would add to a node's fragment."""
        vacancy = self.vacancy(index)
        return vacancy.usable - self._best_device(shape, vacancy)[0] - thousandths(shape)

    def _score(
        self, shape: PodRequirements, needs: tuple[int, ...], vacancy: Vacancy, fragments: bool
    ) -> float:
        score = -_FULLNESS * vacancy.emptiness
        if not (fragments and vacancy.thousandths):
            return score
        free = list(map(sub, vacancy.free, needs))
        starved = self._mix.starved(free, vacancy.thousandths - thousandths(shape))
        usable = self._mix.usable_after(shape, vacancy, free)[0]
        return score + usable - vacancy.usable - _STARVING * (starved - vacancy.starved)

    def _best_device(self, shape: PodRequirements, vacancy: Vacancy) -> tuple[float, int]:
        free = list(map(sub, vacancy.free, self._mix.needs(shape)))
        return self._mix.usable_after(shape, vacancy, free)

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
        self._rankings: dict[tuple[PodRequirements, bool], _Ranking] = {}
        self._audiences = self._mix.audiences(self._table.masks, len(nodes))
        self._per_unit = []
        for resource, weight in _WEIGHTS.items():
            most = max((node.allocatable.get(resource, 0) for node in nodes), default=0)
            self._per_unit.append(weight / max(most * (WHOLE_GPU if resource == GPU else 1), 1))

    def _read(self, row: Row) -> Vacancy:
        mix, audience, gpus = self._mix, self._audiences[row.index], max(row.free[GPU], 0)
        free = tuple([max(row.free.get(name, 0), 0) for name in mix.resources])
        leftovers = tuple(sorted(row.leftovers())) if row.shared else ()
        gpu = gpus * WHOLE_GPU + sum(leftovers)
        per_cpu, per_memory, per_slot, per_gpu = self._per_unit
        emptiness = free[0] * per_cpu + free[1] * per_memory + free[2] * per_slot + gpu * per_gpu
        usable = mix.usable(mix.fitting(audience, free), gpus, leftovers) if gpu else 0.0
        return Vacancy(
            audience, free, gpus, leftovers, gpu, usable, mix.starved(free, gpu), emptiness
        )
