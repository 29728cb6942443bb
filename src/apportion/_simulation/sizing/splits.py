"""The best division of today's quota among the ClusterQueues that hold it."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, permutations, product
from math import comb, prod

from apportion._model.quantities import CPU, GPU, is_bytes
from apportion._simulation.sizing.quotas import QuotaKey, Quotas
from apportion._simulation.sizing.search import Trials, in_proportion

Split = tuple[int, ...]  # a nominal quota for each of `SplitSearch.keys`
_Pool = dict[str, dict[str, int]]  # of one flavor: by resource and queue, the place in a split
_FEWEST_TRIED = 4  # moves of one size


class SplitSearch:
    """The best split starts most work, then comes nearest to the targets, then has the least
    mean wait, and then moves least.

    What is divided is each flavor's main resource: its device, or else its CPU. Its others follow
    in proportion, or stay. If there is effort for it, every such split is tried. Then any resource
    is moved from queue to queue in ever smaller steps, while that helps.
    """

    def __init__(self, today: Quotas) -> None:
        self.keys = sorted(key for key in today if key.kind == "ClusterQueue")
        self.today = self.best = tuple(today[key] for key in self.keys)
        pools: dict[tuple[str, str], _Pool] = {}
        for at, key in sorted(enumerate(self.keys), key=lambda each: _importance(each[1])):
            pool = pools.setdefault((key.cluster, key.flavor), {})
            pool.setdefault(key.resource, {})[key.holder] = at
        shared = (
            {name: at for name, at in pool.items() if len(at) > 1 and self._units(name, at)}
            for pool in pools.values()
        )
        self._pools = [pool for pool in shared if pool]
        self.is_proven = False

    @property
    def has_choices(self) -> bool:
        return bool(self._pools)

    def run(self, trials: Trials[Split]) -> None:
        self._trials = trials
        trials.get(self.today)
        mains = [next(iter(pool.items())) for pool in self._pools]
        ways = (comb(self._units(name, at) + len(at) - 1, len(at) - 1) for name, at in mains)
        if 2 * prod(ways) <= trials.affordable:
            self._improve(list(self._all_splits()), until_better=False)
            self.is_proven = True
        most = max((self._units(name, at) for name, at in mains), default=0)
        parts = 4
        while trials.affordable and parts <= max(2 * most, 4):
            rounds = (2 * most // parts).bit_length()
            tried = min(
                max(trials.affordable // (2 * rounds + 1), _FEWEST_TRIED), trials.affordable
            )
            moves = [each for each in dict.fromkeys(self._moves(parts)) if each not in trials.done]
            if not self._improve(moves[:tried], until_better=True):
                parts *= 2

    def _improve(self, splits: Sequence[Split], *, until_better: bool) -> bool:
        before = self.best
        for at, split in enumerate(splits):
            self._trials.get(split, splits[at + 1 : at + 64])
            self.best = min(self.best, split, key=self._rank)
            if until_better and self.best != before:
                break
        return self.best != before

    def _rank(self, split: Split) -> tuple[float, ...]:
        trial = self._trials.done[split]
        moved = sum(abs(a - b) / (a + b) for a, b in zip(split, self.today, strict=True) if a != b)
        return trial.never_started, 0 if trial.meets else trial.excess, trial.mean, moved

    def _units(self, resource: str, places: dict[str, int]) -> int:
        return sum(self.today[at] for at in places.values()) // _unit(resource)

    def _all_splits(self) -> Iterator[Split]:
        mains = [next(iter(pool.items())) for pool in self._pools]
        for amounts in product(*(self._divisions(*main) for main in mains)):
            for others_follow in (False, True):
                split = self.today
                for pool, (name, _), new in zip(self._pools, mains, amounts, strict=True):
                    split = _with_amounts(split, pool, name, new, others_follow=others_follow)
                yield split

    def _divisions(self, resource: str, places: dict[str, int]) -> Iterator[dict[str, int]]:
        """Every way to divide the whole units. Each queue keeps its part of a unit."""
        unit, today = _unit(resource), {queue: self.today[at] for queue, at in places.items()}
        slots = sum(amount // unit for amount in today.values()) + len(today) - 1
        for bars in combinations(range(slots), len(today) - 1):
            units = (end - start - 1 for start, end in pairwise((-1, *bars, slots)))
            yield {q: n * unit + today[q] % unit for q, n in zip(today, units, strict=True)}

    def _moves(self, parts: int) -> Iterator[Split]:
        """Of one part of a resource each: first those from a short wait to a long one."""
        best, waits = self.best, self._trials.done[self.best].by_queue
        moves = [
            (rank, waits.get(giver, 0) - waits.get(taker, 0), number, name, giver, taker)
            for number, pool in enumerate(self._pools)
            for rank, name in enumerate([next(iter(pool)), *pool])
            for giver, taker in permutations(pool[name], 2)
        ]
        for rank, _, number, name, giver, taker in sorted(moves, key=lambda m: (m[1] >= 0, *m)):
            pool = self._pools[number]
            amounts = {queue: best[at] for queue, at in pool[name].items()}
            step = min(max(self._units(name, pool[name]) // parts, 1) * _unit(name), amounts[giver])
            amounts[giver] -= step
            amounts[taker] += step
            yield _with_amounts(best, pool, name, amounts, others_follow=rank == 0)


def _with_amounts(
    split: Split, pool: _Pool, resource: str, amounts: dict[str, int], *, others_follow: bool
) -> Split:
    """A queue that gives up a share of the resource may give up that share of the others too."""
    new, old = list(split), {queue: split[at] for queue, at in pool[resource].items()}
    for queue, at in pool[resource].items():
        new[at] = amounts[queue]
    for name, places in pool.items() if others_follow else ():
        takers = [queue for queue in old if amounts[queue] > old[queue] and queue in places]
        if name == resource or not takers:
            continue
        unit, freed = _unit(name), 0
        for queue in (queue for queue in old if amounts[queue] < old[queue] and queue in places):
            given = split[places[queue]] * (old[queue] - amounts[queue]) // old[queue] // unit
            new[places[queue]] -= given * unit
            freed += given
        shares = in_proportion(freed, [amounts[queue] - old[queue] for queue in takers])
        for queue, share in zip(takers, shares, strict=True):
            new[places[queue]] += share * unit
    return tuple(new)


def _unit(resource: str) -> int:
    return 1000 if resource == CPU else 1 << 30 if is_bytes(resource) else 1


def _importance(key: QuotaKey) -> tuple[bool, bool, bool, str]:
    return key.resource != GPU, "/" not in key.resource, key.resource != CPU, key.resource
