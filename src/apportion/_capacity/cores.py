"""Pinning instances to whole and shared CPU cores, within NUMA zones where they fit."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import islice

from msgspec import Struct

from apportion._capacity.arrays import MOST_PODS

_SETS_COMPARED = 1024  # how many sets of whole cores are ranked when fewer are wanted


class CpuPlan(Struct, frozen=True):
    """The cores of one instance."""

    cores: dict[str, int]  # shares by core
    zone: str = ""  # the NUMA zone, or "" if the instance is not kept to one


class FreeCores(Struct, frozen=True):
    """What is free on one node. Names are ordered by length first, so 2 comes before 10."""

    cores: Mapping[str, int]  # shares by core
    memory: int
    numa: Mapping[str, str]  # zone by core
    numa_memory: Mapping[str, int]
    share_base: int
    max_share: int  # the most cores that may be split, or -1 for any number

    def plans(self, shares: int, memory: int, most: int = MOST_PODS) -> list[CpuPlan]:
        """Up to `most` instances that fit together: in each zone first, then across zones."""
        if memory:
            most = min(most, max(self.memory, 0) // memory)
        left = dict(self.cores)
        plans: list[CpuPlan] = []
        for zone in self._zones():
            fit = most - len(plans)
            if memory:
                fit = min(fit, max(self.numa_memory.get(zone, 0), 0) // memory)
            cores = {core: free for core, free in left.items() if self.numa.get(core) == zone}
            for taken in self._in_pool(cores, shares, fit):
                plans.append(CpuPlan(taken, zone))
                for core, amount in taken.items():
                    left[core] -= amount
        return plans + [CpuPlan(taken) for taken in self._in_pool(left, shares, most - len(plans))]

    def realloc(self, old: CpuPlan, shares: int, memory: int) -> CpuPlan | None:
        """New cores for an instance whose old ones are counted as free. None if it does not fit.

        It stays in its zone if it can, or else takes another whole zone, or else spans zones.
        One that had no zone gets one only if that costs it none of its cores.
        """
        if memory > self.memory:
            return None
        pools = {
            zone: {core: free for core, free in self.cores.items() if self.numa.get(core) == zone}
            for zone in self._zones()
            if memory <= self.numa_memory.get(zone, 0)
        }
        plans = [
            CpuPlan(cores, zone)
            for zone, free in (*pools.items(), ("", self.cores))
            if (cores := self._closest(free, old.cores, shares))
        ]
        if old.zone:
            return min(plans, key=lambda new: (new.zone != old.zone, not new.zone), default=None)
        return max(plans, key=lambda new: _kept(old.cores, new.cores), default=None)

    def _zones(self) -> list[str]:
        return sorted(set(self.numa.values()), key=lambda name: (len(name), name))

    def _closest(
        self, free: Mapping[str, int], old: Mapping[str, int], shares: int
    ) -> dict[str, int] | None:
        """The cores in one pool that keep most of the old ones. New ones are the least free."""
        base = self.share_base
        full, piece = divmod(shares, base)
        usable = sorted(
            (core for core in free if free[core] > 0),
            key=lambda core: (-min(old.get(core, 0), base), free[core], len(core), core),
        )
        whole = [core for core in usable if free[core] % base == 0]
        if len(whole) < full:
            return None
        if not piece:
            return dict.fromkeys(whole[:full], base)
        split = [core for core in usable if free[core] % base]
        may_split = len(whole) > full and not 0 <= self.max_share <= len(split)
        enough = [core for core in split if free[core] >= piece][:1]
        choices = (
            dict.fromkeys([each for each in whole[: full + 1] if each != core][:full], base)
            | {core: piece}
            for core in enough + (whole[: full + 1] if may_split else [])
        )
        return max(choices, key=lambda new: _kept(old, new), default=None)

    def _in_pool(self, free: Mapping[str, int], shares: int, most: int) -> list[dict[str, int]]:
        """Up to `most` instances, each of `full` whole cores and a `piece` of one split core."""
        base = self.share_base
        full, piece = divmod(shares, base)
        usable = sorted((c for c in free if free[c] > 0), key=lambda c: (free[c], len(c), c))
        whole = {core: free[core] // base for core in usable if free[core] % base == 0}
        split = [core for core in usable if core not in whole]
        if piece:
            allowed = len(usable) - full
            if self.max_share >= 0:
                allowed = min(allowed, self.max_share)
            spare = list(whole)[: max(allowed - len(split), 0)]
            if full:
                pieces = sum(free[core] // piece for core in split)
                spare = spare[: self._cores_to_split(whole, len(spare), pieces, shares)]
            split += spare
            for core in spare:
                del whole[core]
        slices = ({core: piece} for core in split for _ in range(free[core] // piece))
        if not full:
            return list(islice(slices, most))
        sets = [dict.fromkeys(cores, base) for cores in _ranked_sets(whole, full, most)]
        return [cores | part for cores, part in zip(sets, slices, strict=False)] if piece else sets

    def _cores_to_split(self, whole: dict[str, int], spare: int, pieces: int, shares: int) -> int:
        """The fewest whole cores to split, least free first, that fit the most instances."""
        full, piece = divmod(shares, self.share_base)
        uses = list(whole.values())
        best, most = 0, min(pieces, _count_sets(uses, full))
        for count in range(1, spare + 1):
            pieces += uses[count - 1] * self.share_base // piece
            sets = _count_sets(uses[count:], full)
            if sets <= most:
                break
            if pieces > most:
                best, most = count, min(pieces, sets)
        return best


def _kept(old: Mapping[str, int], new: Mapping[str, int]) -> int:
    """The shares that stay on their cores."""
    return sum(min(shares, new.get(core, 0)) for core, shares in old.items())


def _count_sets(uses: list[int], size: int) -> int:
    """How many sets of `size` distinct cores there are, if each core serves `uses` times."""

    def too_many(sets: int) -> bool:
        return sum(min(each, sets) for each in uses) < sets * size

    return bisect_left(range(min(sum(uses) // size, MOST_PODS) + 1), True, key=too_many) - 1


def _ranked_sets(uses: dict[str, int], size: int, most: int) -> list[list[str]]:
    """Sets of whole cores, those of the least free cores first. `uses` is in that order."""
    names = list(uses)
    sets = islice(_sets(list(uses.values()), size), max(most, _SETS_COMPARED))
    return [[names[core] for core in sorted(cores)] for cores in sorted(sets, key=sum)[:most]]


def _sets(uses: list[int], size: int) -> Iterator[list[int]]:
    """As many sets of `size` distinct cores as possible, if each core serves `uses` times."""
    # Using the cores with most left first keeps enough distinct cores for the last sets.
    heap = sorted((-left, core) for core, left in enumerate(uses))
    while len(heap) >= size:
        drawn = [heapq.heappop(heap) for _ in range(size)]
        yield [core for _, core in drawn]
        for left, core in drawn:
            if left < -1:
                heapq.heappush(heap, (left + 1, core))
