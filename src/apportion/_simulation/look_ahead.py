"""Whether timers alone will let anything start, found by firing them and undoing that."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf

from apportion._engine import Engine, Evicted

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
                if (work := engine.work(key)) and work.is_running != running[key]:
                    return due
            for each in (each for each in decisions if isinstance(each, Evicted)):
                victim = each.eviction.victim
                step = victim, each.eviction.preemptor, min(each.eviction.requeues, _MOST_DOUBLINGS)
                if step not in seen:
                    seen.add(step)
                    repeats.clear()
                elif not each.eviction.preemptor:
                    repeats[victim] += 1
                    if repeats[victim] > _MOST_REPEATS:
                        return -inf
    return -inf
