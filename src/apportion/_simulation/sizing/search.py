"""The cheapest counts that meet the targets.

More nodes can make waits longer: a large job may then start, and hold up many small ones. So only
trying every cheaper purchase proves an answer. The search first finds a good one as if waits always
fell, and then tries all that are cheaper if its effort allows. It depends on no clock.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from heapq import heappop, heappush
from itertools import islice, permutations
from math import ceil, isqrt
from typing import Generic, TypeVar

from msgspec import Struct

from apportion._place.webster import apportion
from apportion._simulation.sizing.targets import Trial

Counts = tuple[int, ...]  # one for each kind
K = TypeVar("K")
# Simulates the first argument. The second has what will probably be asked for next.
Simulate = Callable[[K, Iterable[K]], Trial]
_MOST_LISTED = 100_000
_ROUGH = 16  # until the mix is chosen, counts and costs are found to one part in so many


class Trials(Generic[K]):
    """The simulations so far, and the effort that is left for more."""

    def __init__(self, simulate: Simulate[K], effort: int) -> None:
        self._simulate, self._effort, self._spent = simulate, effort, 0
        self.done: dict[K, Trial] = {}

    def get(self, key: K, likely_next: Iterable[K] = ()) -> Trial:
        if key not in self.done:
            self.done[key] = self._simulate(key, (k for k in likely_next if k not in self.done))
            self._spent += self.done[key].effort
        return self.done[key]

    @property
    def affordable(self) -> int:
        """How many more there is effort for."""
        return max(self._effort - self._spent, 0) * len(self.done) // max(self._spent, 1)


class Offer(Struct, frozen=True):
    """What may be bought."""

    prices: tuple[Fraction, ...]
    ample: Counts  # more would change nothing
    mix: Counts  # a guess at the best proportions
    least: Counts  # a small purchase that is possible
    is_possible: Callable[[Counts], bool] = lambda _: True  # false if it misses for certain

    def cost(self, counts: Counts) -> Fraction:
        return sum((price * n for price, n in zip(self.prices, counts, strict=True)), Fraction())

    def rank(self, counts: Counts) -> tuple[Fraction, int, Counts]:
        return self.cost(counts), sum(counts), counts


class CheapestSearch:
    """After `run`, `best` is the answer if there is one, and one fewer of any kind misses."""

    def __init__(self, offer: Offer, trials: Trials[Counts]) -> None:
        self._offer, self._trials = offer, trials
        self._kinds = range(len(offer.prices))
        self.best: Counts | None = None
        self.is_proven = False  # nothing cheaper meets the targets; or, with no answer, nothing

    def run(self) -> None:
        ample, nothing = self._offer.ample, (0,) * len(self._kinds)
        alone = [with_count(nothing, kind, ample[kind]) for kind in self._kinds]
        # Quota for a kind that is too small can draw jobs away from the nodes that fit them.
        if self._first([nothing, ample, *alone]) and self.best != nothing:
            roomy = self.best or ample
            if not self._bisect(self._offer.mix):
                self._bisect(roomy)
            self._exchange()
            self._trim(roughly=False)
        self._try_all_cheaper()

    def _first(self, purchases: Sequence[Counts], then: Sequence[Counts] = ()) -> bool:
        """Try these in turn, until one meets the targets. It is kept if it is the cheapest yet."""
        offer = self._offer
        possible = list(filter(offer.is_possible, dict.fromkeys(purchases)))
        for at, counts in enumerate(possible):
            ahead = filter(offer.is_possible, [*possible[at + 1 : at + 64], *then])
            if self._trials.get(counts, ahead).meets:
                self.best = min(self.best or counts, counts, key=offer.rank)
                return True
        return False

    def _bisect(self, weights: Counts) -> bool:
        """Look for about the fewest nodes in these proportions."""
        offer = self._offer

        def purchase(total: int) -> Counts:
            shares = in_proportion(total, weights)
            return tuple(map(min, offer.ample, map(max, offer.least, shares)))

        low, high, found = 0, sum(offer.ample) + 1, False
        while high - low > max(high // _ROUGH, 1):
            middle = _between(low, high)
            ahead = [purchase(_between(*span)) for span in ((middle, high), (low, middle))]
            if self._first([purchase(middle)], ahead):
                high, found = middle, True
            else:
                low = middle
        return found

    def _trim(self, *, roughly: bool) -> None:
        """Take nodes away, in smaller steps when that fails, and larger ones while it works."""
        rough = [max(count // _ROUGH, 1) for count in self.best or ()]
        least = rough if roughly else [1] * len(rough)
        steps, last = [max(step // 2, low) for step, low in zip(rough, least, strict=True)], None
        while best := self.best:
            fewer = {
                with_count(best, kind, max(best[kind] - steps[kind], 0)): kind
                for kind in self._kinds
                if best[kind]
            }
            if self._first(sorted(fewer, key=self._offer.rank)):
                kind = fewer[self.best]
                steps[kind] *= 2 if kind == last else 1
                last = kind
            elif all(steps[kind] == least[kind] for kind in fewer.values()):
                return
            else:
                steps, last = [max(s // 2, low) for s, low in zip(steps, least, strict=True)], None

    def _exchange(self) -> None:
        """Give up all of a kind, then half and so on, for as many of another as cost less."""
        parts = 1
        while best := self.best:
            # Some effort is kept for the last trim, which is made whatever it takes.
            affordable = self._trials.affordable - 2 * (max(best) // _ROUGH).bit_length()
            is_last = parts >= min(max(best), _ROUGH)
            exchanges = [
                self._exchanged(best, old, new, count)
                for old, new in permutations(self._kinds, 2)
                for count in (range(1, best[old] + 1) if is_last else [ceil(best[old] / parts)])
                if count and (not is_last or best[old] <= 2 * _ROUGH)
            ]
            untried = [each for each in exchanges if each not in self._trials.done]
            if self._first(list(filter(self._offer.is_possible, untried))[: max(affordable, 0)]):
                self._trim(roughly=True)
            elif is_last:
                return
            else:
                parts *= 2

    def _exchanged(self, counts: Counts, old: int, new: int, count: int) -> Counts:
        offer = self._offer
        # A smaller saving may be no more than what a rough count has to spare.
        saving = offer.cost(tuple(n // (2 * _ROUGH) for n in counts))
        added = max(ceil((count * offer.prices[old] - saving) / offer.prices[new]) - 1, 0)
        fewer = with_count(counts, old, counts[old] - count)
        return with_count(fewer, new, min(counts[new] + added, offer.ample[new]))

    def _try_all_cheaper(self) -> None:
        offer, untried, affordable = self._offer, list[Counts](), self._trials.affordable
        if not offer.is_possible(offer.ample):
            self.is_proven = True
            return
        purchases = self._by_rank()
        for counts in islice(purchases, _MOST_LISTED):
            if counts == self.best or len(untried) > affordable:
                break
            if counts not in self._trials.done and offer.is_possible(counts):
                untried.append(counts)
        is_whole = counts == self.best or next(purchases, None) is None
        if is_whole and len(untried) <= affordable:
            self._first(untried)
            self.is_proven = True
        elif self.best is None:
            self.is_proven = self._first(untried[: affordable // 4])

    def _by_rank(self) -> Iterator[Counts]:
        offer = self._offer
        heap = [(offer.rank((0,) * len(self._kinds)), 0)]
        while heap:
            (_, _, counts), first = heappop(heap)
            yield counts
            for kind in self._kinds[first:]:
                if counts[kind] < offer.ample[kind]:
                    heappush(heap, (offer.rank(with_count(counts, kind, counts[kind] + 1)), kind))


def with_count(counts: Counts, kind: int, count: int) -> Counts:
    return (*counts[:kind], count, *counts[kind + 1 :])


def in_proportion(total: int, weights: Sequence[int]) -> Counts:
    """Whole shares that add up to the total. They are equal if all the weights are 0."""
    used = {at: weight for at, weight in enumerate(weights) if weight}
    shares = apportion(total, used or dict.fromkeys(range(len(weights)), 1), False)
    return tuple(shares.get(at, 0) for at in range(len(weights)))


def _between(low: int, high: int) -> int:
    """The geometric mean while the two are far apart, since the upper bound is a loose one."""
    return max(isqrt(max(low, 1) * high), low + 1) if high > 4 * max(low, 1) else (low + high) // 2
