"""Whether timers alone will let anything start, found by firing them and undoing that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import inf

from apportion._engine import Decision, Engine, Evicted, FailedOver

# A back-off doubles up to its maximum, so after this many timeouts the next is like the last.
_MOST_DOUBLINGS = 16
_MOST_REPEATS = 3


def next_change(engine: Engine, running: Mapping[str, bool], watched: Iterable[str]) -> float:
    """When some work first starts or stops, if no event comes. Minus infinity if none ever does.

    Work that fits no node times out and is admitted again for ever. So the search ends once one
    Workload has timed out several times while all others only repeated themselves too.
    `watched` is the work that can start without a decision that says so.
    """
    seen: set[tuple[str, str, int]] = set()
    repeats: Counter[str] = Counter()
    with engine.transaction():
        while (due := engine.next_due()) is not None:
            decisions = engine.settle(max(due, engine.now))
            for key in {*watched, *(each.work for each in decisions)}:
                if (work := engine.work(key)) and work.is_running != running.get(
                    key, work.is_running
                ):
                    return due
            for step in _evictions(decisions):
                victim, preemptor, _ = step
                if step not in seen:
                    seen.add(step)
                    repeats.clear()
                elif not preemptor:
                    repeats[victim] += 1
                    if repeats[victim] > _MOST_REPEATS:
                        return -inf
    return -inf


def _evictions(decisions: Iterable[Decision]) -> Iterator[tuple[str, str, int]]:
    """Each one's victim, its preemptor if it has one, and how far its back-off has grown."""
    for each in decisions:
        if isinstance(each, Evicted):
            eviction = each.eviction
            yield eviction.victim, eviction.preemptor, min(eviction.requeues, _MOST_DOUBLINGS)
        elif isinstance(each, FailedOver):
            yield f"{each.work} in {each.cluster}", "", 0
