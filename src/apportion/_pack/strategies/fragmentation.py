"""How much of a node's free GPU the expected work could use. The rest is its fragment.

This is the measure of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), taken over every
resource. Sets of shapes are the bits of an integer, so finding those that fit a node costs one
bisection for each resource, however many shapes there are.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import or_

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import remember
from apportion._capacity.masks import Masks
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import CPU, GPU, MEMORY, PODS, Amounts
from apportion._model.selectors import NodeClaim

_MOST_SHAPES = 256
# A node whose CPU or memory is below this part of what its free GPUs usually come with is lean.
_LEAN = 0.75
_ROUNDING = 1e-9  # so that devices which tie go to the fuller
_ONE_GPU = PodRequirements(Amounts({GPU: 1}))


def thousandths(shape: PodRequirements) -> int:
    """How much GPU one pod takes."""
    return shape.gpu_share + shape.requests.get(GPU, 0) * WHOLE_GPU


class Vacancy(Struct, frozen=True, cache_hash=True):
    """What is free on a node. Nodes with equal vacancies score alike."""

    audience: int  # the shapes that select the node
    free: tuple[int, ...]  # of each of `Mix.resources`
    gpus: int  # unused devices
    leftovers: tuple[int, ...]  # thousandths free on each shared device, in order
    # The rest follows from the above.
    thousandths: int  # of free GPU in all
    usable: float
    starved: float
    emptiness: float  # from 0 to 1, against the most that any node has

    @property
    def fragment(self) -> float:
        return self.thousandths - self.usable


class _Sieve:
    """The shapes that ask for no more than a given amount of one resource."""

    def __init__(self, requests: Sequence[int]) -> None:
        order = sorted(range(len(requests)), key=requests.__getitem__)
        self.amounts = [requests[bit] for bit in order]
        self.shapes = list(accumulate((1 << bit for bit in order), or_, initial=0))


class Mix:
    def __init__(self, pods: Mapping[PodRequirements, int]) -> None:
        wanting = {shape: count for shape, count in pods.items() if count and thousandths(shape)}
        pods = _coarsened(wanting) or {_ONE_GPU: 1}
        self._shapes = shapes = list(pods)
        self._counts = np.array(list(pods.values()), np.float64)
        others = {name for shape in shapes for name in shape.requests} - {CPU, MEMORY, PODS, GPU}
        self.resources = (CPU, MEMORY, PODS, *sorted(others))
        self._sieves = [_Sieve(column) for column in zip(*map(self.needs, shapes), strict=True)]
        self._gpus = _Sieve([shape.requests.get(GPU, 0) for shape in shapes])
        per_device = [min(shape.gpu_share, WHOLE_GPU) or WHOLE_GPU for shape in shapes]
        sizes = sorted(set(per_device))
        self._size_of_shape = np.searchsorted(sizes, per_device, side="right")
        self._size_held = [bisect_right(sizes, left) for left in range(WHOLE_GPU + 1)]
        self._demand: dict[int, list[float]] = {}
        gpu = sum(count * thousandths(shape) for shape, count in pods.items())
        asked = [sum(n * s.requests.get(r, 0) for s, n in pods.items()) for r in (CPU, MEMORY)]
        self._fed_by = [(at, gpu / amount / _LEAN) for at, amount in enumerate(asked) if amount]

    def needs(self, shape: PodRequirements) -> tuple[int, ...]:
        """What one pod takes of each of `resources`."""
        return tuple(1 if name == PODS else shape.requests.get(name, 0) for name in self.resources)

    def audiences(self, masks: Masks, nodes: int) -> list[int]:
        """For each node, the shapes that select it. A flavor may yet tolerate its taints."""
        by_claim: dict[NodeClaim, int] = {}
        for bit, shape in enumerate(self._shapes):
            claim = NodeClaim(shape.claim.selector, shape.claim.affinity)
            by_claim[claim] = by_claim.get(claim, 0) | 1 << bit
        audiences = np.zeros(nodes, object)
        for claim, shapes in by_claim.items():
            audiences[masks.selected(claim)] |= np.array(shapes, object)
        return list(audiences)

    def fitting(self, audience: int, free: Sequence[int]) -> int:
        """The shapes that fit, GPUs aside."""
        for sieve, amount in zip(self._sieves, free, strict=True):
            audience &= sieve.shapes[bisect_right(sieve.amounts, amount)]
        return audience

    def usable(self, fitting: int, gpus: int, leftovers: Sequence[int]) -> float:
        """The free thousandths that a GPU pod drawn from the mix could use, on average."""
        shapes = fitting & self._gpus.shapes[bisect_right(self._gpus.amounts, gpus)]
        demand = self._demand.get(shapes) or self._weigh(shapes)
        usable = gpus * WHOLE_GPU * demand[-1]
        for left in leftovers:
            usable += left * demand[self._size_held[left]]
        return usable

    def usable_after(
        self, shape: PodRequirements, before: Vacancy, free: Sequence[int]
    ) -> tuple[float, int]:
        """What is usable once a pod leaves `free`, and what was free on the best device for it."""
        fitting = self.fitting(before.audience, free)
        share, leftovers = shape.gpu_share, before.leftovers
        gpus = before.gpus - shape.requests.get(GPU, 0)
        if not share:
            return self.usable(fitting, gpus, leftovers), 0
        best, chosen = -1.0, WHOLE_GPU
        for at, left in enumerate(leftovers):
            if left >= share and left != chosen:
                after = (*leftovers[:at], left - share, *leftovers[at + 1 :])
                if (usable := self.usable(fitting, gpus, after)) > best + _ROUNDING:
                    best, chosen = usable, left
        if gpus > 0:
            usable = self.usable(fitting, gpus - 1, (*leftovers, WHOLE_GPU - share))
            if usable > best + _ROUNDING:
                best, chosen = usable, WHOLE_GPU
        return best, chosen

    def starved(self, free: Sequence[int], gpu: int) -> float:
        """The free thousandths that too little CPU or memory is left for, at the mix's ratios."""
        starved = 0.0
        for at, fed in self._fed_by:
            if (unfed := gpu - free[at] * fed) > starved:
                starved = unfed
        return starved

    def _weigh(self, shapes: int) -> list[float]:
        """For each size of share, the part of the mix that is among `shapes` and no larger."""
        packed = np.frombuffer(shapes.to_bytes(len(self._shapes) // 8 + 1, "little"), np.uint8)
        among = np.unpackbits(packed, count=len(self._shapes), bitorder="little")
        pods = np.bincount(self._size_of_shape, among * self._counts).cumsum()
        demand: list[float] = (pods / self._counts.sum()).tolist()
        return remember(self._demand, shapes, demand)


def _coarsened(pods: Mapping[PodRequirements, int]) -> Mapping[PodRequirements, int]:
    """Round requests down to fewer and fewer bits, until there are not too many shapes."""
    for bits in (6, 5, 4, 3, 2, 1):
        if len(pods) <= _MOST_SHAPES:
            break
        merged: Counter[PodRequirements] = Counter()
        for shape, count in pods.items():
            requests = {name: _leading(amount, bits) for name, amount in shape.requests.items()}
            merged[PodRequirements(Amounts(requests), shape.claim, shape.gpu_share)] += count
        pods = merged
    return pods


def _leading(amount: int, bits: int) -> int:
    dropped = max(amount.bit_length() - bits, 0)
    return amount >> dropped << dropped
